"""Finds the lines that are to be forgotten or erased, and replaces them in text and in messages."""

import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import TypeVar

from gateway.agent.models.entries import AssistantMessage, Message, UserMessage
from gateway.store.forgotten import folded
from gateway.util.patterns import lazy_pattern

M = TypeVar("M", bound=Message)
_QUOTATION_WORDS = 5
_MIN_LINE_CHARS, _MIN_CODE_CHARS, _MIN_NAME_CHARS = 10, 6, 3
# Chinese, Japanese and Korean are taken by the character.
_WORD = lazy_pattern(r"[\u3040-\ud7ff]|[^\W\u3040-\ud7ff]+(?:[-@.][^\W\u3040-\ud7ff]+)*")
_CODE = lazy_pattern(r"(?!\d{4}-\d\d-\d\d).*[\d@]")
Words = tuple[str, ...]


class Mask(ABC):
    """Selects lines to hide. A whole line goes, since "locker code" means the number beside it."""

    mark: str

    @abstractmethod
    def lines_in(self, lines: Sequence[str]) -> set[int]:
        """Return the indexes of the lines to hide."""

    def is_in(self, text: str) -> bool:
        return bool(text and self.lines_in(text.split("\n")))

    def is_in_bytes(self, content: bytes) -> bool:
        """Whether a file with no extractable text holds a match."""
        return False

    def apply(self, text: str) -> str:
        found = self.lines_in(lines := text.split("\n"))
        return "\n".join(self.mark if at in found else line for at, line in enumerate(lines)) if found else text

    def remove_from(self, text: str) -> str:
        found = self.lines_in(lines := text.splitlines(keepends=True))
        return "".join(line for at, line in enumerate(lines) if at not in found)

    def apply_to_message(self, message: M) -> M:
        if isinstance(message, AssistantMessage):
            return self._apply_to_reply(message)  # type: ignore[return-value]
        change = {"content": self.apply(message.content)}
        if isinstance(message, UserMessage):
            change |= {"preface": self.apply(message.preface), "attached": self.apply(message.attached)}
        return message.model_copy(update=change)  # type: ignore[return-value]

    def _apply_to_reply(self, reply: AssistantMessage) -> AssistantMessage:
        reply = reply.with_text(self.apply(reply.content))
        reply = reply.with_arguments(lambda arguments: "{}" if self.is_in(arguments_text(arguments)) else arguments)
        # Thinking can't be edited, since it may be signed.
        plain = reply.plain()
        rest = [part.model_dump(exclude_defaults=True) for part in reply.parts if part not in plain.parts]
        return plain if self.is_in("\n".join(_strings(rest))) else reply


class Phrase(Mask):
    """Matches any of some texts, whatever their case and spacing, also across a line break or escaped as JSON."""

    mark = "[forgotten]"

    def __init__(self, *texts: str) -> None:
        self._texts = [text.strip() for text in texts if text.strip()]
        escaped = (json.dumps(text, ensure_ascii=only)[1:-1] for text in self._texts for only in (True, False))
        self._needles = set(map(folded, [*self._texts, *escaped]))

    def is_in(self, text: str) -> bool:
        whole = folded(text)
        return any(needle in whole for needle in self._needles)

    def lines_in(self, lines: Sequence[str]) -> set[int]:
        if not self.is_in("\n".join(lines)):
            return set()
        parts = [f"{part} " if (part := folded(line)) else "" for line in lines]
        whole, ends, found = "".join(parts), list(accumulate(map(len, parts))), set[int]()
        for needle in self._needles:
            at = whole.find(needle)
            while at >= 0:
                found.update(range(bisect_right(ends, at), bisect_right(ends, at + len(needle) - 1) + 1))
                at = whole.find(needle, at + len(needle))
        return found

    def is_in_bytes(self, content: bytes) -> bool:
        # A few letters turn up by chance in any photo.
        telling = (text for text in self._texts if 128 ** min(len(text), 10) > 1000 * len(content))
        forms = [text.encode(name).lower() for text in telling for name in ("utf-8", "utf-16-le")]
        return any(map(content.lower().__contains__, forms))


def _ngrams(words: Words, length: int) -> Iterator[Words]:
    return (words[at : at + length] for at in range(len(words) - length + 1))


def _words(line: str) -> Words:
    return tuple(_WORD.findall(folded(line)))


class QuotationMask(Mask):
    """Matches five of a person's words in a row, a short line, a code or address of theirs, or their name."""

    mark = "[erased]"

    def __init__(self, theirs: Iterable[str], others: Iterable[str] = (), names: Collection[str] = ()) -> None:
        """Learn from the person's texts, leaving out what `others` have said too."""
        self._ngrams: set[Words] = set()
        for words in (_words(line) for text in theirs for line in text.split("\n")):
            if len(" ".join(words)) >= _MIN_LINE_CHARS:
                self._ngrams.update(_ngrams(words, min(len(words), _QUOTATION_WORDS)))
            self._ngrams.update((word,) for word in words if len(word) >= _MIN_CODE_CHARS and _CODE.match(word))
        self._lengths = set(map(len, self._ngrams))
        for line in (line for text in (others if self._ngrams else ()) for line in text.split("\n")):
            self._ngrams.difference_update(self._ngrams_in(line))
        any_name = "|".join(re.escape(name) for name in names if len(name) >= _MIN_NAME_CHARS)
        self._name = lazy_pattern(rf"(?<!\w)(?:{any_name})(?!\w)") if any_name else None

    def _ngrams_in(self, line: str) -> Iterator[Words]:
        words = _words(line)
        return (ngram for length in self._lengths for ngram in _ngrams(words, length))

    def lines_in(self, lines: Sequence[str]) -> set[int]:
        return {
            at
            for at, line in enumerate(lines)
            if (self._name and self._name.search(line)) or not self._ngrams.isdisjoint(self._ngrams_in(line))
        }


def arguments_text(arguments: str) -> str:
    """Return a tool call's arguments as plain lines, without JSON's escapes."""
    with suppress(ValueError, RecursionError):
        return "\n".join(_strings(json.loads(arguments)))
    return arguments


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield name
            yield from _strings(each)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _strings(each)
    else:
        yield str(value)
