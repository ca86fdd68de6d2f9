"""Tools of MCP servers. Only `config` can be imported without loading the MCP SDK."""
