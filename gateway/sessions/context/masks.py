"""Finds the lines that are to be forgotten or erased, and replaces them in text and in messages."""

import json
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, TypeVar

from gateway.agent.models.entries import AssistantMessage, Message, UserMessage
from gateway.store.forgotten import folded

M = TypeVar("M", bound=Message)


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
        """Replace each matching line with `mark`."""
        found = self.lines_in(lines := text.split("\n"))
        return "\n".join(self.mark if at in found else line for at, line in enumerate(lines)) if found else text

    def remove_from(self, text: str) -> str:
        found = self.lines_in(lines := text.splitlines(keepends=True))
        return "".join(line for at, line in enumerate(lines) if at not in found)

    def apply_to_message(self, message: M) -> M:
        change: dict[str, Any] = {"content": self.apply(message.content)}
        if isinstance(message, UserMessage):
            change |= {"preface": self.apply(message.preface), "attached": self.apply(message.attached)}
        elif isinstance(message, AssistantMessage):
            change["calls"] = tuple(
                call.model_copy(update={"arguments": "{}"}) if self.is_in(arguments_text(call.arguments)) else call
                for call in message.calls
            )
            if self.is_in("\n".join([message.reasoning, *_strings(message.thinking_blocks)])):
                change |= {"reasoning": "", "thinking_blocks": ()}
        return message.model_copy(update=change)  # type: ignore[return-value]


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
