"""Replies for Discord, in its subset of Markdown. Mentions stay as text; the adapter turns them off."""

import re
from collections.abc import Sequence

from channels.render.blocks import Block
from channels.render.cut import into_parts
from channels.render.layout import is_own_label, plain
from channels.render.markup import ZERO_WIDTH_SPACE, Dialect, backslashed, escaper
from channels.render.read import read
from channels.types import Part

LIMIT = 2000

_MARKUP = escaper(
    r"[\\`*]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<![ (])~|~(?=~|$)|\|(?=\|)|(?<=\|)\||\]\("
    r"|(?<=[0-9a-f:]):(?=(?:a|b|ab|abc|abcd|cd|100|1234):)"  # emoji names that occur in MAC and IPv6 addresses
)
# Discord takes an address up to the next space, so a backslash before a star in it would show.
_INLINE = re.compile(
    rf"(?P<glob>https?://[\w.:-]{{1,260}}/[\w./?=&%-]{{0,300}}\*[\w./?=&%*-]*)|{_MARKUP.pattern}", re.MULTILINE
)
_LINE = re.compile(r"^ *(?:#(?=#* )|>|-(?=#? )|[0-9]+\.(?= ))", re.MULTILINE)


class _Discord(Dialect):
    minds_neighbours = False

    def escape(self, text: str) -> str:
        return backslashed(_INLINE, text)

    def escape_line(self, line: str) -> str:
        return backslashed(_LINE, line)

    def protect_code(self, code: str) -> str:
        # Discord has no longer fences: any three backticks end a block.
        return re.sub(r"``(?=`)", "``" + ZERO_WIDTH_SPACE, code)

    def code_span(self, code: str) -> str:
        return super().code_span(re.sub(r"`(?=`)", "`" + ZERO_WIDTH_SPACE, code))

    def link(self, label: str, url: str, text: str) -> str:
        # Discord shows the raw markup of a link whose label looks like an address.
        if is_own_label(url, text):
            return f"<{url}>"
        return f"{label} (<{url}>)" if "://" in text else super().link(label, url, text)


def split(markdown: str) -> list[Part]:
    return into_parts(read(markdown), _write, LIMIT)


def _write(blocks: Sequence[Block]) -> Part:
    discord = _Discord()
    return Part(discord.write(blocks), discord.escape_line(discord.escape(plain(blocks))))
