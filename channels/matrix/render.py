"""Replies for Matrix: HTML, with a plain body beside it."""

import json
from collections.abc import Sequence

from channels.render import html
from channels.render.blocks import Block
from channels.render.cut import into_parts
from channels.render.layout import plain
from channels.render.read import read
from channels.types import Part

LIMIT = 16_000
MAX_BYTES = 40_000
"""Of both bodies as JSON. An event may have 65,536 bytes, and encryption adds a third."""


def split(markdown: str) -> list[Part]:
    return into_parts(read(markdown), _write, LIMIT, lambda part: len(json.dumps([part.text, part.plain])) / MAX_BYTES)


def _write(blocks: Sequence[Block]) -> Part:
    text = html.write(blocks)
    if len(blocks) == 1 and text.startswith("<p>"):
        text = text.removeprefix("<p>").removesuffix("</p>")
    return Part(text, plain(blocks))
