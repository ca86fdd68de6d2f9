"""Images and PDFs made on the spot."""

import struct
import zlib
from io import BytesIO

from PIL import ExifTags, Image
from pypdf import PdfWriter

RED, BLUE = (255, 0, 0), (0, 0, 255)


def saved(image, image_format, **options):
    buffer = BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def halves(size):
    """Red on the left and blue on the right."""
    image = Image.new("RGB", size, BLUE)
    image.paste(RED, (0, 0, size[0] // 2, size[1]))
    return image


def portrait_photo(size=(4032, 3024), image_format="JPEG", **options):
    """Stored on its side, as a phone does. Upright, red is at the top."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(halves(size), image_format, exif=exif.tobytes(), **options)


def png_claiming(width, height):
    data = bytearray(saved(Image.new("1", (1, 1)), "PNG"))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def pdf(pages=1, **encryption):
    writer, buffer = PdfWriter(), BytesIO()
    for _ in range(pages):
        writer.add_blank_page(200, 200)
    if encryption:
        writer.encrypt(algorithm="AES-128", **encryption)
    writer.write(buffer)
    return buffer.getvalue()
