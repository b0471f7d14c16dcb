"""Finds the code in a model's Markdown, where a tag or a silence marker is only an example."""

import re

FENCE = r"^[ \t>]*(?:(?:[-*+]|\d{1,9}[.)]) +)?(?P<fence>`{3,}(?=[^`\n]*$)|~{3,})"
"""The start of a fenced block, in a pattern with `re.MULTILINE`."""
_FENCE = re.compile(FENCE, re.MULTILINE)
_CLOSING_FENCE = re.compile(r"^[ \t>]*(`{3,}|~{3,})[ \t\r]*(?:$|(?=<\S+>\s*$))", re.MULTILINE)  # or a token


def block_end(text: str, opening: re.Match[str]) -> int | None:
    """Where the block that a match of `FENCE` opens ends. None if it is never closed."""
    closings = _CLOSING_FENCE.finditer(text, opening.end())
    return next((each.end() for each in closings if each[1].startswith(opening["fence"])), None)


def split_at_blocks(text: str) -> list[str]:
    """Split into prose and fenced blocks, in turn. It starts with prose, and ends with it unless a block is open."""
    pieces, at = [], 0
    while opening := _FENCE.search(text, at):
        end = block_end(text, opening)
        pieces += [text[at : opening.start()], text[opening.start() : end]]
        if end is None:
            return pieces
        at = end
    return [*pieces, text[at:]]


def with_block_closed(text: str) -> str:
    """The text with a closing fence if it breaks off in a block, so that what is added to it is not code."""
    pieces = split_at_blocks(text)
    opening = None if len(pieces) % 2 else _FENCE.match(pieces[-1])
    return f"{text}\n{' ' * opening.start('fence')}{opening['fence']}" if opening else text
