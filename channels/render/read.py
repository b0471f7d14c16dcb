"""Markdown as blocks."""

import re

from channels.render.blocks import Block, Run, is_visible

_PLAIN_LINE = re.compile(r"[^\W\d_](?:[^\W_]|[ ,.!?'’])*(?<! )")


def read(markdown: str) -> list[Block]:
    """Parse Markdown into blocks: none for blank input, and at least one visible block for any other."""
    if _PLAIN_LINE.fullmatch(markdown) and is_visible(markdown):
        return [Block((Run(markdown),))]
    from channels.render.block_reader import read_blocks  # markdown-it is slow to import

    return read_blocks(markdown)
