"""Cuts a reply into pieces of Markdown that can each be drawn alone.

Only the pieces on screen are ever parsed, and only the last one changes as the reply grows.
"""

import re

PIECE_CHARS = 3000

_FENCE = re.compile(r"\s*+(`{3,}+(?!.*`)|~{3,})")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[\s:|-]++")
# A longer opening is not repeated, or a piece could hold nothing else.
_MAX_OPENING_CHARS = PIECE_CHARS // 4


def cut(text: str) -> list[tuple[str, bool]]:
    """Each piece, and whether it ends between blocks. To go on, add to the last and cut that."""
    pieces = []
    opening, start = "", 0
    while len(opening) + len(text) - start > PIECE_CHARS:
        window = opening + text[start : start + PIECE_CHARS - len(opening)]
        end, between_blocks, next_opening = _best_end(window, len(opening))
        pieces.append((window[:end], between_blocks))
        start += end - len(opening)
        opening = next_opening if len(next_opening) <= _MAX_OPENING_CHARS else ""
    return [*pieces, (opening + text[start:], False)]


def _best_end(window: str, least: int) -> tuple[int, bool, str]:
    """Where to end the piece, and the fence or table head with which the next must open."""
    block_start = position = 0
    fence = opening = previous = ""
    *lines, rest = window.split("\n")
    for line in lines:
        if not fence and not previous.strip() and line[:1].strip():
            block_start = position
        if fence:
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = opening = ""
        elif found := _FENCE.match(line):
            fence, opening = found[1], line.lstrip() + "\n"
        elif _TABLE_RULE.fullmatch(line):
            opening = f"{previous}\n{line}\n"
        elif not line.strip():
            opening = ""
        position += len(line) + 1
        previous = line
    if block_start > least:
        return block_start, True, ""
    if position > least:
        return position, not fence and not previous.strip(), opening
    return position + (rest.rfind(" ") + 1 or len(rest)), False, opening
