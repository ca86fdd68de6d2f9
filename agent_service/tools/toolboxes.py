"""Gathers each agent's tools from all their sources."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import orjson

from agent_service.tools.delegates import ask_agent
from agent_service.tools.mcp.config import servers_in_use
from agent_service.tools.names import api_name
from agent_service.tools.python_tools import python_tools
from agent_service.tools.toolbox import Definition, OfferedTool, Toolbox, api_definition
from turnkeeper.agent.v1.agent_service_pb2 import RUNNER_CLIENT, CallPlan
from turnkeeper.errors import SetupError
from turnkeeper.security import Security
from turnkeeper.settings import DEFAULT_AGENT, Settings
from turnkeeper.tools.running import ThreadPerCall, wind_down
from turnkeeper.v1.message_pb2 import ToolCall
from turnkeeper.v1.session_pb2 import ToolDefinition

if TYPE_CHECKING:
    from agent_service.tools.mcp.server_tools import ServerTools

_CACHED_TOOLBOXES = 128
_WIND_DOWN_SECONDS = 2


class Toolboxes:
    def __init__(self, settings: Settings, security: Security) -> None:
        self._settings = settings
        self._own = {agent: _own_tools(settings, agent, security) for agent in settings.agents}
        self._servers = _mcp_servers(settings)
        self._cache: dict[object, Toolbox] = {}

    async def __aenter__(self) -> Self:
        # For tools that call asyncio.to_thread themselves.
        asyncio.get_running_loop().set_default_executor(ThreadPerCall())
        for server in self._servers.values():
            server.connection.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        closing = [server.connection.close() for server in self._servers.values()]
        await asyncio.gather(wind_down(_WIND_DOWN_SECONDS), *closing)

    async def offer(
        self,
        agent_name: str,
        client_tools: Sequence[ToolDefinition] = (),
        last_used: Sequence[Definition] = (),
    ) -> Toolbox:
        """The tools for a turn. `last_used` is what this session's model was last offered."""
        agent = agent_name or DEFAULT_AGENT
        names = self._settings.agents[agent].mcp_servers
        servers = [server for name, server in self._servers.items() if name in names]
        for server in servers:
            await server.connection.first_attempt()
        if any(server.connection.version == 0 for server in servers):
            others = {t.name for t in client_tools} | {t.name for t in self._own[agent]}
            remembered = [tool for tool in last_used if tool["name"] not in others]
        else:
            remembered = []
        key = (
            agent,
            orjson.dumps(remembered),
            *(server.connection.version for server in servers),
            *(tool.SerializeToString() for tool in client_tools),
        )
        toolbox = self._cache.pop(key, None)
        if toolbox is None:
            tools = [
                *self._own[agent],
                *(tool for server in servers for tool in server.offered(remembered)),
                *map(self._client_tool, client_tools),
            ]
            toolbox = Toolbox(_named_apart(tools), self._settings.limits)
            if len(self._cache) >= _CACHED_TOOLBOXES:
                del self._cache[next(iter(self._cache))]
        self._cache[key] = toolbox
        return toolbox

    def _client_tool(self, definition: ToolDefinition) -> OfferedTool:
        # The client hears its own name for the tool, even if the model is given another.
        plan = CallPlan(
            call=ToolCall(name=definition.name),
            runner=RUNNER_CLIENT,
            timeout_seconds=self._settings.limits.client_tool_seconds,
        )
        return OfferedTool(api_definition(definition), plan)


def _own_tools(settings: Settings, agent: str, security: Security) -> list[OfferedTool]:
    tools = python_tools(settings, agent, security)
    if settings.agents[agent].delegates:
        tools.append(ask_agent(settings, agent))
    names = [tool.name for tool in tools]
    for name in names:
        if names.count(name) > 1:
            raise SetupError(f"agents.{agent} has two tools named {name!r}: rename or remove one")
    return tools


def _mcp_servers(settings: Settings) -> dict[str, "ServerTools"]:
    configured = servers_in_use(settings)
    if not configured:
        return {}
    # The MCP SDK takes over a second to import.
    from agent_service.tools.mcp.server_tools import tools_of_servers

    return tools_of_servers(configured, settings.limits)


def _named_apart(tools: list[OfferedTool]) -> list[OfferedTool]:
    """Of tools with one name, the first keeps it. So no client can shadow a server's tool."""
    named: dict[str, OfferedTool] = {}
    for tool in tools:
        name = api_name(tool.name, named)
        named[name] = replace(tool, definition={**tool.definition, "name": name})
    return list(named.values())
