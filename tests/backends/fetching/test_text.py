import pytest

from channels.charsets import decode
from gateway.backends.fetching.extract import charset_in, markdown_of

RUSSIAN = "Сегодня в городе прошёл сильный дождь, и многие жители остались дома до самого вечера."
JAPANESE = "今日は朝から雨が降っていたので、多くの人が夕方まで家で過ごしました。"


@pytest.mark.parametrize(
    ("text", "encoding", "label"),
    [
        ("“café” €5", "cp1252", "ISO-8859-1"),
        ("①髙", "cp932", "Shift_JIS"),
        ("镕😀", "gb18030", "gb2312"),
        ("café", "utf-16", "latin1"),
        ("café", "utf-8-sig", "latin1"),
        ('<meta charset="latin1">café', "utf-8", "utf-8"),
        ("<!-- <meta charset=utf-8> --><meta charset=koi8-r>да", "koi8-r", None),
        ('<meta http-equiv="Content-Type" content="text/html; charset=iso-8859-2">łódź', "iso-8859-2", "nonsense"),
        ('<?xml version="1.0" encoding="windows-1251"?>да', "cp1251", None),
        ("<meta charset=utf-16>café", "utf-8", None),
        ("café \\n", "utf-8", "unicode_escape"),
        ("café", "utf-8", "zlib"),
        ("Größe und déjà vu", "cp1252", None),
        (RUSSIAN, "cp1251", None),
        (JAPANESE, "cp932", None),
        (JAPANESE, "utf-8", None),
    ],
)
def test_charsets(text, encoding, label):
    assert decode(text.encode(encoding), label, charset_in(text.encode(encoding))) == text


def test_a_stray_byte_does_not_spoil_utf_8():
    assert decode(RUSSIAN.encode() + b"\xff") == RUSSIAN + "\ufffd"


@pytest.mark.parametrize(
    "html",
    [
        "<p>Back at nine.</p>",
        "Back at nine.",
        "<!doctype html><title>Shop</title><div>Back at nine.</div>",
        '<?xml version="1.0" encoding="latin1"?><html><body><p>Back at nine.</p></body></html>',
        '<html><base href="http://["><body><p>Back at nine.<a href="http://[">x</a></p></body></html>',
    ],
)
def test_short_and_odd_pages_keep_their_text(html):
    assert "Back at nine." in markdown_of(html, "http://site.test/")
