"""The agent service: the streaming model loop and its tools."""
