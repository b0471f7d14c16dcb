"""Replies for Slack: standard Markdown for `markdown_text`, in which nothing pings."""

import html
import re
from collections.abc import Sequence

from channels.render.blocks import Block
from channels.render.cut import into_parts
from channels.render.layout import plain
from channels.render.markup import ZERO_WIDTH_SPACE, Dialect, backslashed, escaper
from channels.render.read import read
from channels.types import Part

LIMIT = 3900
"""A new message may be longer, but an edit stops at 4,000."""

_INLINE = escaper(r"[\\`]|(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])|(?<![ (])~|~(?=~|$)|\]\(")
_LINE = re.compile(
    r"^(?:#(?=#*(?:\s|$))|[-+*](?=\s|$)|[0-9]{1,9}[.)](?=\s|$)"  # heading, list item
    r"|(?=[-=:|\s]*$)[:|\s]*[-=]|\[(?=(?:\\.|[^\]\\])*(?:\]:|$)))"  # rule, underline or table; link definition
    r"|(?<=\s)#(?=#*$)"  # the closing marks of a heading
)
_ENTITY = re.compile(r"&(?=#?\w+;)")
_PING = re.compile(r"<(?=@\w|!(?:channel|here|everyone|group|subteam))", re.IGNORECASE)


class _Slack(Dialect):
    def escape(self, text: str) -> str:
        return _ENTITY.sub("&amp;", backslashed(_INLINE, text)).replace("<", "&lt;")

    def escape_line(self, line: str) -> str:
        return "&gt;" + line[1:] if line.startswith(">") else backslashed(_LINE, line)

    def protect_code(self, code: str) -> str:
        return _PING.sub("<" + ZERO_WIDTH_SPACE, code)


def split(markdown: str) -> list[Part]:
    return into_parts(read(markdown), _write, LIMIT)


def _write(blocks: Sequence[Block]) -> Part:
    return Part(_Slack().write(blocks), html.escape(plain(blocks), quote=False))
