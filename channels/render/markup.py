"""Blocks written back as Markdown, for the platforms that read it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from channels.render.blocks import Block, Run, emboldened, spans, text_of
from channels.render.layout import lines, placed
from channels.render.links import BARE_URL

ZERO_WIDTH_SPACE = "\u200b"
_DELIMITERS = {"bold": "**", "italic": "*", "strikethrough": "~~"}
_WIDE_PUNCTUATION = "：，。、；！？（）「」『』【】《》“”‘’"
_BACKTICKS = re.compile(r"`+")


class Dialect(ABC):
    minds_neighbours = True
    """As in CommonMark, a delimiter with punctuation inside it and a letter outside is not markup."""

    @abstractmethod
    def escape(self, text: str) -> str:
        """Keep text from being read as inline markup."""

    @abstractmethod
    def escape_line(self, line: str) -> str:
        """Keep a written line from being read as a heading, a list item or a quote."""

    @abstractmethod
    def protect_code(self, code: str) -> str:
        """Neutralise what the platform would act on even inside code, where nothing can be escaped."""

    def link(self, label: str, url: str, text: str) -> str:
        """Write a link. `label` is its `text` with markup."""
        return f"[{label}]({url})"

    def write(self, blocks: Sequence[Block]) -> str:
        written = []
        in_quote = False
        for block, separator, first, rest in placed(_with_fixed_numbers(blocks), "-"):
            written.append(separator.replace("\n\n", "\n> \n") if in_quote and block.quoted else separator)
            in_quote = block.quoted
            if block.code:
                code = self.protect_code(block.header + block.text)
                fence = _backticks_around(code, 3)
                written.append(f"{fence}{block.language}\n{code}\n{fence}")
                continue
            quote = "> " if block.quoted else ""
            heading = "#" * block.heading + " " if 1 <= block.heading <= 3 else ""
            runs = emboldened(block.runs) if block.heading > 3 else block.runs
            texts = (self.escape_line(self._inline(line).strip()) for line in lines(runs))
            written.append(quote + first + heading + f"\n{quote}{rest}".join(texts))
        return "".join(written)

    def _inline(self, runs: Sequence[Run], *, in_link: bool = False) -> str:
        written: list[str] = []
        groups = list(spans(runs))
        for index, (style, inner) in enumerate(groups, 1):
            text = text_of(inner)
            if style is None:
                escaped = self.escape(text)
                written.append(re.sub(r"(\\.)|([\[\]])", _escape_bracket, escaped) if in_link else escaped)
            elif style.name == "code":
                written.append(self.code_span(text))
            elif style.name == "link":
                if written and written[-1].endswith("!"):  # or it would be an image
                    written[-1] = written[-1][:-1] + "\\!"
                written.append(self.link(self._inline(inner, in_link=True), style.url, text))
            else:
                before = written[-1][-1:] if written else ""
                after = text_of(groups[index][1])[:1] if index < len(groups) else ""
                written.append(self._emphasis(self._inline(inner, in_link=in_link), style.name, before, after))
        return "".join(written)

    def _emphasis(self, text: str, style: str, before: str, after: str) -> str:
        """Wrap text in a delimiter, between `before` and `after`. What would stop it being markup stays outside."""
        if not self.minds_neighbours:
            before = after = ""
        start = len(text) - len(text.lstrip(_WIDE_PUNCTUATION if before.isalnum() else None).lstrip())
        end = len(text.rstrip(_WIDE_PUNCTUATION if after.isalnum() else None).rstrip())
        if start >= end:
            return text
        core, delimiter = text[start:end], _DELIMITERS[style]
        if (text[:start][-1:] or before).isalnum() and not core[0].isalnum():
            core = ZERO_WIDTH_SPACE + core
        if (text[end:][:1] or after).isalnum() and not core[-1].isalnum():
            core += ZERO_WIDTH_SPACE
        return text[:start] + delimiter + core + delimiter + text[end:]

    def code_span(self, code: str) -> str:
        code = self.protect_code(code)
        ticks = _backticks_around(code, 1)
        space = " " if len(ticks) > 1 else ""
        return f"{ticks}{space}{code}{space}{ticks}"


def escaper(markup: str) -> re.Pattern[str]:
    """A pattern for `backslashed`. It steps over addresses, which a backslash would break."""
    return re.compile(f"(?P<url>{BARE_URL.pattern})|{markup}", re.MULTILINE)


def backslashed(pattern: re.Pattern[str], text: str) -> str:
    """Put a backslash before the last character of each match."""
    return pattern.sub(lambda match: match[0] if match.lastgroup else f"{match[0][:-1]}\\{match[0][-1]}", text)


def _escape_bracket(match: re.Match[str]) -> str:
    return match[1] or "\\" + match[2]


def _backticks_around(code: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(ticks) + 1 for ticks in _BACKTICKS.findall(code))])


def _with_fixed_numbers(blocks: Sequence[Block]) -> list[Block]:
    """Turn the items of a list that skips or repeats a number into text. A platform would count 1, 3, 6 as 1, 2, 3."""
    lists: list[list[int]] = []
    open_lists: dict[int, list[int]] = {}  # by depth
    for index, block in enumerate(blocks):
        numbered = block.marker[:1].isdigit()
        deepest = block.depth - (bool(block.marker) and not numbered)
        open_lists = {depth: items for depth, items in open_lists.items() if depth <= deepest}
        if numbered:
            if block.depth not in open_lists:
                lists.append(open_lists.setdefault(block.depth, []))
            open_lists[block.depth].append(index)
    fixed = list(blocks)
    for items in lists:
        if len({int(blocks[index].marker[:-1]) - place for place, index in enumerate(items)}) > 1:
            for index in items:
                item = blocks[index]
                gap = item.gap or blocks[index - 1].depth > item.depth  # or it would join the item above
                runs = (Run(f"{item.marker} "), *item.runs)
                fixed[index] = replace(item, runs=runs, marker="", depth=item.depth - 1, gap=gap)
    return fixed
