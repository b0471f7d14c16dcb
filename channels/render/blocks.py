"""A reply as a flat list of blocks, which can be cut anywhere and written for any platform."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

RULE = "─" * 12
"""The text of a horizontal rule."""
# Whitespace, controls, and the zero-width and filler characters that platforms strip before asking "is it empty?".
_VISIBLE = re.compile(
    r"[^\s\x00-\x1f\x7f-\x9f\xad\u115f\u1160\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    r"\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufffc\U000e0000-\U000e01ef]"
)


class Style(NamedTuple):
    name: Literal["bold", "italic", "strikethrough", "code", "link"]
    url: str = ""


BOLD = Style("bold")
CODE = Style("code")


class Run(NamedTuple):
    """A stretch of text with one set of styles."""

    text: str
    styles: tuple[Style, ...] = ()
    """Outermost first, each name at most once. Code is always last."""


Cell = tuple[Run, ...]


@dataclass(frozen=True)
class Table:
    """Rows of a table, for the platforms that have tables of their own. A row may have fewer cells than `head`."""

    head: Sequence[Cell]
    alignments: Sequence[str]
    rows: Sequence[Sequence[Cell]] = ()


@dataclass(frozen=True)
class Block:
    runs: tuple[Run, ...]
    gap: bool = True
    """A blank line comes before it."""
    quoted: bool = False
    depth: int = 0
    """How many lists it is in."""
    marker: str = ""
    """`-` or `3.` if it starts a list item."""
    heading: int = 0
    code: bool = False
    language: str = ""
    header: str = ""
    """A table's first lines, which go before every piece of it."""
    table: Table | None = None
    """The rows that it shows: one for each line if it is code, and otherwise one at most."""

    @cached_property
    def text(self) -> str:
        return text_of(self.runs)

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((len(run.text) for run in self.runs[:-1]), initial=0))

    def piece(self, start: int, end: int) -> "Block | None":
        """The block cut to `text[start:end]` and trimmed, or None if nothing would show."""
        text = self.text[start:end]
        if not is_visible(text):
            return None
        table = self._rows_between(start, end)
        end = start + len(text.rstrip())
        blank = len(text) - len(text.lstrip())
        marker = "" if start else self.marker
        start += text.rfind("\n", 0, blank) + 1 if self.code else blank
        first, last = bisect_right(self._starts, start) - 1, bisect_right(self._starts, end - 1)
        runs = tuple(
            Run(run.text[max(start - at, 0) : end - at], run.styles)
            for run, at in zip(self.runs[first:last], self._starts[first:last], strict=True)
        )
        return replace(self, runs=runs, marker=marker, table=table)

    def _rows_between(self, start: int, end: int) -> Table | None:
        """The rows in `text[start:end]`, or None if one of them is cut in two."""
        if self.table is None or (start == 0 and end >= len(self.text)):
            return self.table
        text, end = f"\n{self.text}\n", min(end, len(self.text))
        if not self.code or text[start] != "\n" or "\n" not in text[end : end + 2]:
            return None
        first, after_last = text.count("\n", 1, start + 1), text.count("\n", 0, end)
        return replace(self.table, rows=self.table.rows[first:after_last])


def with_tables(blocks: Sequence[Block]) -> Iterator[Table | list[Block]]:
    """A message as its tables, each put together again, and the stretches of other blocks around them."""
    for _, group in groupby(blocks, lambda block: block.table and id(block.table.head)):
        stretch = list(group)
        rows = [row for block in stretch if block.table for row in block.table.rows]
        yield replace(stretch[0].table, rows=rows) if stretch[0].table and rows else stretch


def is_visible(text: str) -> bool:
    return _VISIBLE.search(text) is not None


def text_of(runs: Iterable[Run]) -> str:
    return "".join(run.text for run in runs)


def emboldened(runs: Iterable[Run]) -> tuple[Run, ...]:
    return tuple(Run(run.text, (BOLD, *(style for style in run.styles if style != BOLD))) for run in runs)


def spans(runs: Sequence[Run]) -> Iterator[tuple[Style | None, list[Run]]]:
    """Group neighbours by their outermost style, and take that style off them."""
    for styles, group in groupby(runs, lambda run: run.styles[:1]):
        yield (styles[0] if styles else None), [Run(run.text, run.styles[1:]) for run in group]


def units(text: str) -> int:
    """The length in UTF-16 units, which is never less than a platform's own count."""
    return len(text.encode("utf-16-le")) // 2
