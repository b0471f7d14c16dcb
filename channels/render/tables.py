"""A table as aligned monospace, or as one record per row when that would be too wide."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from wcwidth import wcswidth

from channels.render.blocks import CODE, Block, Cell, Run, Table, emboldened, is_visible, text_of

MAX_WIDTH = 64
MAX_LABEL = 60
_GUTTER = "  "
_LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)


def table_blocks(rows: Sequence[Sequence[Cell]], alignments: Sequence[str]) -> list[Block]:
    """Lay out a table. The first row is the header, and the others may have fewer cells."""
    rows = [[_with_line_breaks(cell) for cell in row] for row in rows]
    grid = _grid(rows, alignments)
    table = Table(rows[0], alignments, rows[1:])
    return [replace(grid, table=table)] if grid else list(_records(table))


def _with_line_breaks(cell: Cell) -> Cell:
    return tuple(run if CODE in run.styles else Run(_LINE_BREAK.sub("\n", run.text), run.styles) for run in cell)


def _grid(rows: Sequence[Sequence[Cell]], alignments: Sequence[str]) -> Block | None:
    columns = len(alignments)
    gutters = len(_GUTTER) * (columns - 1)
    if gutters > MAX_WIDTH:
        return None
    styles = {style.name for row in rows for cell in row for run in cell for style in run.styles}
    if styles & {"link", "strikethrough"}:
        return None  # a code block can show neither, and both carry meaning
    texts = [[text_of(cell).replace("\t", " ") for cell in row] + [""] * (columns - len(row)) for row in rows]
    # Zero-width characters make a row long without making it wide.
    if any(sum(map(len, row)) > 3 * MAX_WIDTH for row in texts):
        return None
    sizes = [[wcswidth(text) for text in row] for row in texts]
    widths = [max(column) for column in zip(*sizes, strict=True)]
    unmeasurable = any(size < 0 for row in sizes for size in row)  # line breaks and other controls
    if unmeasurable or sum(widths) + gutters > MAX_WIDTH:
        return None
    head, *body = (
        _GUTTER.join(
            _padded(text, width - size, alignment)
            for text, size, width, alignment in zip(row, row_sizes, widths, alignments, strict=True)
        ).rstrip()
        for row, row_sizes in zip(texts, sizes, strict=True)
    )
    header = f"{head}\n{_GUTTER.join('─' * width for width in widths)}\n" if is_visible(head) else ""
    if not any(map(is_visible, body)):
        return Block((Run(header),), code=True)
    return Block((Run("\n".join(body)),), code=True, header=header)


def _padded(text: str, spare: int, alignment: str) -> str:
    before = {"right": spare, "center": spare // 2}.get(alignment, 0)
    return " " * before + text + " " * (spare - before)


def _records(table: Table) -> Iterator[Block]:
    header, rows = table.head, table.rows
    labels = [_label(cell) for cell in header]
    filled = {column for row in rows for column, cell in enumerate(row) if cell}
    for column, (cell, label) in enumerate(zip(header, labels, strict=True)):
        if label != emboldened(cell) or column not in filled:
            yield Block(emboldened(cell), table=replace(table, rows=()))  # no record shows this heading in full
    for row in rows:
        runs: list[Run] = []
        for label, cell in zip(labels, row, strict=False):
            if cell:
                runs += [*label, Run(": "), *cell, Run("\n")] if label else [*cell, Run("\n")]
        yield Block(tuple(runs), table=replace(table, rows=[row]))


def _label(cell: Cell) -> Cell:
    text = text_of(cell)
    if len(text) > MAX_LABEL:
        return emboldened([Run(text[: MAX_LABEL - 1] + "…")])
    return emboldened(Run(run.text, tuple(style for style in run.styles if not style.url)) for run in cell)
