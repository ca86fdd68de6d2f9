"""Tools whose side effect is a line in a file: the ticket that the model gave the call."""

import asyncio
import random
from pathlib import Path

from turnkeeper import tool


async def _act(ticket, seconds):
    with Path(__file__).with_name("effects").open("a") as effects:
        effects.write(f"{ticket}\n")
    await asyncio.sleep(random.uniform(0, seconds))
    return "Done."


@tool
async def write(ticket: str) -> str:
    """A plain tool."""
    return await _act(ticket, 0.5)


@tool(read_only=True, idempotent=True)
async def read(ticket: str) -> str:
    """A tool that may run again."""
    return await _act(ticket, 0.5)


@tool(needs_approval=True)
async def pay(ticket: str) -> str:
    """A tool that waits for approval."""
    return await _act(ticket, 0.3)


@tool(background=True)
async def build(ticket: str) -> str:
    """A background tool."""
    return await _act(ticket, 1.5)
