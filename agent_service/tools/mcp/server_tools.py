"""An MCP server's tools as the model sees them: SERVER__TOOL, with the operator's rules."""

import json
import logging
import re
from collections.abc import Sequence
from functools import partial

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError

from agent_service.tools.mcp.connection import Connection, ServerUnavailable
from agent_service.tools.mcp.conversion import definition_of, output_of
from agent_service.tools.names import api_name
from agent_service.tools.toolbox import Definition, OfferedTool, api_definition
from turnkeeper.agent.v1.agent_service_pb2 import RUNNER_AGENT, CallPlan, TurnContext
from turnkeeper.errors import ContentError
from turnkeeper.limits import Limits
from turnkeeper.settings import McpServer
from turnkeeper.tools.results import failed, returned
from turnkeeper.tools.running import in_thread, within
from turnkeeper.v1.event_pb2 import TOOL_STATUS_TIMED_OUT, ToolFinished
from turnkeeper.v1.message_pb2 import ToolCall

log = logging.getLogger(__name__)

_PREFIX_CHARS = 24


def tools_of_servers(servers: dict[str, McpServer], limits: Limits) -> dict[str, "ServerTools"]:
    prefixes: dict[str, str] = {}
    for name in servers:
        # With no "__" inside a prefix, a tool's name says which server it came from.
        words = re.sub(r"[^a-zA-Z0-9-]+", "_", name).strip("_")
        prefixes[api_name(words, prefixes, _PREFIX_CHARS)] = name
    return {
        name: ServerTools(name, f"{prefix}__", servers[name], limits)
        for prefix, name in prefixes.items()
    }


class ServerTools:
    def __init__(self, name: str, prefix: str, server: McpServer, limits: Limits) -> None:
        self.connection = Connection(name, server, self._on_listed)
        self._name = name
        self._prefix = prefix
        self._server = server
        self._seconds = server.timeout or limits.tool_seconds
        self._offered: list[OfferedTool] = []
        self._own_names: dict[str, str] = {}

    def offered(self, remembered: Sequence[Definition]) -> list[OfferedTool]:
        """Its latest list, even while it is down, since a change of tools costs the cache.

        Until it first answers, the tools that the session remembers stand in, with no marks.
        """
        if self.connection.version:
            return self._offered
        return [
            self._offer(definition, definition["name"].removeprefix(self._prefix), None)
            for definition in remembered
            if definition["name"].startswith(self._prefix)
        ]

    async def _on_listed(self, tools: list[types.Tool]) -> None:
        self._offered, self._own_names = await in_thread(partial(self._convert, tools))

    def _convert(self, tools: list[types.Tool]) -> tuple[list[OfferedTool], dict[str, str]]:
        listed = {tool.name: tool for tool in tools}
        wanted = listed if self._server.tools is None else self._server.tools
        for name in sorted({*wanted, *self._server.auto_approve} - listed.keys()):
            log.warning("MCP server %r has no tool %r, which is configured", self._name, name)
        offered = []
        own_names: dict[str, str] = {}
        for own_name in sorted(listed.keys() & wanted):
            tool, name = listed[own_name], api_name(self._prefix + own_name, own_names)
            try:
                definition = api_definition(definition_of(tool, name))
            except ContentError as error:
                log.warning("a tool of MCP server %r is left out: %s", self._name, error)
                continue
            own_names[name] = own_name
            offered.append(self._offer(definition, own_name, tool.annotations))
        return offered, own_names

    def _offer(
        self, definition: Definition, own_name: str, marks: types.ToolAnnotations | None
    ) -> OfferedTool:
        server = self._server
        read_only = bool(marks and marks.read_only_hint)
        repeatable = read_only or bool(marks and marks.idempotent_hint)
        guarded = {"always": True, "never": False, "unless_read_only": not read_only}
        plan = CallPlan(
            runner=RUNNER_AGENT,
            read_only=read_only,
            idempotent=server.trust_idempotent and repeatable,
            needs_approval=guarded[server.approval] and own_name not in server.auto_approve,
            timeout_seconds=self._seconds,
        )
        return OfferedTool(definition, plan, partial(self._invoke, definition["name"]))

    async def _invoke(
        self, name: str, call: ToolCall, turn: TurnContext, traceparent: str
    ) -> ToolFinished:
        result = await within(self._seconds, partial(self._call, name, call))
        if result.status == TOOL_STATUS_TIMED_OUT:
            self.connection.suspect()
        return result

    async def _call(self, name: str, call: ToolCall) -> ToolFinished:
        try:
            await self.connection.connected()
            if name not in self._own_names:
                return failed(f"MCP server {self._name!r} no longer has this tool.")
            arguments = json.loads(call.input_json or "{}")
            result = await self.connection.call(self._own_names[name], arguments)
        except ServerUnavailable as error:
            return failed(f"The tool was not run. {error}.")
        except ConnectionClosedError:
            return failed(
                f"The connection to MCP server {self._name!r} was lost. "
                "The call may have had effects."
            )
        return returned(output_of(result))
