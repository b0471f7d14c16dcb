"""Rewrites the parts of an Office file that the library would misread. It runs in the limited process."""

import html
import io
import re
import zipfile
from collections.abc import Callable
from functools import partial
from xml.etree import ElementTree

_WORD_CELL_PARTS = re.compile(rb'<w:tc[ >]|</w:tc>|<w:gridSpan w:val="(\d\d?)"\s*/>')
_LATE_WORD_ROW = re.compile(rb'<w:gridBefore w:val="(\d\d?)"\s*/>(.{,2000}?</w:trPr>)', re.DOTALL)
_EMPTY_WORD_CELL = b"<w:tc><w:p/></w:tc>"
_CELL = re.compile(rb"<c( [^<>]*(?<!/))>(?:<f[^<>]*/>|<f[^<>]*>([^<]*)</f>)?(?:<v\s*/>|<v>([^<]*)</v>)?</c>")
_BUILT_IN_TIMES = {"18": "h:mm", "19": "h:mm:ss", "20": "h:mm", "21": "h:mm:ss", "45": "mm:ss", "46": "[h]:mm:ss"}
_DECORATION = re.compile(r'"[^"]*"|\\.|\[(?![hms]+\])[^\]]*\]|am/pm|;.*')
_TIME = re.compile(r"(?:\[?h+\]?[:.]m+(?:[:.]s+)?|\[?m+\]?:s+)")
_FORMAT_CODE = re.compile(r'(?<=formatCode=")[^"]*')
_FIRST_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])*')
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]<>=]*\]')
_PLAIN_FORMAT = re.compile(r"[^\w#?,.<>=+]*[#,]*0+(?:\.0+)?(?:e[+-]0+)?[^\w#?,./]*|.*[dmyhs].*", re.IGNORECASE)
"""A date, or one run of digits with a fixed number of decimals."""


def repaired(content: bytes, archive: zipfile.ZipFile) -> bytes:
    """Return the file with merged Word cells in their columns, and with Excel's times and bare formulas as text."""
    names = archive.namelist()
    repairs: dict[str, Callable[[bytes], bytes]]
    if "word/document.xml" in names:
        repairs = {"word/document.xml": _unmerged}
    elif "xl/workbook.xml" in names:
        formats = _number_formats(archive.read("xl/styles.xml")) if "xl/styles.xml" in names else {}
        repairs = {"xl/worksheets/": partial(_CELL.sub, partial(_cell, formats)), "xl/styles.xml": _with_plain_formats}
    else:
        return content
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as copy:
        for name in names:
            repair = next((repair for start, repair in repairs.items() if name.startswith(start)), bytes)
            copy.writestr(name, repair(archive.read(name)))
    return saved.getvalue()


def _unmerged(xml: bytes) -> bytes:
    """Fill the columns that a cell spans or a row skips, or the rest of the row would move under the wrong headings."""
    spans: list[int] = []  # a stack, since tables nest

    def rewritten(part: re.Match[bytes]) -> bytes:
        if part[0].startswith(b"<w:tc"):
            spans.append(0)
        elif spans and part[1]:
            spans[-1] = spans[-1] or int(part[1])  # a second one is from before a tracked change
            return b""
        elif spans:
            return part[0] + _EMPTY_WORD_CELL * (spans.pop() - 1)
        return part[0]

    return _LATE_WORD_ROW.sub(lambda row: row[2] + _EMPTY_WORD_CELL * int(row[1]), _WORD_CELL_PARTS.sub(rewritten, xml))


def _with_plain_formats(styles: bytes) -> bytes:
    """Keep only the formats that the library gets right. With others it drops signs, decimals or the whole number."""

    def plain(code: re.Match[str]) -> str:
        first = _FIRST_SECTION.findall(html.unescape(code[0]))[0]
        return html.escape(first) if _PLAIN_FORMAT.fullmatch(_LITERAL.sub(" ", first)) else "General"

    return _FORMAT_CODE.sub(plain, styles.decode()).encode()


def _number_formats(styles: bytes) -> dict[int, str]:
    """The format of each style that shows a time without a date, or a number with leading zeros."""
    root = ElementTree.fromstring(styles)
    own = {each.get("numFmtId"): each.get("formatCode", "") for each in root.iterfind("{*}numFmts/{*}numFmt")}
    ids = (style.get("numFmtId", "") for style in root.iterfind("{*}cellXfs/{*}xf"))
    codes = (_DECORATION.sub("", (own.get(id) or _BUILT_IN_TIMES.get(id, "")).lower()).strip() for id in ids)
    return {number: code for number, code in enumerate(codes) if _TIME.fullmatch(code) or re.fullmatch("00+", code)}


def _cell(formats: dict[int, str], cell: re.Match[bytes]) -> bytes:
    attributes, formula, value = cell.groups()
    found = dict(re.findall(rb'(\w+)="([^"]*)"', attributes))
    kind, code = found.get(b"t", b"n"), formats.get(int(found.get(b"s", 0)))
    if formula and not value and kind != b"str":  # a program wrote it, and nothing has worked it out yet
        text = b"=" + formula
    elif code and value and kind == b"n":
        text = _displayed(float(value), code).encode()
    else:
        return cell[0]
    return b'<c%s t="inlineStr"><is><t>%s</t></is></c>' % (re.sub(rb' [st]="[^"]*"', b"", attributes), text)


def _displayed(value: float, code: str) -> str:
    if code.startswith("0"):
        return f"{value:0{len(code)}.0f}"
    minutes, seconds = divmod(round(abs(value) * 86400), 60)
    hours = minutes // 60 if "[" in code else minutes // 60 % 24  # brackets make it a duration
    start = f"{hours:02}:{minutes % 60:02}" if "h" in code else f"{minutes if '[' in code else minutes % 60:02}"
    return "-" * (value < 0) + start + (f":{seconds:02}" if "s" in code else "")
