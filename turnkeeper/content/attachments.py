"""Tells images, PDFs and text files apart by their bytes, since media types are often wrong."""

import re
from email.message import Message

from turnkeeper.errors import ContentError
from turnkeeper.v1.message_pb2 import Attachment

MAX_NAME_CHARS = 255

_IMAGE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*"
    rb"|\0...ftyp(hei[cxms]|hev[cx]|mif1|msf1|avi[fs])",
    re.DOTALL,
)
_PDF = re.compile(rb"\s*%PDF-\d")
_TEXT_TYPE = re.compile(r"text/[a-z0-9.+-]{1,100}")


def clean_attachment(attachment: Attachment) -> Attachment:
    """The attachment as a JPEG, PNG, GIF, WebP, PDF or UTF-8 text that the API takes.

    It blocks, so call it off the event loop. Cleaning twice changes nothing.
    """
    name = attachment.name[:MAX_NAME_CHARS]
    try:
        media_type, data = _convert(attachment.media_type, attachment.data)
    except ContentError as error:
        subject = f"attachment {name!r}" if name else "an attachment"
        raise ContentError(f"{subject} {error}") from None
    return Attachment(media_type=media_type, name=name, data=data)


def _convert(content_type: str, data: bytes) -> tuple[str, bytes]:
    # Each library is imported on first use: most processes never need any of them.
    header = Message()
    header["content-type"] = content_type[:MAX_NAME_CHARS]
    declared = header.get_content_type()
    if not data:
        raise ContentError("is empty")
    if _IMAGE.match(data):
        from turnkeeper.content.images import fit_image

        return fit_image(data)
    if declared == "application/pdf" or _PDF.match(data):
        from turnkeeper.content.pdfs import readable_pdf

        return "application/pdf", readable_pdf(data)
    if declared.startswith("image/") and declared != "image/svg+xml":
        raise ContentError("is not a JPEG, PNG, GIF, WebP, HEIC, AVIF, TIFF or BMP image")

    from turnkeeper.content.text_files import decode

    text = decode(data, header.get_content_charset("utf-8"))
    if not text.strip():
        raise ContentError("is blank")
    return declared if _TEXT_TYPE.fullmatch(declared) else "text/plain", text.encode()
