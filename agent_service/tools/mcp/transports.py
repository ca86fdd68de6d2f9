"""Opens the wire to an MCP server, and tells when it ends."""

import logging
import os
import shutil
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self, TextIO

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from turnkeeper.errors import SetupError
from turnkeeper.limits import MIB
from turnkeeper.settings import McpServer
from turnkeeper.tools.commands import kept

# The SDK's 1 MiB is less than one photo.
_EVENT_BYTES = 64 * MIB
_DAY = 24 * 3600
_LOG_LINE_CHARS = 4000

# A server may print keys and messages. Under this name they show only with --log-unredacted.
_printed = logging.getLogger("mcp.stderr")
_printed.setLevel(logging.INFO)


@asynccontextmanager
async def open_transport(
    name: str, server: McpServer, on_end: Callable[[], None]
) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        if server.command:
            transport = stdio_client(_parameters(server), stack.enter_context(_pipe_to_log(name)))
        elif server.type == "sse":
            transport = sse_client(
                server.url,
                server.headers,
                server.connect_timeout,
                _DAY,
                max_sse_event_size=_EVENT_BYTES,
            )
        else:
            # Each call has its own deadline and its own connection.
            http = httpx2.AsyncClient(
                headers=server.headers,
                timeout=httpx2.Timeout(server.connect_timeout, read=None),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            )
            transport = streamable_http_client(
                server.url,
                http_client=await stack.enter_async_context(http),
                max_sse_event_size=_EVENT_BYTES,
                # Or one broken request would fail the calls of every other session.
                keep_open_on_network_error=True,
            )
        reader, writer = await stack.enter_async_context(transport)
        yield _Watched(reader, on_end), writer


def _parameters(server: McpServer) -> StdioServerParameters:
    if not os.path.isdir(server.cwd):
        raise SetupError(f"its folder {server.cwd!r} does not exist")
    path = os.path.join(server.cwd, server.command) if os.sep in server.command else server.command
    if not shutil.which(path, path=server.env.get("PATH")):
        raise SetupError(f"its command {server.command!r} was not found or is not executable")
    command, *args = kept([server.command, *server.args])
    return StdioServerParameters(command=command, args=args, env=server.env, cwd=server.cwd)


def _pipe_to_log(name: str) -> TextIO:
    read_end, write_end = os.pipe()

    def relay() -> None:
        with open(read_end, encoding="utf-8", errors="replace") as pipe:
            while line := pipe.readline(_LOG_LINE_CHARS):
                _printed.info("%s: %s", name, line.rstrip())

    threading.Thread(target=relay, name="mcp-stderr", daemon=True).start()
    return open(write_end, "w")


class _Watched:
    """A read stream that reports its end. The SDK would only fail the next call."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream = stream
        self._on_end = on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Any:
        return aiter(self._stream)

    async def __aenter__(self) -> Self:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> Any:
        self._on_end()
        return await self._stream.__aexit__(*exception)
