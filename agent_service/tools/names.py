"""Names that the API takes, the same in every process and on every day."""

import hashlib
import re
from collections.abc import Container

from turnkeeper.content.definitions import MAX_NAME_CHARS

_FORBIDDEN = re.compile(r"[^a-zA-Z0-9_-]")
_DIGEST_CHARS = 6


def api_name(wanted: str, taken: Container[str] = (), max_chars: int = MAX_NAME_CHARS) -> str:
    """The wanted name if it is valid and free, or else one like it that ends in a digest."""
    name = _FORBIDDEN.sub("_", wanted)
    seed = wanted.encode(errors="replace")
    stem = name[: max_chars - _DIGEST_CHARS - 1]
    usable = name == wanted and 0 < len(name) <= max_chars
    while not usable or name in taken:
        seed = hashlib.sha256(seed).digest()
        name, usable = f"{stem}_{seed.hex()[:_DIGEST_CHARS]}", True
    return name
