"""Turns an image into one that the API takes, however many others the session holds."""

import re
import threading
import zlib
from io import BytesIO

from PIL import ExifTags, Image

from turnkeeper.errors import ContentError
from turnkeeper.limits import MIB

# The API's limit for a request that holds more than 20 images.
MAX_SIDE = 2000
# The strictest host of the API takes 5 MB as base64.
MAX_BYTES = 2 * MIB
# A 50-megapixel photo passes. A baseline JPEG counts at the size at which it is decoded.
MAX_DECODED_PIXELS = 52_000_000

_SENT_AS_THEY_ARE = ("JPEG", "PNG", "GIF", "WEBP")
_READ = (*_SENT_AS_THEY_ARE, "AVIF", "TIFF", "BMP")
_LOSSLESS = ("PNG", "GIF", "TIFF", "BMP")
_PLAIN_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_TOO_MANY_PIXELS = "has too many pixels: scale it down to 50 megapixels or fewer"
_PNG = b"\x89PNG\r\n\x1a\n"
_HEIC = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|mif1|msf1)", re.DOTALL)
# What rights an image, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# One large image takes hundreds of megabytes while it is decoded.
_decoders = threading.Semaphore(2)


def fit_image(data: bytes) -> tuple[str, bytes]:
    """The media type and bytes of the image, upright and within the limits."""
    if data.startswith(_PNG):
        data = _without_damaged_metadata(data)
    formats = (*_READ, _heic_plugin()) if _HEIC.match(data) else _READ
    try:
        with _decoders, Image.open(BytesIO(data), formats=formats) as image:
            small = max(image.size) <= MAX_SIDE and len(data) <= MAX_BYTES
            _decode(image)
            turn = _turn_needed(image)
            plain = image.format in _SENT_AS_THEY_ARE and image.mode in _PLAIN_MODES
            if small and plain and turn is None:
                return f"image/{image.format}".lower(), data
            scaled = _scaled(image)
            upright = scaled if turn is None else scaled.transpose(turn)
            return _encode(upright, lossless=image.format in _LOSSLESS)
    except ContentError:
        raise
    except Image.DecompressionBombError:
        raise ContentError(_TOO_MANY_PIXELS) from None
    except Exception:  # Decoders report bad bytes with many kinds of exception.
        raise ContentError("is a damaged or incomplete image") from None


def _heic_plugin() -> str:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise ContentError(
            "is a HEIC image: save it as a JPEG, or install pillow-heif where Turnkeeper runs"
        ) from None
    register_heif_opener()
    return "HEIF"


def _without_damaged_metadata(png: bytes) -> bytes:
    """Viewers skip an optional chunk whose checksum is wrong. Pillow would refuse the file."""
    kept, at = bytearray(_PNG), len(_PNG)
    while png[at + 4 : at + 8].isalpha():
        end = at + 12 + int.from_bytes(png[at : at + 4])
        chunk = png[at:end]
        if chunk[4:5].isupper() or zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]:
            kept += chunk
        at = end
    return bytes(kept) + png[at:]


def _decode(image: Image.Image) -> None:
    scale = min(1, MAX_SIDE / max(image.size))
    # A progressive JPEG takes the memory of its full size, whatever size is asked for.
    if not image.info.get("progressive") or image.width * image.height <= MAX_DECODED_PIXELS:
        image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))
    if image.width * image.height > MAX_DECODED_PIXELS:
        raise ContentError(_TOO_MANY_PIXELS)
    image.load()


def _turn_needed(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Editors often leave broken EXIF on a good picture.
        return None


def _scaled(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        # A plain conversion would clip to white instead of scaling.
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    image.info.clear()
    return image


def _encode(image: Image.Image, lossless: bool) -> tuple[str, bytes]:
    # Screenshots and diagrams keep their sharp edges if they can.
    if lossless or image.mode == "RGBA":
        data = _save(image, "PNG", compress_level=2)
        if len(data) <= MAX_BYTES:
            return "image/png", data
    if image.mode == "RGBA":
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image).convert("RGB")
    for quality in (85, 60, 30):
        data = _save(image, "JPEG", quality=quality)
        if len(data) <= MAX_BYTES:
            break
    return "image/jpeg", data


def _save(image: Image.Image, image_format: str, **options: int) -> bytes:
    buffer = BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
