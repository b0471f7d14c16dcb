"""Recognises the words, such as NO_REPLY, with which a model chooses not to answer."""

import re

from gateway.agent.markdown_code import split_at_blocks

_WORDS = ("no_reply", "heartbeat_ok", "reply_skip", "announce_skip")
_MAX_CHARS = 80
_WRAPPING = re.compile(r"^[\W_]+|[\W_]+$")
_SHOWN_AS_EXAMPLE = re.compile(r" {4}|\t| *(?:[-*+] |[>|])")
"""The start of a line of indented code, a list, a quote or a table."""


def _bare(text: str) -> str:
    return _WRAPPING.sub("", text.replace("\\", "")).casefold()


def _is_word(text: str) -> bool:
    text = text.strip()
    return len(text) <= _MAX_CHARS and _bare(text) in _WORDS


def _is_marker(line: str) -> bool:
    return _is_word(line) and not _SHOWN_AS_EXAMPLE.match(line)


def is_silence(text: str) -> bool:
    """Whether the text holds silence words and nothing else."""
    return _is_word(text) or (_is_word(text.strip().rpartition("\n")[2]) and not without_silence(text))


def ends_in_silence(text: str) -> bool:
    """Whether the text is silence, or has a silence word as its last line."""
    pieces = split_at_blocks(text.rstrip())
    return _is_word(text) or (len(pieces) % 2 == 1 and _is_marker(pieces[-1].rpartition("\n")[2]))


def without_silence(text: str) -> str:
    """The text without the lines that hold only a silence word. Code blocks and lists keep theirs."""
    if _is_word(text):
        return ""
    pieces = split_at_blocks(text)
    pieces[::2] = ["".join(line for line in re.split("(?<=\n)", each) if not _is_marker(line)) for each in pieces[::2]]
    kept = "".join(pieces).rstrip()
    return kept[kept.rfind("\n", 0, len(kept) - len(kept.lstrip())) + 1 :]  # the first line keeps its indent


def may_become_silence(text: str) -> bool:
    """Whether streamed text could still turn out to be a silence word, and so must not be shown yet."""
    text = text.strip()
    return len(text) <= _MAX_CHARS and any(word.startswith(_bare(text)) for word in _WORDS)
