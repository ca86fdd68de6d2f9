"""A running fingerprint of a conversation, on which signatures and the prompt cache rest."""

import hashlib

import msgspec

from turnkeeper.testing.api.body import THINKING_TYPES, Json, blocks_of

_encode = msgspec.json.Encoder(order="sorted").encode


class Prefix:
    """Covers tools, system and content. Key order, cache markers and thinking make no mark."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, role: str, block: Json) -> None:
        if block.get("type") not in THINKING_TYPES and not block.get("defer_loading"):
            self._hash.update(_encode((role, _essence(block))))

    def digest(self) -> bytes:
        return self._hash.digest()[:12]


def _essence(block: Json) -> Json:
    essence = {key: value for key, value in block.items() if value and key != "cache_control"}
    if essence.get("type") == "tool_result":
        essence["content"] = [_essence(inner) for inner in blocks_of(block.get("content"))]
    return essence
