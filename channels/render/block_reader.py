"""markdown-it's block tokens as blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from markdown_it.token import Token

from channels.render.blocks import RULE, Block, Run, is_visible
from channels.render.inline import InlineReader
from channels.render.parser import clean, parse

_LANGUAGE = re.compile(r"[A-Za-z0-9_+#.-]{0,32}")
_TASK_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}


def read_blocks(markdown: str) -> list[Block]:
    if not markdown.strip():
        return []
    markdown = clean(markdown)
    # Markup with nothing in it, such as `#`, is shown as it was written.
    return _Reader(markdown).blocks() or [Block((Run(markdown if is_visible(markdown) else "…"),))]


@dataclass
class _List:
    first: str = ""
    """The number that its first item was given."""
    count: int = 0


class _Reader:
    def __init__(self, markdown: str) -> None:
        self._tokens = iter(parse(markdown))
        self._inline = InlineReader(len(markdown))
        self._blocks: list[Block] = []
        self._definitions: dict[int, str] = {}  # the address of each block that is a link definition
        self._lists: list[_List] = []
        self._quotes = 0
        self._item: Token | None = None  # a list item whose marker is not placed yet
        self._gap = True
        self._html_ends_at: int | None = None

    def blocks(self) -> list[Block]:
        for token in self._tokens:
            self._take(token)
        used = self._inline.addresses
        return [block for index, block in enumerate(self._blocks) if self._definitions.get(index) not in used]

    def _take(self, token: Token) -> None:
        match token.type:
            case "paragraph_open":
                inline = next(self._tokens)
                self._html_ends_at = token.map[1] if token.map and inline.content.startswith("<") else None
                self._add(Block(self._inline.read(inline.children), gap=not token.hidden))
            case "heading_open":
                runs = self._inline.read(next(self._tokens).children)
                one_line = tuple(Run(run.text.replace("\n", " "), run.styles) for run in runs)
                self._add(Block(one_line, heading=int(token.tag[1])))
            case "fence" | "code_block":
                self._code(token)
            case "table_open":
                self._table(takewhile(lambda token: token.type != "table_close", self._tokens))
            case "hr":
                self._add(Block((Run(RULE),)))
            case "definition":
                label, url, title = (token.meta[key] for key in ("label", "url", "title"))
                self._add(Block((Run(f"[{label}]: {url} {title}"),)))
                self._definitions[len(self._blocks) - 1] = url
            case "blockquote_open" | "blockquote_close":
                self._quotes += token.nesting
                self._gap = True
            case "bullet_list_open" | "ordered_list_open":
                self._place_bare_marker()
                self._gap |= not self._lists
                self._lists.append(_List())
            case "bullet_list_close" | "ordered_list_close":
                self._lists.pop()
            case "list_item_open":
                self._item = token
            case "list_item_close":
                self._place_bare_marker()

    def _code(self, token: Token) -> None:
        info = token.info.strip()
        language = next(iter(info.split()), "")
        if not _LANGUAGE.fullmatch(language):
            language = ""
        # No platform shows a file name or a title. Right under HTML, CommonMark counts even the language as text.
        if info != language or (info and token.map and token.map[0] == self._html_ends_at):
            self._add(Block((Run(info),)))
        self._add(Block((Run(token.content),), code=True, language=language))

    def _table(self, tokens: Iterator[Token]) -> None:
        from channels.render.tables import table_blocks  # loads wcwidth's tables

        rows: list[list[tuple[Run, ...]]] = []
        alignments = []
        for token in tokens:
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "th_open":
                alignments.append(str(token.attrs.get("style", "")).removeprefix("text-align:"))
            elif token.type == "inline":
                rows[-1].append(self._inline.read(token.children))
        for block in table_blocks(rows, alignments):
            self._add(block)

    def _add(self, block: Block) -> None:
        if not is_visible(block.text):
            return
        if block.code:  # stands at the margin, since Discord can neither indent nor quote it
            self._place_bare_marker()
            self._blocks.append(block)
        else:
            marker, runs = "", block.runs
            if self._item:
                marker, runs = self._marker(self._item), _with_task_box(runs)
            gap, quoted = block.gap or self._gap, self._quotes > 0
            self._blocks.append(
                replace(block, runs=runs, gap=gap, quoted=quoted, depth=len(self._lists), marker=marker)
            )
        self._item, self._gap = None, block.code

    def _place_bare_marker(self) -> None:
        """Add the marker of a list item that has no text of its own, such as the answer `42.`, as a block."""
        if item := self._item:
            self._item = None
            self._add(Block((Run(self._marker(item) if item.info else item.markup),), gap=False))

    def _marker(self, item: Token) -> str:
        if not item.info:
            return "-"
        current = self._lists[-1]
        current.first = current.first or item.info
        current.count += 1
        counts_itself = item.info == current.first and current.count > 1  # 1. 1. 1.
        return f"{int(item.info) + current.count - 1 if counts_itself else item.info}{item.markup}"


def _with_task_box(runs: tuple[Run, ...]) -> tuple[Run, ...]:
    text, styles = runs[0]
    box = _TASK_BOXES.get(text[:4])
    return (Run(box + text[4:]), *runs[1:]) if box and not styles else runs
