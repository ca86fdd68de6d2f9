"""One MCP server, shared by all sessions. One task opens, checks and closes its connections."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from agent_service.tools.mcp.transports import open_transport
from turnkeeper.errors import SetupError
from turnkeeper.settings import McpServer
from turnkeeper.tools.results import first_error

log = logging.getLogger(__name__)

# After this long, turns go on without a server that is still starting.
_START_WAIT_SECONDS = 10
_RELIST_SECONDS = 60
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30
_MAX_PAGES = 1000


class ServerUnavailable(Exception):
    pass


class Connection:
    def __init__(
        self, name: str, server: McpServer, on_listed: Callable[[list[types.Tool]], Awaitable[None]]
    ) -> None:
        # Counts the different tool lists seen. 0 until the server has answered once.
        self.version = 0
        self._name = name
        self._server = server
        self._on_listed = on_listed
        self._listed: list[types.Tool] | None = None
        self._client: Client | None = None
        self._calls = 0
        self._suspected = False
        self._fault = ""
        self._started = asyncio.Event()
        # Set, and replaced, when an attempt to connect succeeds or fails.
        self._attempted = asyncio.Event()
        self._connect_now = asyncio.Event()
        self._check_now = asyncio.Event()

    def open(self) -> None:
        self._lifetime = anyio.CancelScope()
        self._owner = asyncio.create_task(self._stay_connected())
        asyncio.get_running_loop().call_later(_START_WAIT_SECONDS, self._started.set)

    async def close(self) -> None:
        # The SDK shields its shutdown from a scope's cancellation, but not from a task's.
        self._lifetime.cancel()
        await asyncio.wait([self._owner])

    async def first_attempt(self) -> None:
        await self._started.wait()

    async def connected(self) -> Client:
        """The live client. If there is none, try once to connect, without the usual pause."""
        if self._client is None:
            self._connect_now.set()
            await self._attempted.wait()
        if self._client is None:
            raise ServerUnavailable(f"MCP server {self._name!r} is unavailable: {self._fault}")
        return self._client

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            return await self._call_once(tool, arguments)
        except SessionNotFoundError:
            # The server has restarted and did not act on the request, so this is no second run.
            return await self._call_once(tool, arguments)

    def suspect(self) -> None:
        """A call has timed out. Replace the connection unless the server still lists its tools."""
        self._suspected = True
        self._check_now.set()

    async def _call_once(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        client = await self.connected()
        self._calls += 1
        try:
            return await client.call_tool(tool, arguments)
        except MCPError as error:
            if client is self._client:
                if isinstance(error, SessionNotFoundError):
                    self._drop()
                self._check_now.set()
            raise
        finally:
            self._calls -= 1

    def _drop(self) -> None:
        self._client = None
        self._check_now.set()

    async def _stay_connected(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        with self._lifetime:
            while True:
                began, attempt = time.monotonic(), self._attempted
                self._connect_now.clear()
                try:
                    await self._connect_and_serve()
                except Exception as error:
                    self._report(_reason(first_error(error)))
                if not attempt.is_set():
                    self._connect_now.clear()
                    self._end_attempt()
                elif time.monotonic() - began > _LONGEST_PAUSE_SECONDS:
                    pause = _FIRST_PAUSE_SECONDS
                await _wait(self._connect_now, pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _connect_and_serve(self) -> None:
        with anyio.fail_after(self._server.connect_timeout) as connecting:
            async with Client(
                open_transport(self._name, self._server, on_end=self._drop),
                message_handler=self._on_message,
                # A result that breaks the server's own output schema is still the result.
                validate_tool_results=False,
                cache=None,
            ) as client:
                await self._list(client)
                connecting.deadline = math.inf
                log.info("MCP server %r is connected", self._name)
                self._client, self._fault = client, ""
                self._end_attempt()
                try:
                    await self._serve(client)
                finally:
                    self._client = None
        self._report("the connection was lost")

    async def _serve(self, client: Client) -> None:
        while True:
            await _wait(self._check_now, _RELIST_SECONDS)
            if self._client is None:
                return
            suspected, self._suspected = self._suspected, False
            with anyio.move_on_after(self._server.connect_timeout) as listing:
                await self._list(client)
            # A server that does one thing at a time is not dead because it is busy.
            if listing.cancelled_caught and (suspected or not self._calls):
                raise TimeoutError

    async def _list(self, client: Client) -> None:
        self._check_now.clear()
        tools: list[types.Tool] = []
        cursor = None
        for _ in range(_MAX_PAGES if client.server_capabilities.tools else 0):
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        if cursor:
            raise SetupError(f"its list of tools does not end within {_MAX_PAGES} pages")
        if tools != self._listed:
            await self._on_listed(tools)
            self._listed = tools
            self.version += 1

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._check_now.set()

    def _end_attempt(self) -> None:
        self._started.set()
        self._attempted.set()
        self._attempted = asyncio.Event()

    def _report(self, fault: str) -> None:
        if fault != self._fault:
            hint = " (--log-unredacted shows what it prints)" if self._server.command else ""
            log.warning(
                "MCP server %r is unavailable and will be retried: %s%s", self._name, fault, hint
            )
        self._fault = fault


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with anyio.move_on_after(seconds):
        await event.wait()


def _reason(error: BaseException) -> str:
    """Words for the log. An exception's own text may hold a URL or a header with a key in it."""
    if isinstance(error, SetupError):
        return str(error)
    if isinstance(error, TimeoutError):
        return "it did not answer within its connect_timeout"
    if isinstance(error, ConnectionClosedError):
        return "it has exited or cannot be reached"
    if isinstance(error, MCPError):
        return f"it answered with error {error.code}; check its url, headers and type"
    return type(error).__name__
