"""Reads a text file in the encoding that it was saved in, or says that this is in doubt."""

import codecs
from contextlib import suppress

import chardet

from turnkeeper.content.text import clean_text
from turnkeeper.errors import ContentError

# Python would accept these as a charset. No file is saved in them, and the first two are slow.
_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")


def decode(data: bytes, charset: str) -> str:
    """The text in the declared charset, or, if the bytes disprove that, in the detected one."""
    with suppress(LookupError, ValueError):
        known = codecs.lookup(charset).name not in _NOT_CHARSETS
        if known and "\0" not in (text := data.decode(charset)):
            return _tidied(text)
    return _tidied(_detected(data))


def _detected(data: bytes) -> str:
    guess = chardet.detect(data, max_bytes=len(data), prefer_superset=True)
    if not guess["encoding"] or "\0" in (text := data.decode(guess["encoding"], "replace")):
        raise ContentError("is not an image, a PDF or a text file")
    # A few accents fit many encodings, so a weak guess counts only where it agrees with the
    # commonest one. UTF-8 with a stray byte would pass for that too.
    western = text == data.decode("cp1252", "replace") and data.decode(errors="ignore").isascii()
    if western or guess["confidence"] > chardet.MINIMUM_THRESHOLD:
        return text
    line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
    raise ContentError(
        f"is not UTF-8 at line {line}, and its encoding is in doubt: save it as UTF-8, "
        "or give a media type such as 'text/plain; charset=cp1252'"
    )


def _tidied(text: str) -> str:
    return clean_text(text).lstrip("\ufeff")
