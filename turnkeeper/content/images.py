"""Turns an image into one that the API takes, however many others the session holds."""

from io import BytesIO

from PIL import ExifTags, Image, ImageOps
from pillow_heif import register_heif_opener

from turnkeeper.errors import ContentError
from turnkeeper.limits import MIB

# The API's limit for a request that holds more than 20 images.
MAX_SIDE = 2000
# The strictest host of the API takes 5 MB as base64.
MAX_BYTES = 2 * MIB
# A 50-megapixel photo passes. A JPEG counts at the reduced size at which it is decoded.
MAX_DECODED_PIXELS = 52_000_000

_SENT_AS_THEY_ARE = ("JPEG", "PNG", "GIF", "WEBP")
_READ = (*_SENT_AS_THEY_ARE, "HEIF", "AVIF", "TIFF", "BMP")
_LOSSLESS = ("PNG", "GIF", "TIFF", "BMP")
_PLAIN_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_TOO_MANY_PIXELS = "has too many pixels: scale it down to 50 megapixels or fewer"

register_heif_opener()


def fit_image(data: bytes) -> tuple[str, bytes]:
    """The media type and bytes of the image, upright and within the limits."""
    try:
        with Image.open(BytesIO(data), formats=_READ) as image:
            small = max(image.size) <= MAX_SIDE and len(data) <= MAX_BYTES
            _decode(image)
            if small and _is_plain(image):
                return f"image/{image.format}".lower(), data
            return _encode(_scaled_upright(image), lossless=image.format in _LOSSLESS)
    except ContentError:
        raise
    except Image.DecompressionBombError:
        raise ContentError(_TOO_MANY_PIXELS) from None
    except Exception:  # Decoders report bad bytes with many kinds of exception.
        raise ContentError("is a damaged or incomplete image") from None


def _decode(image: Image.Image) -> None:
    scale = min(1, MAX_SIDE / max(image.size))
    image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))
    if image.width * image.height > MAX_DECODED_PIXELS:
        raise ContentError(_TOO_MANY_PIXELS)
    image.load()


def _is_plain(image: Image.Image) -> bool:
    upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return upright and image.format in _SENT_AS_THEY_ARE and image.mode in _PLAIN_MODES


def _scaled_upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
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
