"""Replies for Slack."""

from channels.render.cut import pieces
from channels.types import Part


def split(markdown: str) -> list[Part]:
    return [Part(piece.replace("<", "&lt;"), piece.replace("<", "&lt;")) for piece in pieces(markdown, 750)]
