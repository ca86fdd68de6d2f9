"""Reads a text file in whatever encoding it was saved."""

from charset_normalizer import from_bytes

from turnkeeper.content.text import clean_text
from turnkeeper.errors import ContentError


def decode(data: bytes, charset: str | None = None) -> str:
    if charset:
        try:
            text = data.decode(charset)
        except (LookupError, ValueError):
            raise ContentError(f"is not text in its declared charset, {charset!r}") from None
    else:
        match = from_bytes(data).best()
        text = str(match) if match else "\0"
    if "\0" in text:
        raise ContentError("is not an image, a PDF or a text file")
    return clean_text(text).lstrip("\ufeff")
