"""Thinking signatures, which bind a block to its text, its conversation and the block before it."""

import base64
import hashlib
import struct
from typing import NamedTuple

from turnkeeper.testing.api.body import THINKING_TYPES, Json, blocks_of
from turnkeeper.testing.api.history import Turn
from turnkeeper.testing.api.prefix import Prefix
from turnkeeper.testing.api.rejection import Rejection

_LAYOUT = struct.Struct("12s8s8sH??")


class Claim(NamedTuple):
    """What a signature says about its block."""

    prefix: bytes
    text: bytes
    previous: bytes
    place_in_reply: int
    follows_thinking: bool
    precedes_thinking: bool


def sign_reply(body: Json, content: list[Json]) -> list[Json]:
    """The content of a reply to this request, with its thinking blocks signed."""
    if not any(block["type"] in THINKING_TYPES for block in content):
        return content
    prefix, previous = _opening(body), ""
    for message in body["messages"]:
        for block in blocks_of(message["content"]):
            prefix.add(message["role"], block)
            if block["type"] in THINKING_TYPES:
                previous = block[_field(block)]
    signed, place = [], 0
    for index, block in enumerate(content):
        if block["type"] in THINKING_TYPES:
            text = _mark(block.get("thinking", ""))
            neighbours = _is_thinking(content, index - 1), _is_thinking(content, index + 1)
            packed = _LAYOUT.pack(prefix.digest(), text, _mark(previous), place, *neighbours)
            previous = base64.b64encode(packed + _mark(packed.hex())).decode()
            block = {**block, _field(block): previous}
            place += 1
        # Blank text can never be sent back, so nothing may depend on it.
        if block["type"] != "text" or block["text"].strip():
            prefix.add("assistant", block)
        signed.append(block)
    return signed


def check_signatures(body: Json, turns: list[Turn], *, bound: bool) -> None:
    """With `bound` false, a block may stand in a conversation other than its own."""
    left = sum(block["type"] in THINKING_TYPES for turn in turns for _, block in turn.blocks)
    if not left:
        return
    latest = next(turn for turn in reversed(turns) if turn.role == "assistant")
    prefix, previous = _opening(body), ""
    for turn in turns:
        content = [block for _, block in turn.blocks]
        next_place = 0
        for index, (path, block) in enumerate(turn.blocks):
            prefix.add(turn.role, block)
            if block["type"] not in THINKING_TYPES:
                continue
            claim = _read(path, block)
            edited = claim.text != _mark(block.get("thinking", ""))
            parted = (claim.follows_thinking and not _is_thinking(content, index - 1)) or (
                claim.precedes_thinking and not _is_thinking(content, index + 1)
            )
            if turn is latest and (edited or parted or claim.place_in_reply not in (0, next_place)):
                raise Rejection(
                    f"{path}: `thinking` or `redacted_thinking` blocks in the latest assistant "
                    "message cannot be modified. These blocks must remain as they were in the "
                    "original response."
                )
            if edited:
                raise _invalid(path, block)
            # The oldest blocks may be left out, so the first one here may name any before it.
            gap = previous and claim.previous != _mark(previous)
            if bound and (parted or gap or claim.prefix != prefix.digest()):
                raise _invalid(path, block, ". The block is bound to a different conversation.")
            previous, next_place = block[_field(block)], claim.place_in_reply + 1
            left -= 1
            if not left:
                return


def _opening(body: Json) -> Prefix:
    prefix = Prefix()
    for tool in body.get("tools", ()):
        prefix.add("tools", tool)
    for block in blocks_of(body.get("system")):
        prefix.add("system", block)
    return prefix


def _read(path: str, block: Json) -> Claim:
    try:
        raw = base64.b64decode(block[_field(block)], validate=True)
    except ValueError:
        raise _invalid(path, block) from None
    packed, seal = raw[: _LAYOUT.size], raw[_LAYOUT.size :]
    if seal != _mark(packed.hex()):
        raise _invalid(path, block)
    return Claim(*_LAYOUT.unpack(packed))


def _invalid(path: str, block: Json, why: str = "") -> Rejection:
    return Rejection(f"{path}: Invalid `{_field(block)}` in `{block['type']}` block{why}")


def _field(block: Json) -> str:
    return "signature" if block["type"] == "thinking" else "data"


def _is_thinking(content: list[Json], index: int) -> bool:
    return 0 <= index < len(content) and content[index]["type"] in THINKING_TYPES


def _mark(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:8]
