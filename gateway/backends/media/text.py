"""Bytes as text, whatever their encoding. This blocks."""

import re
from itertools import islice

_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_LEGACY = ["cp1252", "cp1250", "cp1251", "koi8_r", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"]
_LEGACY += ["cp932", "euc_jp", "gb18030", "big5", "cp949"]
_SAMPLE = 64_000
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_KANA = re.compile("[ぁ-ヶ]{2}")
_CENTRAL_EUROPEAN = re.compile(rb"[a-z][\xb3\xb9\xbe\xbf][a-z]")  # Read as Western, ³ ¹ ¾ or ¿ in a word.


def decoded(content: bytes) -> str | None:
    """None if it is not text."""
    encoding = _encoding(content)
    text = content.decode(encoding, "replace").removeprefix("\ufeff") if encoding else "\0"
    sample = text[:_SAMPLE]
    if "\0" in sample or len(_CONTROL.findall(sample)) * 100 > len(sample):
        return None
    return text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(content: bytes) -> str | None:
    if marked := next((name for name in _MARKED if content.startswith("\ufeff".encode(name))), None):
        return marked
    sample = content[:_SAMPLE]
    if b"\0" in sample:  # UTF-16 without a mark has one beside each ASCII character, and always on the same side.
        even, odd = sample[0::2].count(0), sample[1::2].count(0)
        one_sided = max(even, odd) * 8 > len(sample) and min(even, odd) * 20 < max(even, odd)
        return ("utf-16-be" if even > odd else "utf-16-le") if one_sided else None
    text = content.decode(errors="replace")
    faults = text.count("\ufffd")
    # A few faults among much good UTF-8 are damage, such as a log cut in the middle of a character.
    if faults * 4 <= len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"
    return _legacy(content)


def _ascii(content: bytes) -> int:
    return len(content.decode("ascii", "ignore"))


def _legacy(content: bytes) -> str | None:
    from charset_normalizer import from_bytes

    lines = (line for line in content.splitlines() if not line.isascii())
    sample = b"\n".join(islice(lines, 500))
    # A few lines are too little for its statistics, and these two signs are sure.
    for japanese in ("cp932", "euc_jp"):
        text = sample.decode(japanese, "replace")
        if "\ufffd" not in text and len(_KANA.findall(text)) * 40 > len(sample) - _ascii(sample):
            return japanese
    if _CENTRAL_EUROPEAN.search(sample) and _ascii(sample) * 10 > len(sample) * 7:
        return "cp1250"
    guesses = from_bytes(sample, cp_isolation=_LEGACY)
    if (best := guesses.best()) is None:
        return "cp1252" if _ascii(sample) * 10 > len(sample) * 7 else None
    # A few accents fit many code pages equally, and the Western one is by far the most common.
    western = next((guess for guess in guesses if "cp1252" in guess.could_be_from_charset), None)
    as_good = western is not None and western.chaos <= best.chaos and western.coherence >= best.coherence - 0.1
    return "cp1252" if as_good else best.encoding
