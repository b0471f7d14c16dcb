"""The one place that turns bytes into text."""

import codecs
import re
from contextlib import suppress

SAMPLE_BYTES = 1_000_000
"""An encoding is judged by this much of the start, so a file of any size can be read in pieces."""
_BINARY_SAMPLE_BYTES = 8192
_WITH_MARK = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_TELLING_LINE = re.compile(rb"[\x80-\xff]|charset|coding")

_CHARSETS = re.compile(r"utf-(8|16|32).*|ascii|(iso8859|iso2022|koi8|mac|euc|gb|big5|shift_jis|tis).*|cp\d+")
# On the web these names stand for a larger set, or are ones that Python doesn't know.
_WEB_NAMES = {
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


def encoding_of(data: bytes) -> str | None:
    """The codec for these bytes, or None if they are binary. It decodes a byte order mark to U+FEFF. This blocks."""
    sample, encoding = data[:SAMPLE_BYTES], _marked(data)
    has_nul = b"\0" in sample[:_BINARY_SAMPLE_BYTES]
    if not encoding and not has_nul and _is_utf8(sample):
        return "utf-8"  # chardet would take some of it, such as a coloured log, for binary
    if not encoding:
        import chardet

        lines = sample
        if not has_nul:
            # Many lines of plain ASCII would outweigh the few that show the encoding.
            lines = b"\n".join(filter(_TELLING_LINE.search, sample.splitlines()))
            lines = lines.replace(b"\x1b[", b"")  # chardet takes colour codes for binary
        era = chardet.EncodingEra.MODERN_WEB
        encoding = chardet.detect(lines, encoding_era=era, prefer_superset=True, compat_names=False)["encoding"]
    return encoding if encoding and "\0" not in sample[:_BINARY_SAMPLE_BYTES].decode(encoding, "replace") else None


def decode(data: bytes, *declared: str | None) -> str:
    """Bytes as text: by their byte order mark, else the first known declared charset, else detection. This blocks."""
    encoding = next(filter(None, (_marked(data), *map(_codec_named, declared))), None) or encoding_of(data) or "utf-8"
    return data.decode(encoding, "replace").removeprefix("\ufeff")


def decode_unless_binary(data: bytes) -> str | None:
    encoding = encoding_of(data)
    return encoding and data.decode(encoding, "replace").removeprefix("\ufeff")


def decode_strictly(data: bytes) -> str:
    """Decode a file that Baton obeys, where a guess won't do. Raises UnicodeDecodeError unless it is Unicode."""
    encoding = encoding_of(data) or ""
    return data.decode(encoding if encoding.startswith("utf") else "utf-8").removeprefix("\ufeff")


def _codec_named(charset: str | None) -> str | None:
    """Python's codec for a declared charset. None if it is unknown, or is no charset, such as `zlib`."""
    with suppress(LookupError, ValueError):
        name = codecs.lookup(_WEB_NAMES.get((charset or "").lower(), charset or "")).name
        if _CHARSETS.fullmatch(name):
            return _WEB_NAMES.get(name, name)
    return None


def _marked(data: bytes) -> str | None:
    return next((name for name in _WITH_MARK if data.startswith("\ufeff".encode(name))), None)


def _is_utf8(sample: bytes) -> bool:
    """A few bad bytes among many good characters are only damage, as in a log that was cut."""
    text, length = codecs.utf_8_decode(sample, "ignore", len(sample) < SAMPLE_BYTES)
    return 3 * (length - len(text.encode())) <= len(text) - len(text.encode("ascii", "ignore"))
