"""The rules for images and documents, and what they cost in tokens."""

import base64
import io
from functools import lru_cache

from turnkeeper.testing.api.body import Json
from turnkeeper.testing.api.rejection import Rejection

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
IMAGE_BASE64_BYTES = 10 * 1024 * 1024
IMAGE_SIDE = 8000
MANY_IMAGES = 20
MANY_IMAGES_SIDE = 2000
MAX_IMAGE_TOKENS = 1600
PAGE_TOKENS = 1500


class Media:
    """The images and documents of one request, whose limits count them together."""

    def __init__(self, max_images_or_pages: int) -> None:
        self._most = max_images_or_pages
        self._images = 0
        self._pages = 0
        self._first_large_image = ""

    def add(self, path: str, block: Json) -> int:
        """Check an image or document block, and give its tokens."""
        source = block["source"]
        path = f"{path}.{block['type']}.source.{source['type']}"
        if block["type"] == "image":
            return self._add_image(path, source)
        if source["type"] == "base64":
            return self._add_pdf(path, source)
        if source["type"] == "text":
            _check_media_type(path, source, ("text/plain",))
            if not source.get("data"):
                raise Rejection(f"{path}.data: a document cannot be empty")
            return len(source["data"]) // 4 + 1
        return PAGE_TOKENS

    def _add_image(self, path: str, source: Json) -> int:
        self._images += 1
        if self._images > self._most:
            raise Rejection(f"{path}: too many images: a request may hold {self._most}")
        width, height = _image_size(path, source) if source["type"] == "base64" else (1000, 1000)
        if max(width, height) > IMAGE_SIDE:
            raise Rejection(
                f"{path}.data: At least one of the image dimensions exceed max allowed size: "
                f"{IMAGE_SIDE} pixels"
            )
        if max(width, height) > MANY_IMAGES_SIDE:
            self._first_large_image = self._first_large_image or path
        if self._images > MANY_IMAGES and self._first_large_image:
            raise Rejection(
                f"{self._first_large_image}.data: At least one of the image dimensions exceed max "
                f"allowed size for many-image requests: {MANY_IMAGES_SIDE} pixels"
            )
        return min(width * height // 750 + 1, MAX_IMAGE_TOKENS)

    def _add_pdf(self, path: str, source: Json) -> int:
        _check_media_type(path, source, ("application/pdf",))
        try:
            pages = _count_pages(source["data"])
        except Exception:  # A damaged file can make the reader raise nearly anything.
            pages = 0
        if not pages:
            raise Rejection(f"{path}.data: The PDF specified was not valid, or has a password.")
        self._pages += pages
        if self._pages > self._most:
            raise Rejection(f"{path}.data: A maximum of {self._most} PDF pages may be provided.")
        return pages * PAGE_TOKENS


def _check_media_type(path: str, source: Json, allowed: tuple[str, ...]) -> None:
    if source.get("media_type") not in allowed:
        raise Rejection(f"{path}.media_type: Input should be {' or '.join(map(repr, allowed))}")


def _image_size(path: str, source: Json) -> tuple[int, int]:
    from PIL import Image

    _check_media_type(path, source, IMAGE_TYPES)
    data = source.get("data", "")
    if len(data) > IMAGE_BASE64_BYTES:
        raise Rejection(
            f"{path}: image exceeds 10 MB maximum: {len(data)} bytes > {IMAGE_BASE64_BYTES} bytes"
        )
    try:
        with Image.open(io.BytesIO(base64.b64decode(data, validate=True))) as image:
            image.verify()
    except Exception:  # A damaged file can make the reader raise nearly anything.
        raise Rejection(f"{path}.data: Could not process image") from None
    # A JPEG with a depth map or preview inside it is read as MPO.
    found = "image/jpeg" if image.format == "MPO" else image.get_format_mimetype()
    if found != source["media_type"]:
        raise Rejection(
            f"{path}.data: Image does not match the provided media type {source['media_type']}"
        )
    return image.size


# Every request of a conversation repeats its PDFs, and reading one is slow.
@lru_cache(maxsize=8)
def _count_pages(data: str) -> int:
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(base64.b64decode(data, validate=True)))
    return 0 if reader.is_encrypted else len(reader.pages)
