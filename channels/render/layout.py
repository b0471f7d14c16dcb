"""Blocks as lines, with their list markers and indentation, and as text without formatting."""

from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from channels.render.blocks import Block, Run, spans, text_of


def placed(blocks: Sequence[Block], bullet: str) -> Iterator[tuple[Block, str, str, str]]:
    """Each block with what separates it from the last, and what goes before its first and its other lines.

    Only list items of this same message indent, since Markdown reads any other indentation as code.
    """
    indents: list[str] = []
    previous = None
    for block in blocks:
        if previous and previous.quoted != block.quoted:
            indents.clear()
        del indents[block.depth - bool(block.marker) :]
        first = "".join(indents)
        if block.marker:
            marker = f"{bullet if block.marker == '-' else block.marker} "
            first += marker
            indents += [""] * (block.depth - 1 - len(indents)) + [" " * len(marker)]
        yield block, "" if previous is None else "\n\n" if block.gap else "\n", first, "".join(indents)
        previous = block


def lines(runs: Sequence[Run]) -> list[list[Run]]:
    result: list[list[Run]] = [[]]
    for run in runs:
        for number, text in enumerate(run.text.split("\n")):
            if number:
                result.append([])
            if text:
                result[-1].append(Run(text, run.styles))
    return result


def plain(blocks: Sequence[Block]) -> str:
    written = []
    for block, separator, first, rest in placed(blocks, "•"):
        quote = "> " if block.quoted else ""
        text = block.header + _with_addresses(block.runs)
        written.append(separator + quote + first + text.replace("\n", "\n" + quote + rest))
    return "".join(written)


def is_own_label(url: str, label: str) -> bool:
    return unquote(url) == unquote(label)


def _with_addresses(runs: Sequence[Run]) -> str:
    written = []
    for style, inner in spans(runs):
        written.append(_with_addresses(inner) if style else text_of(inner))
        if style and style.url and not is_own_label(style.url, written[-1]):
            written.append(f" ({style.url})")
    return "".join(written)
