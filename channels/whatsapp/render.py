"""Replies in WhatsApp's markup, which has no headings, tables, named links or escapes."""

import re
from collections.abc import Sequence

from channels.render.blocks import Block, Run, emboldened, spans, text_of
from channels.render.cut import into_parts
from channels.render.layout import is_own_label, lines, placed, plain
from channels.render.links import BARE_URL
from channels.render.markup import ZERO_WIDTH_SPACE
from channels.render.read import read
from channels.types import Part

LIMIT = 4096
_DELIMITERS = {"bold": "*", "italic": "_", "strikethrough": "~"}
# A delimiter counts only at the edge of a word, so 2*3*4 and snake_case are safe as they are.
_LOOKS_LIKE_MARKUP = re.compile(
    rf"(?P<url>{BARE_URL.pattern})|(?<![^\W_])([*_~`])(?=\S).{{0,500}}?(?<=\S)\2+(?![^\W_])"
)


def split(markdown: str) -> list[Part]:
    return into_parts(read(markdown), _write, LIMIT)


def _write(blocks: Sequence[Block]) -> Part:
    written = []
    for block, separator, first, rest in placed(blocks, "-"):
        if block.code:
            written.append(f"{separator}{first}{_monospace(block.header + block.text)}")
            continue
        quote = "> " if block.quoted else ""
        texts = map(_inline, lines(emboldened(block.runs) if block.heading else block.runs))
        written.append(separator + quote + first + f"\n{quote}{rest}".join(texts))
    return Part("".join(written), plain(blocks))


def _inline(runs: Sequence[Run]) -> str:
    written: list[str] = []
    groups = list(spans(runs))
    for index, (style, inner) in enumerate(groups, 1):
        text = text_of(inner)
        if style is None:
            written.append(_LOOKS_LIKE_MARKUP.sub(_as_code, text))
        elif style.name == "link":
            written.append(style.url if is_own_label(style.url, text) else f"{_inline(inner)} ({style.url})")
        elif style.name == "code":
            written.append(_code(text))
        else:
            before = written[-1][-1:] if written else ""
            after = text_of(groups[index][1])[:1] if index < len(groups) else ""
            written.append(_styled(_inline(inner), _DELIMITERS[style.name], before, after))
    return "".join(written)


def _styled(text: str, delimiter: str, before: str, after: str) -> str:
    """Inside a word, the delimiters would show, so they are left out. Those of struck-out words carry meaning."""
    core = text.strip()
    head, _, tail = text.partition(core or text or " ")
    in_word = (head or before).isalnum() or (tail or after).isalnum()
    return text if not core or (in_word and delimiter != "~") else f"{head}{delimiter}{core}{delimiter}{tail}"


def _as_code(match: re.Match[str]) -> str:
    """Code is the only way to show `__init__` so that it can also be copied."""
    return match[0] if match["url"] else _code(match[0])


def _code(text: str) -> str:
    return _monospace(text) if "`" in text else f"`{text}`"


def _monospace(text: str) -> str:
    return "```" + re.sub(r"^(?=`)|(?<=`)(?=``|$)", ZERO_WIDTH_SPACE, text) + "```"
