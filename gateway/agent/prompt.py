"""Wording what the model is sent. A request is a pure function of the transcript."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

from gateway.agent.models.entries import Compaction, Entry, Header, Message, UserMessage
from gateway.agent.models.protocol import Request

NO_TEXT = "(no text)"
_DATA_TAG = re.compile(r"<(?=\s*/?\s*data\b)", re.IGNORECASE)
_NOT_IN_NAMES = re.compile(r"[\s\[\]<>()\"]+")


def prompt_beside(module_file: str, name: str) -> str:
    """Prompts are Markdown files beside the code that uses them. Call this at import, since it reads the disk."""
    return Path(module_file).with_name(f"{name}.md").read_text(encoding="utf-8").strip()


def latest_header(entries: Sequence[Entry]) -> Header | None:
    return next((entry for entry in reversed(entries) if isinstance(entry, Header)), None)


def build_request(entries: Sequence[Entry]) -> Request:
    header = latest_header(entries)
    assert header is not None, "the loop appends a header before its first call"
    return Request(header.system, messages_of(entries), header.tools)


def messages_of(entries: Sequence[Entry]) -> list[Message]:
    """What is in view."""
    messages: list[Message] = []
    for entry in entries:
        if isinstance(entry, Compaction):
            messages = list(entry.kept)
        elif isinstance(entry, Message):
            messages.append(entry)
    return messages


def as_data(source: str, text: str) -> str:
    """Mark somebody else's words, which can't close the mark from inside."""
    return f'<data source="{source}">\n{_DATA_TAG.sub("&lt;", text)}\n</data>'


def plain_name(name: str) -> str:
    """People choose their own names, so one must not pass for a role or a second line."""
    return _NOT_IN_NAMES.sub(" ", name).strip()[:64] or "someone"


def spoken_lines(said: Iterable[tuple[str, str]]) -> str:
    """Further lines are indented, so that none reads as another speaker's."""
    return "\n".join(f"{plain_name(name)}: " + "\n  ".join(text.splitlines()) for name, text in said)


def stamp(local_time: datetime, name: str, role: str) -> str:
    return f"[{local_time:%a %Y-%m-%d %H:%M %Z}, {plain_name(name)} ({role})]"


def gateway_note(text: str, tag: str = "") -> UserMessage:
    return UserMessage(content=text, preface="[note from the gateway]", note=True, tag=tag)
