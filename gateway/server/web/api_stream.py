"""Turns a run's drafts, which may start again, into a stream of text that only grows."""

import string
from collections.abc import Callable, Iterable, Sequence

from gateway.agent.silence import may_become_silence, without_silence
from gateway.sessions.runs.answers import without_repeats
from gateway.util.secrets import begun_secret_chars

_TOKEN_CHARACTERS = string.ascii_letters + string.digits + string.punctuation
BROKEN_OFF = " […]"


def safe_start(draft: str, redact: Callable[[str], str], secrets: Iterable[str]) -> str:
    """Hold back what may turn out to be silence, or the first half of a secret."""
    text = redact(draft)
    # The last word too, for a key that has been replaced in the config.
    text = text[: len(text) - begun_secret_chars(text, secrets)].rstrip(_TOKEN_CHARACTERS).rstrip()
    return "" if may_become_silence(draft) or may_become_silence(text) else text


class Paragraphs:
    """Tracks what has been streamed. Each method returns the text to send next."""

    def __init__(self) -> None:
        self._open = ""
        self._gap = ""
        self._remarks: Sequence[str] = ()
        self._delivered = 0

    def advance(self, remarks: Sequence[str], delivered: Sequence[str], draft: str) -> str:
        """Return the new text. A remark is no part of the answer, and is sent only if its start has gone out."""
        pieces = []
        for remark in remarks[len(self._remarks) :]:
            if self._open and remark.lstrip().startswith(self._open):
                pieces.append(self._finish(remark))
        pieces += map(self._finish, delivered[self._delivered :])
        self._remarks, self._delivered = remarks, len(delivered)
        # A remark stays the draft while its tools run, and a retry may be repeating what has been sent.
        draft = without_repeats(without_silence(draft), delivered)
        if not any(known.lstrip().startswith(draft) for known in (self._open, *remarks[-1:], *delivered)):
            pieces.append(self._grow(draft))
        return "".join(pieces)

    def _grow(self, text: str) -> str:
        piece = text[len(self._open) :] if text.startswith(self._open) else f"{BROKEN_OFF}\n\n{text}"
        piece, self._open, self._gap = self._gap + piece, text, ""
        return piece

    def _finish(self, text: str) -> str:
        text = text.lstrip() if self._open else text  # as its draft was
        piece = "" if self._open.startswith(text) else self._grow(text)
        self._open, self._gap = "", "\n\n"
        return piece
