"""Bytes to text, in the order that browsers use: byte order mark, header, the document's own word, a guess."""

import codecs
import re
from contextlib import suppress

_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_DECLARED = re.compile(rb"""(?i)<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?\s*([\w:.-]+)""")
_WEB_CODECS = re.compile(r"utf-8|utf-16.*|ascii|(iso8859|iso2022|koi8|mac|euc|gb|big5|shift_jis|tis).*|cp\d+")
# On the web these names stand for a larger set, or are ones that Python doesn't know.
_MEANT = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "tis-620": "cp874",
    "windows-874": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "big5hkscs",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
    "x-sjis": "cp932",
    "windows-31j": "cp932",
    "iso-8859-8-i": "iso8859-8",
}
_GUESSES = ["cp1252", "cp1251", "cp1253", "cp1255", "cp1256", "koi8_r", "cp932", "euc_jp", "gb18030", "big5", "cp949"]


def decoded(content: bytes, label: str | None, *, markup: bool) -> str:
    codec = next((codec for mark, codec in _MARKS.items() if content.startswith(mark)), None) or _codec(label)
    if not codec and markup and (declared := _DECLARED.search(re.sub(rb"(?s)<!--.*?-->", b"", content[:8192]))):
        # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
        codec = _codec(re.sub(r"(?i)utf-?16.*", "utf-8", declared[1].decode()))
    return content.decode(codec or _guess(content), errors="replace")


def _codec(label: str | None) -> str | None:
    with suppress(LookupError, ValueError):
        name = codecs.lookup(_MEANT.get((label or "").lower(), label or "")).name
        if _WEB_CODECS.fullmatch(name):
            return _MEANT.get(name, name)
    return None


def _guess(content: bytes) -> str:
    text = content.decode(errors="replace")
    if text.count("\ufffd") * 4 <= len(text) - len(text.encode("ascii", errors="ignore")):
        return "utf-8"
    # Western text has its accents singly among ASCII letters, and detectors often get it wrong.
    if not re.search(rb"[\x80-\xff]{4}", content):
        return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(content, cp_isolation=_GUESSES, preemptive_behaviour=False).best()
    return best.encoding if best else "cp1252"
