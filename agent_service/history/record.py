"""The stored format of `opaque`: what the log keeps for the agent beside a reply or an edit.

Every later release must read what this one writes. So add fields, with a default that means
what their absence meant before, and never rename one or change its meaning. Unknown fields are
skipped, and a record that is all defaults is stored as no bytes.
"""

from typing import Any

import msgspec

Json = dict[str, Any]


class PromptRecord(msgspec.Struct, frozen=True):
    # Of the system prompt and the tools together. Empty without either, as before any reply.
    digest: str
    tools: list[Json]


class Record(msgspec.Struct, omit_defaults=True):
    # A reply's blocks as received, less what its AssistantMessage holds: a text block has its
    # length, "chars", in place of "text", and a tool_use block has no "input", and no "name"
    # unless the model used another than the call's. Empty stands for one text block.
    blocks: list[Json] = []
    # Set on a reply when it differs from the one last recorded, and on every summary.
    prompt: PromptRecord | None = None
    # The API would not take the thinking from before this reply.
    drops_thinking: bool = False
    # How a reply that does not end the turn, and has no calls, stopped: "cut" or "paused".
    stop: str = ""
    # Of an edit: the text of what it sets aside stays.
    attachments_only: bool = False
    # Of an edit: it followed a refusal.
    refused: bool = False


_EMPTY = Record()
_decoder = msgspec.json.Decoder(Record)


def encode_record(record: Record) -> bytes:
    return b"" if record == _EMPTY else msgspec.json.encode(record)


def decode_record(opaque: bytes) -> Record:
    """Another implementation's bytes read as empty: the public fields are enough to go on."""
    if not opaque:
        return _EMPTY
    try:
        return _decoder.decode(opaque)
    except (ValueError, RecursionError):
        return _EMPTY
