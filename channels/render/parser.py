"""markdown-it, set up so that it drops no text and changes no meaning."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, blockquote, hr, list_block, paragraph, table
from markdown_it.rules_block.table import escapedSplit, getLine
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from channels.render.backslashes import literal_backslash
from channels.render.emphasis import marks
from channels.render.formulas import formula
from channels.render.links import BARE_URL

MAX_NESTING = 20
MAX_LAZY_LINES = 20

_CRON_FIELD = r"(?:[\d*?][\d*/,#LW-]*|[A-Za-z]{3}(?:[,-][A-Za-z]{3})*)"
_CRON = re.compile(
    rf"\*(?=(?: +\S+){{0,3}} +\*(?:/\d+)?(?!\S))(?!(?: +\*){{7}}) +[\d*][\d*/,-]*(?: +{_CRON_FIELD}){{3}}(?!\S)"
)
_NOT_A_QUOTE = re.compile(r">=|>[$€£]?\d|>>> ")  # a comparison, or Python's prompt
_SIGNED_LINES = re.compile(r"(?:[-+] .*\n?)+")
_NUMBERED = re.compile(r"(\**)(\d{1,3})([.)][ *])")


class _Parser(MarkdownIt):
    """A parser that leaves URLs as they were written; `links` decides which of them can be followed."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


def _first_character(state: StateBlock, line: int) -> int:
    return state.bMarks[line] + state.tShift[line]


def _is_cron(state: StateBlock, line: int) -> bool:
    return _CRON.match(state.src, _first_character(state, line), state.eMarks[line]) is not None


def _rule(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A horizontal rule, which `* * * * *` is not. That still ends a list, or it would be its next item."""
    if _is_cron(state, start):
        after_item = any(token.type == "list_item_close" for token in state.tokens[-1:])
        return silent and (state.sCount[start] < state.blkIndent or after_item)
    return hr(state, start, end, silent)


def _list(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A list. CommonMark lets only `1.` end a paragraph, which glues `3.` to the last line of section 2."""
    if _is_cron(state, start):
        return False
    at = _first_character(state, start)
    if silent and state.sCount[start] - state.blkIndent < 4 and (item := _NUMBERED.match(state.src, at)):
        earliest = max(at - 5000, 0)
        before = ("\n" + state.src[earliest:at]).rpartition(f"\n{item[1]}{int(item[2]) - 1}{item[3]}")
        if before[1] and re.search(r"\n\s*\n", before[2]):
            return True
    return list_block(state, start, end, silent)


def _bullets(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Read lines with typed bullets as text, also where their indentation would make them code."""
    return state.src.startswith(("• ", "◦ ", "▪ "), _first_character(state, start)) and paragraph(
        state, start, end, silent
    )


def _signs(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Read a mix of `+` and `-` lines as text. In a diff, or in pros and cons, they are signs and not bullets."""
    match = None if state.level else _SIGNED_LINES.match(state.src, state.bMarks[start])
    lines = match[0].rstrip("\n").split("\n") if match else []
    if len({line[0] for line in lines}) < 2:
        return False
    state.line = start + len(lines)
    state.push("paragraph_open", "p", 1)
    state.push("inline", "", 0).content = "\n".join(lines)
    state.push("paragraph_close", "p", -1)
    return True


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Read deep nesting as a paragraph, because markdown-it drops whatever is nested past its limit."""
    return state.level >= MAX_NESTING - 2 and paragraph(state, start, end, silent)


def _bounded_quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """End a quote after a few lines without `>`. Looking ahead for all of them takes quadratic time."""
    if _NOT_A_QUOTE.match(state.src, _first_character(state, start)):
        return False
    if silent or not blockquote(state, start, end, True):
        return blockquote(state, start, end, silent)
    line, lazy = start, 0
    while line < end and lazy < MAX_LAZY_LINES and not state.isEmpty(line):
        lazy += state.src[_first_character(state, line)] != ">"
        line += 1
    return blockquote(state, start, line, silent)


def _ragged_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Read each row with the cells that it has. markdown-it would drop extra ones and make up missing ones."""
    first = len(state.tokens)
    found = table(state, start, min(start + 2, end), silent)
    if silent or not found:
        return found
    columns = sum(token.type == "th_open" for token in state.tokens[first:])
    closing = state.tokens.pop()
    other_blocks = state.md.block.ruler.getRules("blockquote")
    while (line := state.line) < end and state.sCount[line] >= state.blkIndent and "|" in getLine(state, line):
        if any(starts(state, line, end, True) for starts in other_blocks):
            break
        state.push("tr_open", "tr", 0)
        for cell in _cells(getLine(state, line), columns):
            state.push("inline", "", 0).content = cell.strip()
        state.line += 1
    state.tokens.append(closing)
    return True


def _cells(row: str, columns: int) -> list[str]:
    cells = escapedSplit(row.strip().removeprefix("|"))
    if not cells[-1]:
        cells.pop()
    if len(cells) <= columns:
        return cells
    # Too many: the likely cause is a pipe inside code. Whatever is still left over goes in the last column.
    groups: list[list[str]] = []
    in_code = False
    for cell in cells:
        if not in_code and len(groups) < columns:
            groups.append([])
        groups[-1].append(cell)
        in_code ^= cell.count("`") % 2 == 1
    return ["|".join(group) for group in groups]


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
_PARSER.block.ruler.at("table", _ragged_table, {"alt": ["paragraph", "reference"]})
_PARSER.block.ruler.at("blockquote", _bounded_quote, {"alt": ["paragraph", "reference", "blockquote", "list"]})
_PARSER.block.ruler.at("hr", _rule, {"alt": ["paragraph", "reference", "blockquote", "list"]})
_PARSER.block.ruler.at("list", _list, {"alt": ["paragraph", "reference", "blockquote"]})
_PARSER.block.ruler.before("code", "bullets", _bullets)
_PARSER.block.ruler.before("list", "signs", _signs)
_PARSER.block.ruler.before("blockquote", "too_deep", _too_deep)
_PARSER.inline.ruler.after("text", "bare_url", _bare_url)
_PARSER.inline.ruler.before("escape", "formula", formula)
_PARSER.inline.ruler.before("escape", "literal_backslash", literal_backslash)
_PARSER.inline.ruler.before("strikethrough", "marks", marks)
_PARSER.parse("The first parse fills caches, which is not safe in two threads at once.")

_UNSENDABLE = re.compile(r"[\x00\ud800-\udfff]")


def clean(markdown: str) -> str:
    return _UNSENDABLE.sub("\ufffd", markdown.removeprefix("\ufeff")).replace("\r\n", "\n").replace("\r", "\n")


def parse(markdown: str) -> list[Token]:
    return _PARSER.parse(markdown)
