import json
import random
import sys
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from pillow_heif import register_heif_opener
from pypdf import PdfReader

from tests.tools.samples import BLUE, RED, halves, pdf, png_claiming, portrait_photo, saved
from turnkeeper import Attachment, ToolOutput
from turnkeeper.content import (
    ContentError,
    check_tool_definition,
    clean_attachment,
    clean_output,
    clean_text,
    cut_middle,
)
from turnkeeper.limits import MIB, Limits
from turnkeeper.v1.session_pb2 import ToolDefinition

register_heif_opener()

LETTER = "Dear Zoë,\r\nThe café’s order came to €42 — “naïve” pricing, señor.\r\n"  # noqa: RUF001
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def clean(data, media_type=""):
    cleaned = clean_attachment(Attachment(media_type=media_type, name="file", data=data))
    assert clean_attachment(cleaned) == cleaned
    return cleaned


def clean_image(data, media_type=""):
    cleaned = clean(data, media_type)
    image = Image.open(BytesIO(cleaned.data))
    assert cleaned.media_type == Image.MIME[image.format]
    assert image.format in ("JPEG", "PNG", "GIF", "WEBP")
    return image


def colour(image, x, y):
    return pytest.approx(image.convert("RGB").getpixel((x, y)), abs=20)


def test_a_12_megapixel_photo_is_turned_upright_and_scaled():
    image = clean_image(portrait_photo(), "image/jpeg")
    assert image.size == (1500, 2000)
    assert (colour(image, 750, 100), colour(image, 750, 1900)) == (RED, BLUE)
    assert not image.getexif()


@pytest.mark.parametrize("image_format", ["JPEG", "MPO", "HEIF", "AVIF", "TIFF", "WEBP", "PNG"])
def test_a_small_photo_of_any_format_is_turned_upright_once(image_format):
    frames = {"save_all": True, "append_images": [halves((8, 8))]} if image_format == "MPO" else {}
    image = clean_image(portrait_photo((128, 64), image_format, **frames))
    assert image.size == (64, 128)
    assert (colour(image, 32, 10), colour(image, 32, 118)) == (RED, BLUE)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "GIF", "WEBP"])
@pytest.mark.parametrize("label", ["", "image/jpg", "application/pdf", "text/plain"])
def test_a_small_image_keeps_its_bytes_and_gets_its_true_type(image_format, label):
    data = saved(halves((40, 30)), image_format)
    cleaned = clean(data, label)
    assert (cleaned.data, cleaned.media_type) == (data, f"image/{image_format.lower()}")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_shown_as_a_viewer_shows_it(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = saved(Image.frombytes("RGB", (3, 2), bytes(range(18))), "PNG", exif=exif)
    assert (
        clean_image(data).tobytes() == ImageOps.exif_transpose(Image.open(BytesIO(data))).tobytes()
    )


def test_damaged_metadata_does_not_cost_the_picture():
    png = saved(halves((8, 8)), "PNG", dpi=(72, 72)).replace(b"pHYs\0", b"pHYs\1")
    assert clean(png).data == saved(halves((8, 8)), "PNG")
    for image_format in ("JPEG", "PNG", "WEBP"):
        data = saved(halves((64, 64)), image_format, exif=b"Exif\0\0nonsense")
        assert colour(clean_image(data), 5, 5) == RED


def test_cmyk_keeps_its_colours():
    image = clean_image(saved(halves((64, 64)).convert("CMYK"), "JPEG"))
    assert (image.mode, colour(image, 5, 5)) == ("RGB", RED)


@pytest.mark.parametrize(("mode", "image_format"), [("I;16", "PNG"), ("I;16B", "TIFF")])
def test_16_bit_grey_is_scaled_and_not_clipped_to_white(mode, image_format):
    image = clean_image(saved(Image.frombytes(mode, (2, 2), b"\x80" * 8), image_format))
    assert colour(image, 0, 0) == (128, 128, 128)


def test_transparency_survives_scaling():
    image = clean_image(saved(Image.new("RGBA", (2400, 12), (0, 0, 0, 0)), "PNG"))
    assert (image.size, image.getpixel((0, 0))[3]) == ((2000, 10), 0)


def test_an_image_too_heavy_for_png_becomes_a_jpeg_on_white():
    noise = Image.frombytes("RGBA", (900, 900), random.Random(1).randbytes(900 * 900 * 4))
    noise.paste((0, 0, 0, 0), (0, 0, 64, 64))
    data = saved(noise, "PNG", compress_level=0)
    assert len(clean(data).data) <= 2 * MIB < len(data)
    assert colour(clean_image(data), 8, 8) == (255, 255, 255)


def test_a_hairline_image_keeps_a_pixel_of_height():
    assert clean_image(saved(halves((9000, 1)), "JPEG")).size == (2000, 1)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "GIF", "WEBP", "HEIF", "BMP"])
def test_a_truncated_image_is_refused(image_format):
    data = saved(Image.frombytes("RGB", (64, 64), random.Random(1).randbytes(12288)), image_format)
    with pytest.raises(ContentError, match="'file' is a damaged or incomplete image"):
        clean(data[: len(data) * 2 // 3])


@pytest.mark.parametrize("side", [8_000, 10_000, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_decompression_bomb_is_refused_by_its_header(side):
    with pytest.raises(ContentError, match="too many pixels"):
        clean(png_claiming(side, side))


def test_a_huge_progressive_jpeg_is_refused_by_its_header():
    data = saved(halves((257, 257)), "JPEG", progressive=True)
    with pytest.raises(ContentError, match="too many pixels"):
        clean(data.replace(b"\x08\1\1\1\1\3", b"\x08\x20\0\x20\0\3", 1))


def test_a_pdf_keeps_its_bytes_whatever_its_label():
    data = pdf(3)
    cleaned = clean(data, "application/octet-stream")
    assert (cleaned.media_type, cleaned.data) == ("application/pdf", data)


def test_a_pdf_that_opens_without_a_password_is_decrypted():
    reader = PdfReader(BytesIO(clean(pdf(2, user_password="", owner_password="owner")).data))
    assert (reader.is_encrypted, len(reader.pages)) == (False, 2)


@pytest.mark.parametrize(
    ("make", "media_type", "words"),
    [
        (lambda: pdf(user_password="secret"), "", "needs a password"),
        (lambda: pdf(601), "", "601 pages"),
        (lambda: pdf(0), "", "0 pages"),
        (lambda: pdf()[:200], "", "damaged or incomplete PDF"),
        (lambda: b"<html>Not found</html>", "application/pdf", "damaged or incomplete PDF"),
        (lambda: b"<html>Not found</html>", "image/png", "is not a JPEG"),
        (lambda: b"", "text/plain", "is empty"),
        (lambda: b"\xef\xbb\xbf \r\n\t", "text/plain", "is blank"),
        (lambda: " \n".encode("utf-16"), "", "is blank"),
        (lambda: b"PK\3\4\0\0" + random.Random(1).randbytes(999), "", "not an image, a PDF or"),
    ],
)
def test_an_unusable_file_is_refused_with_its_name_and_the_reason(make, media_type, words):
    with pytest.raises(ContentError, match=f"'file' .*{words}"):
        clean(make(), media_type)


@pytest.mark.parametrize(
    ("text", "encoding", "media_type"),
    [
        *((LETTER, e, "text/plain") for e in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        (LETTER, "utf-16-le", ""),
        (LETTER, "utf-16", "text/plain; charset=utf-8"),
        (LETTER, "utf-8", "text/plain; charset=punycode"),
        (LETTER, "utf-8", "text/plain; charset=no-such-thing"),
        (LETTER, "mac-roman", 'Text/Plain; Charset="mac_roman"'),
        ("name,city\nMüller,Köln\nFrançois,Orléans\n", "cp1252", "application/vnd.ms-excel"),
        ("Привет, как дела? Это проверка кодировки файла.", "cp1251", "application/octet-stream"),
        ("こんにちは、これは日本語のテキストです。", "shift_jis", ""),
        pytest.param("plain line\n" * 30_000 + "café au lait", "cp1252", "", id="late accent"),
        ('{"a": "+ZeVnLIqe-"}', "ascii", "application/json"),
        ("\x1b[31m\x01failed\x1b[0m", "ascii", ""),
        ("BMW,2019\nAudi,2021\n", "ascii", ""),
        ("<svg/>", "ascii", "image/svg+xml"),
    ],
)
def test_a_text_file_is_read_as_it_was_saved(text, encoding, media_type):
    cleaned = clean(text.encode(encoding), media_type)
    assert (cleaned.media_type, cleaned.data.decode()) == ("text/plain", text)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("a,£5", "cp1252"), ("25 °C, 5 µm", "cp1252"), ("Muñoz,3", "cp1252"), ("Łódź", "cp1250")],
)
def test_a_file_whose_encoding_is_in_doubt_is_refused_until_it_is_named(text, encoding):
    text = "name,n\n" * 200 + text
    with pytest.raises(ContentError, match=r"not UTF-8 at line 201.*charset="):
        clean(text.encode(encoding))
    assert clean(text.encode(encoding), f"text/csv; charset={encoding}").data.decode() == text


@pytest.mark.parametrize("text", [LETTER, "Müller, Köln", "Привет, как дела?", "こんにちは"])
@pytest.mark.parametrize("stray", [b"\xff", b"\xe9", b"\x92"])
def test_one_stray_byte_never_turns_utf_8_into_another_encoding(text, stray):
    with pytest.raises(ContentError, match="not UTF-8"):
        clean(text.encode() + stray + b" end")


def test_utf_8_that_is_cut_inside_a_character_loses_only_that_one():
    assert clean(f"{LETTER}€".encode()[:-1]).data.decode() == f"{LETTER}\ufffd"


def test_without_its_optional_decoder_heic_is_refused_with_the_remedy(monkeypatch):
    data = saved(halves((64, 64)), "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ContentError, match=r"is a HEIC image.*install pillow-heif"):
        clean(data)
    assert clean_image(saved(halves((64, 64)), "AVIF")).size == (64, 64)


def test_lone_surrogates_are_replaced_and_pairs_are_joined():
    assert clean_text("a\ud83d b\udcff \ud83d\ude00 é") == "a\ufffd b\ufffd \U0001f600 é"


@quick
@given(st.integers(0, 200_000), st.integers(0, 2000))
def test_a_cut_keeps_both_ends_and_counts_what_is_missing(length, limit):
    text = "<" + "=" * length + ">"
    cut = cut_middle(text, limit)
    assert len(cut) <= max(limit, 200)
    assert (cut[0], cut[-1]) == ("<", ">")
    assert cut == text or f" {length - cut.count('='):,} characters cut" in cut


@quick
@given(st.lists(st.integers(0, 9000), min_size=1, max_size=5), st.booleans())
def test_text_and_text_files_share_one_cap(lengths, is_error):
    limits = Limits(tool_result_chars=5000)
    files = [Attachment(data="é".encode() * length) for length in lengths[1:]]
    output = ToolOutput(text="x" * lengths[0], attachments=files, is_error=is_error)
    cleaned = clean_output(output, limits)
    assert cleaned.text.strip()
    assert len(cleaned.text) + sum(len(a.data.decode()) for a in cleaned.attachments) <= 5000
    assert clean_output(cleaned, limits) == cleaned


def test_attachments_that_cannot_go_become_notes_beside_the_rest():
    image = Attachment(name="ok.png", data=saved(halves((4, 4)), "PNG"))
    broken = Attachment(name="broken.png", data=image.data[:30])
    output = ToolOutput(text="Found.", attachments=[broken, *[image] * 24])
    cleaned = clean_output(output, Limits(message_bytes=3 * len(image.data)))
    assert [a.name for a in cleaned.attachments] == ["ok.png"] * 3
    for words in ("Found.", "'broken.png' is a damaged", "Left out: 'ok.png'", "5 more"):
        assert words in cleaned.text


def nested(depth):
    return '{"type":"object","properties":{"a":' * depth + "{}" + "}}" * depth


@pytest.mark.parametrize(
    ("name", "schema", "words"),
    [
        *((name, "", "must be 1 to 64") for name in ("", "a.b", "a b", "é", "a\n", "a" * 65)),
        ("t", "{", "is not JSON"),
        ("t", '{"type":"object","default":NaN}', "is not JSON"),
        ("t", '{"type":"object","title":"\\ud800"}', "is not JSON"),
        ("t", "[]", '"type": "object"'),
        ("t", '{"type":"string"}', '"type": "object"'),
        ("t", '{"type":"object","anyOf":[{}]}', "top level"),
        ("t", '{"type":"object","properties":{"a":{"type":"int"}}}', r"\$.properties.a.type"),
        ("t", '{"type":"object","properties":{"a b":{}}}', "property 'a b'"),
        pytest.param("t", nested(200), "nested too deeply", id="deep"),
        pytest.param("t", " " * 100_001, "longer than 100,000", id="long"),
    ],
)
def test_a_tool_that_the_api_would_refuse_is_refused(name, schema, words):
    with pytest.raises(ContentError, match=words):
        check_tool_definition(ToolDefinition(name=name, input_schema_json=schema))


def test_a_javascript_pattern_and_inner_combinators_are_allowed():
    field = {"anyOf": [{"type": "string", "pattern": r"^\p{L}+$"}, {"type": "null"}]}
    schema = json.dumps({"type": "object", "properties": {"who": field}})
    assert check_tool_definition(ToolDefinition(name="a-B_1", input_schema_json=schema)) is None
