"""The texts that are embedded for a passage and for a query."""

import re
from collections.abc import Collection

_MIN_PIECE, _MAX_PIECE = 50, 1000
_MAX_PIECES = 24
_MAX_CHARACTERS = 12_000
MAX_READ = 2 * _MAX_CHARACTERS
"""As much of a text as is worth redacting. A secret that is cut here lies beyond what is embedded."""
_SENTENCE_END = re.compile(r"[.!?]\s+|[。！？\n]\s*")
_WORD = re.compile(r"(\w+)(?:['’]s\b)?")


def pieces(text: str) -> list[tuple[int, str]]:
    """The text as a whole and then its sentences, each with its start. Short sentences are joined."""
    text = text[:_MAX_CHARACTERS]
    least, starts = max(_MIN_PIECE, len(text) // _MAX_PIECES), [0]
    while len(text) - (start := starts[-1]) >= 2 * least:
        end = _SENTENCE_END.search(text, start + least - 1, start + _MAX_PIECE)
        if len(text) - (following := end.end() if end else start + _MAX_PIECE) < least:
            break
        starts.append(following)
    parts = [(start, text[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=True)]
    chosen = [(0, text), *parts] if len(parts) > 1 else parts
    return [(start, piece) for start, part in chosen if (piece := part.strip()[:_MAX_PIECE])]


def query(text: str, speakers: Collection[str]) -> str:
    """A query without the speakers' names, which would match whoever addresses them. Words already find those."""
    if len(text) > _MAX_PIECE:  # a long message has its question at one end
        text = f"{text[: _MAX_PIECE // 2]} {text[-_MAX_PIECE // 2 :]}"
    names = {word for speaker in speakers for word in speaker.split() if len(word) > 1 and word[0].isupper()}
    nameless = _WORD.sub(lambda word: "" if word[1] in names else word[0], text)
    return " ".join((nameless if _WORD.search(nameless) else text).split())
