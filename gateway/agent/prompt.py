"""Builds what is sent to the model. A request is a pure function of the transcript."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

from gateway.agent.models.entries import Entry, Header, Message, UserMessage
from gateway.agent.models.protocol import Request

NO_TEXT = "(no text)"
SPOKEN = "[The sender says in a voice note:]"
"""Ends the attached text of a message whose content starts with a transcript."""
_DATA_TAG = re.compile(r"<(?=\s*/?\s*(?:data|previous)\b)", re.IGNORECASE)
_NOT_IN_NAMES = re.compile(r"[\s\[\]<>()\"]+")


def prompt_beside(module_file: str, name: str) -> str:
    """Read the prompt `name`.md that lies beside a module. Call this at import, since it reads the disk."""
    return Path(module_file).with_name(f"{name}.md").read_text(encoding="utf-8").strip()


def latest_header(entries: Sequence[Entry]) -> Header | None:
    return next((entry for entry in reversed(entries) if entry.kind == "header"), None)


def build_request(entries: Sequence[Entry]) -> Request:
    header = latest_header(entries)
    assert header is not None, "the loop appends a header before its first call"
    return Request(header.system, messages_of(entries), header.tools)


def messages_of(entries: Sequence[Entry]) -> list[Message]:
    """The messages that the model sees: those that the last compaction kept, and all since."""
    messages: list[Message] = []
    for entry in entries:
        if entry.kind == "compaction":
            messages = list(entry.kept)
        elif entry.kind in ("user", "assistant", "result"):
            messages.append(entry)
    return messages


def as_data(source: str, text: str) -> str:
    """Wrap untrusted text in a <data> tag, escaping any such tag inside it."""
    return f'<data source="{source}">\n{_DATA_TAG.sub("&lt;", text)}\n</data>'


def as_previous(source: str, text: str) -> str:
    """Wrap the result of a chain's earlier step. It may hold fetched text, so it counts only as the task says."""
    return f'<previous source="{source}">\n{_DATA_TAG.sub("&lt;", text)}\n</previous>'


def plain_name(name: str) -> str:
    """Clean a name that a person chose, so that it can't pass for a role or start a new line."""
    return _NOT_IN_NAMES.sub(" ", name).strip()[:64] or "someone"


def spoken_lines(said: Iterable[tuple[str, str]]) -> str:
    """Format (name, text) pairs as a dialogue. Later lines are indented, so none reads as another speaker's."""
    return "\n".join(f"{plain_name(name)}: " + "\n  ".join(text.splitlines()) for name, text in said)


def stamp(local_time: datetime, name: str, role: str) -> str:
    return f"[{local_time:%a %Y-%m-%d %H:%M %Z}, {plain_name(name)} ({role})]"


def gateway_note(text: str, tag: str = "") -> UserMessage:
    return UserMessage(content=text, preface="[note from the gateway]", note=True, tag=tag)
