"""Recognises the words, such as NO_REPLY, with which a model chooses not to answer."""

import re

NO_REPLY = "NO_REPLY"
_WORDS = ("no_reply", "reply_skip", "announce_skip")
_MAX_CHARS = 80
_WRAPPING = re.compile(r"^[\W_]+|[\W_]+$")


def _bare(text: str) -> str:
    return _WRAPPING.sub("", text.replace("\\", "")).casefold()


def is_silence(text: str) -> bool:
    text = text.strip()
    return len(text) <= _MAX_CHARS and _bare(text) in _WORDS


def without_silence(text: str) -> str:
    """The text without the lines that hold only a silence word."""
    return "\n".join(line for line in text.split("\n") if not is_silence(line)).strip()


def may_become_silence(text: str) -> bool:
    """Whether streamed text could still turn out to be a silence word, and so must not be shown yet."""
    text = text.strip()
    return len(text) <= _MAX_CHARS and any(word.startswith(_bare(text)) for word in _WORDS)
