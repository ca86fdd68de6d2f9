"""Reads a text file in whatever encoding it was saved."""

import codecs
from contextlib import suppress

import chardet

from turnkeeper.content.text import clean_text
from turnkeeper.errors import ContentError

# Python would accept these as a charset. No file is saved in them, and the first two are slow.
_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")


def decode(data: bytes, charset: str) -> str:
    """The text in the declared charset, or, if the bytes disprove that, in the likeliest one."""
    with suppress(LookupError, ValueError):
        if codecs.lookup(charset).name not in _NOT_CHARSETS:
            return _read(data, charset)
    guess = chardet.detect(
        data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data), prefer_superset=True
    )
    with suppress(ValueError):
        if guess["encoding"]:
            return _read(data, guess["encoding"])
    raise ContentError("is not an image, a PDF or a text file")


def _read(data: bytes, charset: str) -> str:
    text = data.decode(charset)
    if "\0" in text:
        raise ValueError("binary")
    return clean_text(text).lstrip("\ufeff")
