"""A reply that has a table, as a rich message.

It is written as blocks. In Markdown or HTML, Telegram would find markup in the words, and fetch an image's address.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import Any

from channels.render.blocks import Block, Cell, Run, Table, spans, text_of, with_tables
from channels.render.layout import placed
from channels.telegram.words import Json
from channels.types import Part

MAX_COLUMNS = 20
MAX_BLOCKS = 499
"""One is kept for the mark of a repeat. A table's rows count as blocks."""


def rich_message(blocks: Sequence[Block]) -> Json | None:
    """The blocks as a rich message. None without a table, since older apps show only a placeholder for one."""
    pieces = list(with_tables(blocks))
    widths = [len(piece.head) for piece in pieces if isinstance(piece, Table)]
    if not widths or max(widths) > MAX_COLUMNS:
        return None
    written = ([_table(piece)] if isinstance(piece, Table) else _prose(piece) for piece in pieces)
    return {"blocks": [block for each in written for block in each]}


def share_of_blocks(part: Part) -> float:
    blocks = part.native["blocks"] if part.native else ()
    return sum(1 + len(block.get("cells") or block.get("blocks", ())) for block in blocks) / MAX_BLOCKS


def _table(table: Table) -> Json:
    def cells(row: Sequence[Cell], **more: bool) -> list[Json]:
        # A cell with no text at all would lose its borders.
        return [
            {"text": _text(cell or ()), "align": alignment or "left", "valign": "top", **more}
            for cell, alignment in zip_longest(row, table.alignments)
        ]

    return {"type": "table", "is_bordered": True, "cells": [cells(table.head, is_header=True), *map(cells, table.rows)]}


def _prose(blocks: Sequence[Block]) -> Iterator[Json]:
    for quoted, group in groupby(placed(blocks, "•"), lambda each: each[0].quoted):
        rich: list[Json] = []
        for block, separator, first, rest in group:
            text = _text([Run(first), *(Run(run.text.replace("\n", "\n" + rest), run.styles) for run in block.runs)])
            if block.code:
                language = {"language": block.language} if block.language else {}
                rich.append({"type": "pre", "text": block.header + block.text, **language})
            elif block.heading:
                rich.append({"type": "heading", "text": text, "size": block.heading})
            elif separator == "\n" and rich and rich[-1]["type"] == "paragraph":
                rich[-1]["text"] += [separator, text]  # As lines, a list's items keep the model's own numbers.
            else:
                rich.append({"type": "paragraph", "text": [text]})
        yield from [{"type": "blockquote", "blocks": rich}] if quoted else rich


def _text(runs: Sequence[Run]) -> Any:
    nodes: list[Any] = []
    for style, inner in spans(runs):
        if style:
            kind = {"type": "url", "url": style.url} if style.url else {"type": style.name}
            nodes.append({**kind, "text": _text(inner)})
        elif text := text_of(inner):
            nodes.append(text)
    return nodes[0] if len(nodes) == 1 else nodes or ""
