"""Checks that the API can open a PDF."""

import logging
from io import BytesIO

from pypdf import PdfReader, PdfWriter

from turnkeeper.errors import ContentError

# The API's limit for one request.
MAX_PAGES = 600

# Its warnings quote the file, and content stays out of the logs.
logging.getLogger("pypdf").setLevel(logging.CRITICAL)


def readable_pdf(data: bytes) -> bytes:
    try:
        reader = PdfReader(BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            raise ContentError("is a PDF that needs a password: send a copy without one")
        pages = len(reader.pages)
        if not 0 < pages <= MAX_PAGES:
            raise ContentError(f"is a PDF of {pages} pages: send from 1 to {MAX_PAGES}")
        if not reader.is_encrypted:
            return data
        # Statements and manuals are often encrypted though they open without a password.
        # The API takes no encrypted file.
        plain = BytesIO()
        PdfWriter(clone_from=reader).write(plain)
        return plain.getvalue()
    except ContentError:
        raise
    except Exception:  # pypdf reports bad bytes with many kinds of exception.
        raise ContentError("is a damaged or incomplete PDF") from None
