"""markdown-it, set up so that it drops no text."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, blockquote, paragraph, table
from markdown_it.rules_block.table import escapedSplit, getLine
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from channels.render.links import BARE_URL

MAX_NESTING = 20
MAX_LAZY_LINES = 20


class _Parser(MarkdownIt):
    """Hands over addresses as they were written; `links` decides which of them can be followed."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """markdown-it skips whatever is nested past its limit, so stop opening quotes and lists just before it."""
    return state.level >= MAX_NESTING - 2 and paragraph(state, start, end, silent)


def _short_sighted_quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """End a quote after a few lines without `>`. Looking ahead for all of them takes quadratic time."""
    if silent or not blockquote(state, start, end, True):
        return blockquote(state, start, end, silent)
    line, lazy = start, 0
    while line < end and lazy < MAX_LAZY_LINES and not state.isEmpty(line):
        lazy += state.src[state.bMarks[line] + state.tShift[line]] != ">"
        line += 1
    return blockquote(state, start, line, silent)


def _whole_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Keep the cells that a row has beyond the header's, in its last column."""
    first = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    cells: list[Token] = []
    for token in state.tokens[first:]:
        if token.type == "inline":
            cells.append(token)
        elif token.type == "tr_close" and cells[-1].map:
            row = getLine(state, cells[-1].map[0]).strip().removeprefix("|")
            last = escapedSplit(row)[len(cells) - 1 :]
            cells[-1].content = "|".join(last if last and last[-1] else last[:-1]).strip()
            cells = []
    return True


def _bare_url(state: StateInline, silent: bool) -> bool:
    """Take the rest of an address as text, or the `__init__` in it would turn bold."""
    if silent or not state.src.startswith("://", state.pos):
        return False
    scheme = state.pos - (5 if state.src[state.pos - 1] == "s" else 4)
    match = BARE_URL.match(state.src, max(scheme, 0), state.posMax)
    if not match or match.end() <= state.pos:
        return False
    state.push("text", "", 0).content = state.src[state.pos : match.end()]
    state.pos = match.end()
    return True


_PARSER = _Parser("commonmark", {"html": False, "maxNesting": MAX_NESTING, "inline_definitions": True})
_PARSER.enable(["table", "strikethrough"])
_PARSER.block.ruler.at("table", _whole_table, {"alt": ["paragraph", "reference"]})
_PARSER.block.ruler.at("blockquote", _short_sighted_quote, {"alt": ["paragraph", "reference", "blockquote", "list"]})
_PARSER.block.ruler.before("blockquote", "too_deep", _too_deep)
_PARSER.inline.ruler.after("text", "bare_url", _bare_url)
_PARSER.parse("The first parse fills caches, which is not safe in two threads at once.")

_UNSENDABLE = re.compile(r"[\x00\ud800-\udfff]")


def clean(markdown: str) -> str:
    return _UNSENDABLE.sub("\ufffd", markdown.removeprefix("\ufeff")).replace("\r\n", "\n").replace("\r", "\n")


def parse(markdown: str) -> list[Token]:
    return _PARSER.parse(markdown)
