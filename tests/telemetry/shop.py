"""The tools and the configuration of the telemetry tests."""

import asyncio
import secrets
from pathlib import Path

from opentelemetry import trace

import turnkeeper

FILES = {"shop.py": Path(__file__).read_text()}
CONFIG = """
[agents.default]
tools = ["shop:find_order", "shop:refund", "shop:export_ledger", "shop:hang", "shop:explode"]
delegates = ["researcher"]
[agents.researcher]
description = "Looks up policies."
tools = ["shop:find_order"]
"""


class Caller:
    """A span of the client's."""

    def __init__(self, flags="01"):
        self.trace, self.span = secrets.token_hex(16), secrets.token_hex(8)
        self.traceparent = f"00-{self.trace}-{self.span}-{flags}"


async def until(client, session_id, kind, count=1):
    """The stored event that is the session's `count`th of that kind."""
    async for event in client.watch(session_id, 0):
        count -= event.HasField(kind)
        if not count:
            return event
    raise AssertionError


@turnkeeper.tool(read_only=True)
async def find_order(number: int, seconds: float = 0) -> str:
    """Look an order up."""
    with trace.get_tracer("shop").start_as_current_span("SELECT orders"):
        await asyncio.sleep(seconds)
    return "private result"


@turnkeeper.tool(needs_approval=True)
async def refund(seconds: float = 0) -> str:
    """Pay an order back."""
    await asyncio.sleep(seconds)
    return "Refunded."


@turnkeeper.tool(background=True)
async def export_ledger(after_file: str) -> str:
    """Export the ledger, once the file exists."""
    while not Path(after_file).exists():
        await asyncio.sleep(0.01)
    return "Exported."


async def hang(mark: str) -> str:
    """Make the file, and never return."""
    Path(mark).touch()
    await asyncio.Event().wait()
    return ""


async def explode() -> str:
    """Fail."""
    raise ValueError("private failure")
