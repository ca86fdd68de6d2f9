"""Tools that call the test on a socket, and return whatever line the test answers with."""

import asyncio
import contextlib

from turnkeeper import tool


async def _ask_the_test(port, name):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(f"{name}\n".encode())
        return (await reader.readline()).decode().strip()


@tool
async def work(port: int, name: str) -> str:
    """Has effects."""
    return await _ask_the_test(port, name)


@tool(idempotent=True, read_only=True)
async def look(port: int, name: str) -> str:
    """Is safe to repeat."""
    return await _ask_the_test(port, name)


@tool(needs_approval=True)
async def risky(port: int, name: str) -> str:
    """Needs approval."""
    return await _ask_the_test(port, name)


@tool(background=True)
async def job(port: int, name: str) -> str:
    """Runs in the background."""
    return await _ask_the_test(port, name)


@tool(background=True)
async def quick_job() -> str:
    """Is over at once."""
    return "over"


@tool
async def stubborn(port: int, name: str) -> str:
    """Ignores being cancelled."""
    asking = asyncio.ensure_future(_ask_the_test(port, name))
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            return await asyncio.shield(asking)


@tool(read_only=True)
async def flood(size: int) -> str:
    """Returns a long text."""
    return "<" + "x" * size + ">"
