"""Replies for Discord."""

from channels.render.cut import pieces
from channels.types import Part


def split(markdown: str) -> list[Part]:
    return [Part(piece, piece) for piece in pieces(markdown, 990)]
