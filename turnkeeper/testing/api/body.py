"""Reading a request's body."""

from typing import Any

Json = dict[str, Any]

THINKING_TYPES = ("thinking", "redacted_thinking")


def blocks_of(content: str | list[Json] | None) -> list[Json]:
    """Content as a list of blocks: a string is short for one text block."""
    if not content:
        return []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(content: str | list[Json] | None) -> str:
    return "\n".join(block["text"] for block in blocks_of(content) if block["type"] == "text")
