"""Replies for Slack: standard Markdown for `markdown_text`, in which nothing pings, and table blocks."""

import html
import re
from collections.abc import Sequence
from typing import Any

from channels.render.blocks import Block, Cell, Run, Table, is_visible, text_of, with_tables
from channels.render.cut import into_parts
from channels.render.layout import plain
from channels.render.markup import ZERO_WIDTH_SPACE, Dialect, backslashed, escaper
from channels.render.read import read
from channels.types import Part

LIMIT = 3900
"""A new message may be longer, but an edit stops at 4,000."""
MAX_ROWS, MAX_COLUMNS = 100, 20
MAX_BLOCKS = 48  # of 50, so that buttons fit
_STYLES = {"bold": "bold", "italic": "italic", "strikethrough": "strike", "code": "code"}

_INLINE = escaper(r"[\\`]|(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])|(?<![ (])~|~(?=~|$)|\]\(")
_LINE = re.compile(
    r"^(?:#(?=#*(?:\s|$))|[-+*](?=\s|$)|[0-9]{1,9}[.)](?=\s|$)"  # heading, list item
    r"|(?=[-=:|\s]*$)[:|\s]*[-=]|\[(?=(?:\\.|[^\]\\])*(?:\]:|$)))"  # rule, underline or table; link definition
    r"|(?<=\s)#(?=#*$)"  # the closing marks of a heading
)
_ENTITY = re.compile(r"&(?=#?\w+;)")
_PING = re.compile(r"<(?=@\w|!(?:channel|here|everyone|group|subteam))", re.IGNORECASE)


class _Slack(Dialect):
    def escape(self, text: str) -> str:
        return _ENTITY.sub("&amp;", backslashed(_INLINE, text)).replace("<", "&lt;")

    def escape_line(self, line: str) -> str:
        return "&gt;" + line[1:] if line.startswith(">") else backslashed(_LINE, line)

    def protect_code(self, code: str) -> str:
        return _PING.sub("<" + ZERO_WIDTH_SPACE, code)


def split(markdown: str) -> list[Part]:
    return into_parts(read(markdown), _write, LIMIT, _share_of_rows)


def _write(blocks: Sequence[Block]) -> Part:
    return Part(_Slack().write(blocks), html.escape(plain(blocks), quote=False), native=_native(blocks))


def _native(blocks: Sequence[Block]) -> dict[str, Any] | None:
    pieces = list(with_tables(blocks))
    widths = [len(piece.head) for piece in pieces if isinstance(piece, Table)]
    if not widths or max(widths) > MAX_COLUMNS or len(pieces) > MAX_BLOCKS:
        return None
    return {
        "blocks": [
            _table(piece) if isinstance(piece, Table) else {"type": "markdown", "text": _Slack().write(piece)}
            for piece in pieces
        ]
    }


def _share_of_rows(part: Part) -> float:
    return max(len(block.get("rows", ())) for block in part.native["blocks"]) / MAX_ROWS if part.native else 0


def _table(table: Table) -> dict[str, Any]:
    rows = [[*row, *[()] * (len(table.head) - len(row))] for row in (table.head, *table.rows)]
    columns = [{"align": alignment or "left", "is_wrapped": True} for alignment in table.alignments]
    return {"type": "table", "rows": [[_cell(cell) for cell in row] for row in rows], "column_settings": columns}


def _cell(cell: Cell) -> dict[str, Any]:
    """A table's cell. Neither kind is read as markup, so nothing in one can ping. Slack refuses an empty one."""
    if not any(run.styles for run in cell):
        return {"type": "raw_text", "text": text_of(cell) if is_visible(text_of(cell)) else " "}
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": list(map(_element, cell))}]}


def _element(run: Run) -> dict[str, Any]:
    url = next((style.url for style in run.styles if style.url), None)
    style = {_STYLES[style.name]: True for style in run.styles if style.name in _STYLES}
    element = {"type": "link", "url": url} if url else {"type": "text"}
    return {**element, "text": run.text, **({"style": style} if style else {})}
