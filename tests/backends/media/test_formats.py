import base64
import io
import random

import pytest
from PIL import Image

from channels.charsets import decode_unless_binary
from gateway.backends.media import webp
from gateway.backends.media.images import fitted
from gateway.backends.media.names import safe_name
from tests.backends.media.samples import picture

BLUE = Image.new("RGB", (40, 30), "blue")
WESTERN = "Name;Straße;Preis\nJürgen Müller;Höhenweg 3;12 €\nRenée;Rue de l’Église;8 €\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((WESTERN, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        ("café", "cp1252"),
        ("El niño comió mañana. ¿Dónde está la estación?", "cp1252"),
        ("Não há informações sobre a reunião de amanhã.", "cp1252"),
        ("Proszę przesłać fakturę do końca miesiąca. Dziękuję za współpracę i życzę miłego dnia.", "cp1250"),
        ("Привет! Отчёт за прошлый месяц уже готов, и его можно отправить заказчику.", "cp1251"),
        ("来週の会議の資料を送ります。確認をお願いします。", "cp932"),
        ("这是上个月的销售报告，请在会议之前看一下。我们明天讨论。", "gb18030"),
    ],
)
def test_text_in_a_usual_encoding_is_read(text, encoding):
    assert decode_unless_binary(text.encode(encoding)) == text


def test_a_cut_character_does_not_change_the_encoding():
    assert decode_unless_binary(WESTERN.encode()[:-2]) == WESTERN[:-2] + "\ufffd"


def test_binary_files_are_not_text():
    noise = random.Random(1).randbytes(3000)
    files = [noise, noise.replace(b"\0", b""), bytes(100), b"\xff\xfe" + noise[:99] + bytes(9), picture(format="BMP")]
    assert [decode_unless_binary(file) for file in files] == [None] * 5


@pytest.mark.parametrize(
    ("given", "safe"),
    [
        ("Q3 report (final).PDF", "Q3_report_final.pdf"),
        ("..\\..\\-rf $(x)`.tar.gz", "rf_x.tar.gz"),
        (".env", "env"),
        ("रिपोर्ट\u202e.txt", "रिपोर्ट.txt"),
        ("\ud800", "file"),
    ],
)
def test_a_name_is_made_safe(given, safe):
    assert safe_name(given) == safe


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"save_all": True, "append_images": [BLUE]}])
def test_a_webp_is_scaled_while_it_is_decoded(options):
    content = picture(format="WEBP", mode="RGBA", color=(255, 0, 0, 128), **options)
    small = webp.decoded(content, (40, 30), lambda size: (size[0] // 2, size[1] // 2))
    assert small.size == (20, 15) and small.getpixel((19, 14)) == pytest.approx((255, 0, 0, 128), abs=4)


def shown(content):
    image = fitted(content)
    opened = Image.open(io.BytesIO(base64.b64decode(image.data)))
    assert opened.get_format_mimetype() == image.media_type
    return opened


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_photo_is_scaled_down_and_turned_upright_and_loses_its_metadata(format):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "A camera"
    photo = shown(picture((1960, 980), format, exif=exif))
    assert (photo.size, dict(photo.getexif())) == ((784, 1568), {})


@pytest.mark.parametrize(
    ("options", "colour"),
    [
        ({"mode": "RGBA", "color": (0, 0, 0, 0)}, (255, 255, 255)),
        ({"mode": "I;16", "color": 0x8000}, (128, 128, 128)),
        ({"mode": "CMYK", "color": (0, 255, 255, 0), "format": "TIFF"}, (255, 0, 0)),
        ({"format": "GIF", "save_all": True, "append_images": [BLUE]}, (255, 0, 0)),
        ({"format": "WEBP", "lossless": True, "save_all": True, "append_images": [BLUE]}, (255, 0, 0)),
    ],
    ids=["clear", "16 bits", "CMYK", "first frame", "WebP's first frame"],
)
def test_a_small_picture_keeps_its_size_and_look(options, colour):
    small = shown(picture(**options))
    assert (small.size, small.getpixel((0, 0))) == ((40, 30), colour)


def test_a_noisy_png_becomes_a_jpeg():
    Image.frombytes("RGB", (600, 600), random.Random(1).randbytes(600 * 600 * 3)).save(saved := io.BytesIO(), "PNG")
    assert shown(saved.getvalue()).format == "JPEG"


@pytest.mark.parametrize("side", [8000, 14000])
def test_a_small_file_with_a_huge_picture_is_refused(side):
    with pytest.raises(ValueError, match="more than 50 million pixels"):
        fitted(picture((side, side), mode="1", color=0))
