"""The demo's tools. They really run, and touch nothing outside their process."""

import asyncio
import time

from turnkeeper import tool

_notes: list[str] = []


@tool(read_only=True)
def count_words(text: str) -> str:
    """Count the words and characters in a text."""
    return f"words: {len(text.split())}, characters: {len(text)}"


@tool(read_only=True)
async def slow_job(seconds: float) -> str:
    """Take some time, as a real job would."""
    began = time.monotonic()
    await asyncio.sleep(seconds)
    return f"done in {time.monotonic() - began:.2f} s"


@tool(needs_approval=True)
async def save_note(text: str) -> str:
    """Add a note to a notebook in memory."""
    _notes.append(text)
    return f"saved as note {len(_notes)}"


@tool(background=True)
async def timer(seconds: float) -> str:
    """Ring after some seconds."""
    await asyncio.sleep(seconds)
    return f"rang at {time.strftime('%H:%M:%S')}"
