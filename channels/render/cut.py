"""Cutting a reply into parts that fit."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

from channels.render.blocks import Block, units
from channels.types import REPEAT_MARK, Part

_TO_LAST_SENTENCE = re.compile(r".*(?:[.!?…][\"'”’)]? |[。！？])", re.DOTALL)
_TO_LAST_SPACE = re.compile(r".*[ \t\n]", re.DOTALL)


def into_parts(
    blocks: Sequence[Block],
    write: Callable[[Sequence[Block]], Part],
    limit: int,
    load: Callable[[Part], float] = lambda part: 0,
) -> list[Part]:
    """Split blocks into parts that fit, by writing as much as might, measuring it, and taking less if needed.

    `limit` is in UTF-16 units. `load` is the share of any other limit that a part uses.
    """
    limit -= units(REPEAT_MARK)
    reply = _Reply(blocks)
    parts = []
    start, room = 0, limit
    while start < len(reply.text):
        end = reply.cut(start, start + room)
        if pieces := reply.between(start, end):
            part = write(pieces)
            fullness = max(units(part.text) / limit, units(part.plain) / limit, load(part))
            if fullness > 1 and end - start > 1:
                room = max(int((end - start) * 0.98 / fullness), 1)
                continue
            parts.append(part)
        start, room = end, limit
    return parts


class _Reply:
    """The blocks' text end to end, so that a cut is one number."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.text = "\n".join(block.text for block in blocks)
        self.starts = list(accumulate((len(block.text) + 1 for block in blocks[:-1]), initial=0))

    def _index(self, position: int) -> int:
        return bisect_right(self.starts, position) - 1

    def between(self, start: int, end: int) -> list[Block]:
        pieces = (
            self.blocks[index].piece(max(start - self.starts[index], 0), end - self.starts[index])
            for index in range(self._index(start), self._index(end - 1) + 1)
        )
        return [piece for piece in pieces if piece]

    def cut(self, start: int, end: int) -> int:
        """The best place to cut, up to `end`. A block, line or sentence break counts only after the first third."""
        if end >= len(self.text):
            return len(self.text)
        earliest = start + (end - start) // 3
        last = self._index(end)
        # A heading stays with what follows it.
        edges = [i for i in range(last, self._index(earliest), -1) if not self.blocks[i - 1].heading]
        if edges:
            paragraphs = (i for i in edges if self.blocks[i].gap)
            outer_items = (i for i in edges if self.blocks[i].depth <= 1)
            return self.starts[next(paragraphs, next(outer_items, edges[0]))]
        for separator, since in (("\n\n", earliest), ("\n", start if self.blocks[last].code else earliest)):
            if (found := self.text.rfind(separator, since, end)) >= 0:
                return found + len(separator)
        match = _TO_LAST_SENTENCE.match(self.text, earliest, end) or _TO_LAST_SPACE.match(self.text, start, end)
        return match.end() if match else start + _whole_graphemes(self.text[start : end + 1])


def _whole_graphemes(text: str) -> int:
    """Where the last grapheme starts. One that is longer than a message has to be broken."""
    import regex

    return len(text) - len(regex.findall(r"\X", text)[-1]) or len(text) - 1
