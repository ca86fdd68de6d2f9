"""A request as a row of blocks with token counts, and the prompt cache that works on that row."""

from collections import OrderedDict
from typing import NamedTuple

import msgspec

from turnkeeper.testing.api.body import Json, blocks_of
from turnkeeper.testing.api.history import Turn
from turnkeeper.testing.api.media import Media
from turnkeeper.testing.api.prefix import Prefix
from turnkeeper.testing.api.rejection import Rejection

MAX_BREAKPOINTS = 4
LOOK_BACK_BLOCKS = 20
MIN_CACHED_TOKENS = 512
CACHE_ENTRIES = 50_000


class Prompt(NamedTuple):
    blocks: list[tuple[str, Json]]
    # For each block: the tokens up to and including it.
    totals: list[int]
    # Indexes of blocks.
    breakpoints: list[int]

    @property
    def tokens(self) -> int:
        return self.totals[-1] if self.totals else 0


def read_prompt(body: Json, turns: list[Turn], media: Media) -> Prompt:
    row = [("tools", "tools", tool) for tool in body.get("tools", ())]
    row += [("system", "system", block) for block in blocks_of(body.get("system"))]
    row += [(turn.role, path, block) for turn in turns for path, block in turn.blocks]
    prompt, total = Prompt([], [], []), 0
    marks: list[tuple[int, Json]] = []
    for index, (role, path, block) in enumerate(row):
        total += count_tokens(block, path, media)
        prompt.blocks.append((role, block))
        prompt.totals.append(total)
        inner = blocks_of(block.get("content")) if block.get("type") == "tool_result" else ()
        marks += [(index, b["cache_control"]) for b in (*inner, block) if b.get("cache_control")]
    if automatic := body.get("cache_control"):
        last = len(row) - 1
        if marks and marks[-1][0] == last and _ttl(marks[-1][1]) != _ttl(automatic):
            raise Rejection("cache_control: the top-level ttl differs from that of the last block")
        marks.append((last, automatic))
    _check_marks([_ttl(mark) for _, mark in marks])
    prompt.breakpoints.extend(index for index, _ in marks if index >= 0)
    return prompt


def count_tokens(block: Json, path: str, media: Media) -> int:
    """About four characters to a token."""
    kind = block.get("type")
    if kind == "text":
        return len(block["text"]) // 4 + 1
    if kind in ("image", "document"):
        return media.add(path, block)
    if kind == "tool_result":
        inner = enumerate(blocks_of(block.get("content")))
        return 1 + sum(count_tokens(b, f"{path}.tool_result.content.{i}", media) for i, b in inner)
    unmarked = {key: value for key, value in block.items() if key != "cache_control"}
    return len(msgspec.json.encode(unmarked)) // 4 + 1


def _ttl(mark: Json) -> str:
    return str(mark.get("ttl", "5m"))


def _check_marks(ttls: list[str]) -> None:
    if len(ttls) > MAX_BREAKPOINTS:
        raise Rejection(
            f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided. "
            f"Found {len(ttls)}."
        )
    if "5m" in ttls and "1h" in ttls[ttls.index("5m") :]:
        raise Rejection("a ttl='1h' cache_control block must not come after a ttl='5m' one")


class PromptCache:
    """Remembers the prefixes that ended at a breakpoint. Entries never expire by age."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[str, bytes], None] = OrderedDict()

    def usage(self, model: str, prompt: Prompt) -> dict[str, int]:
        points = [at for at in prompt.breakpoints if prompt.totals[at] >= MIN_CACHED_TOKENS]
        prefix, read, cached, written = Prefix(), 0, 0, []
        for index, (role, block) in enumerate(prompt.blocks[: points[-1] + 1] if points else ()):
            prefix.add(role, block)
            if any(0 <= at - index <= LOOK_BACK_BLOCKS for at in points):
                entry = (model, prefix.digest())
                if entry in self._entries and block.get("type") != "thinking":
                    read = prompt.totals[index]
                if index in points:
                    written.append(entry)
                    cached = prompt.totals[index]
        for entry in written:
            self._entries[entry] = None
            self._entries.move_to_end(entry)
        while len(self._entries) > CACHE_ENTRIES:
            self._entries.popitem(last=False)
        return {
            "input_tokens": prompt.tokens - cached,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
        }
