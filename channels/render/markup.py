"""Blocks written back as Markdown, for the platforms that read it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from channels.render.blocks import Block, Run, emboldened, spans, text_of
from channels.render.layout import lines, placed
from channels.render.links import BARE_URL

ZERO_WIDTH_SPACE = "\u200b"
_DELIMITERS = {"bold": "**", "italic": "*", "strikethrough": "~~"}
_BACKTICKS = re.compile(r"`+")


class Dialect(ABC):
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
        for block, separator, first, rest in placed(blocks, "-"):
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
        for style, inner in spans(runs):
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
                written.append(_delimited(self._inline(inner, in_link=in_link), _DELIMITERS[style.name]))
        return "".join(written)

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


def _delimited(text: str, delimiter: str) -> str:
    """Wrap text in a delimiter, leaving spaces outside, since a delimiter beside one is not markup."""
    core = text.strip()
    return text.replace(core, delimiter + core + delimiter, 1) if core else text
