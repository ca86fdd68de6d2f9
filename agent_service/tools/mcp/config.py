"""The MCP servers that agents name, from turnkeeper.toml and an `mcpServers` JSON file."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from turnkeeper.errors import SetupError
from turnkeeper.settings import McpServer, Settings, describe

# Other programs keep more in the file, and disagree on its meaning: `timeout` is milliseconds
# to one and seconds to another. Approvals are never taken from it.
_SHARED_KEYS = ("type", "command", "args", "env", "cwd", "url", "headers", "disabled")
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


def servers_in_use(settings: Settings) -> dict[str, McpServer]:
    """Each enabled server that some agent names, with variables and its folder filled in."""
    shared = {}
    if settings.mcp_servers_file:
        shared = _read(settings.folder / Path(settings.mcp_servers_file).expanduser())
    servers = {}
    for agent, table in settings.agents.items():
        for name in table.mcp_servers:
            if name not in shared and name not in settings.mcp_servers:
                raise SetupError(f"agents.{agent}.mcp_servers names no server: {name!r}")
            own = settings.mcp_servers.get(name, McpServer()).model_dump(exclude_unset=True)
            try:
                servers[name] = _server(shared.get(name, {}), own, settings.folder)
            except ValidationError as error:
                raise SetupError(f"MCP server {name!r}: {describe(error)}") from None
            except ValueError as error:
                raise SetupError(f"MCP server {name!r}: {error}") from None
    return {name: servers[name] for name in sorted(servers) if not servers[name].disabled}


def _read(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not Unicode, as JSON requires: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid JSON: {error}") from None
    match document:
        case {"mcpServers": dict(servers)} | {"servers": dict(servers)}:
            return servers
    raise SetupError(f'{path} has no "mcpServers" object')


def _server(shared: object, own: dict[str, Any], folder: Path) -> McpServer:
    if not isinstance(shared, dict):
        raise ValueError("its entry in the JSON file must be an object")
    keys = {key: shared[key] for key in _SHARED_KEYS if shared.get(key) is not None}
    if isinstance(env := keys.get("env"), dict):
        # People write a port as a number and a switch as true.
        keys["env"] = {k: v if isinstance(v, str) else json.dumps(v) for k, v in env.items()}
    server = McpServer.model_validate(keys | own)
    if server.disabled:
        return server
    if bool(server.command) == bool(server.url):
        raise ValueError("give it either a command or a url")
    if server.type and (server.type == "stdio") != bool(server.command):
        raise ValueError(f"type {server.type!r} needs a {'url' if server.command else 'command'}")
    filled_in = {
        "command": os.path.expanduser(_expand(server.command)),
        "args": [_expand(argument) for argument in server.args],
        "env": {key: _expand(value) for key, value in server.env.items()},
        "cwd": str(folder / os.path.expanduser(_expand(server.cwd))),
        "url": _expand(server.url),
        "headers": {key: _expand(value).strip() for key, value in server.headers.items()},
    }
    server = server.model_copy(update=filled_in)
    if not server.command and not server.url.lower().startswith(("http://", "https://")):
        raise ValueError("its url must begin with http:// or https://")
    return server


def _expand(text: str) -> str:
    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ValueError(f"it uses the variable {name}, which is not set")
        return os.environ[name]

    return _VARIABLE.sub(value_of, text)
