"""Text that can be encoded, and that fits."""

# Enough for the note and a little of each end.
_SHORTEST_CUT = 200


def clean_text(text: str) -> str:
    """Replace lone surrogates, which neither protobuf nor HTTP can carry, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def cut_middle(text: str, max_chars: int) -> str:
    """Keep both ends and say what is missing. A limit under 200 counts as 200."""
    max_chars = max(max_chars, _SHORTEST_CUT)
    if len(text) <= max_chars:
        return text
    kept = max_chars - len(_cut_note(len(text)))
    return text[: kept - kept // 2] + _cut_note(len(text) - kept) + text[-(kept // 2) :]


def _cut_note(chars: int) -> str:
    return f"\n[... {chars:,} characters cut from the middle ...]\n"
