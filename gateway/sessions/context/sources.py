"""Traces a text to the pictures and recordings that it may have come from, and to the worlds it was sent to."""

import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Text, type_coerce
from sqlmodel import col, or_, select

from gateway.agent.models.entries import AssistantMessage, Message, UserMessage
from gateway.sessions.context.masks import Mask, arguments_text
from gateway.store.database import Db
from gateway.store.tables import EntryRow

SENT_EARLIER = "(sent this file earlier)"
"""Follows the sender's name above a file that came from a replied-to message or a thread's root."""
_SAVED = re.compile(r"scratch/(?:attachments/\S*|screenshot|output|text)-([0-9a-f]{10})")
_STORED = type_coerce(EntryRow.entry, Text)


def hashes_in(message: Message) -> set[str]:
    """Return the hashes of the files saved for a message. Each file's name has the start of its SHA-256."""
    return set(_SAVED.findall(message.attached if isinstance(message, UserMessage) else message.content))


def behind(messages: Sequence[Message], mask: Mask) -> set[int]:
    """Return the indexes of the messages whose pictures and recordings, which code can't read, may hold the text.

    Those are the ones in an exchange that has the text and, if the agent was the first to say it, all before.
    """
    found, start, is_hit = set[int](), 0, False
    for at, message in enumerate(messages):
        if at and isinstance(message, UserMessage) and isinstance(messages[at - 1], AssistantMessage):
            start, is_hit = at, False
        if mask.apply_to_message(message) != message:
            is_hit = True
            found.update(range(0 if not found and isinstance(message, AssistantMessage) else start, at))
        if is_hit:
            found.add(at)
    return found


def hashes_behind(db: Db, audience: str, mask: Mask) -> set[str]:
    """Return the hashes of the saved files that may hold the text, in all of an audience's conversations."""
    has_files = or_(_STORED.contains("scratch/attachments/"), _STORED.contains("scratch/screenshot-"))
    hashes: set[str] = set()
    for session_id in db.exec(select(EntryRow.session_id).where(EntryRow.audience == audience, has_files).distinct()):
        query = select(col(EntryRow.entry)).where(EntryRow.session_id == session_id).order_by(col(EntryRow.id))
        messages = [entry for entry in db.exec(query) if isinstance(entry, Message)]
        hashes.update(*(hashes_in(messages[at]) for at in behind(messages, mask)))
    return hashes


def sent_to_worlds(db: Db, keys: set[str], *conditions: Any) -> list[str]:
    """Return the lines that these entries sent to these worlds. A world's updates don't record their chat."""
    if not keys:
        return []
    query = select(col(EntryRow.entry)).where(*conditions, EntryRow.kind == "assistant", _STORED.contains(":world:"))
    calls = (call for entry in db.exec(query) if isinstance(entry, AssistantMessage) for call in entry.calls)
    sent = (arguments_text(call.arguments).split("\n") for call in calls if call.name == "sessions_send")
    ours = {*keys, "sessionKey", "session_key", "message", "timeoutSeconds", "0"}
    return [line for lines in sent if keys.intersection(lines) for line in lines if line not in ours]
