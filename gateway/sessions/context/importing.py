"""Imports a conversation from JSON Lines or an array of `{role, name?, content, timestamp?}`, or Baton's export."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, groupby
from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlmodel import col, delete, select, update

from channels.charsets import decode_unless_binary
from channels.types import DIRECT_TOPIC
from gateway.agent.calls import interrupted
from gateway.agent.models.entries import (
    ENTRY,
    AssistantMessage,
    Compaction,
    Entry,
    Message,
    ToolCall,
    ToolResult,
    Undo,
    UserMessage,
)
from gateway.agent.prompt import as_data, gateway_note, messages_of, plain_name, stamp
from gateway.agent.sizes import measure
from gateway.config import Config, platforms
from gateway.sessions.context import carried, cuts, history
from gateway.store import bulk, inbox, transcript
from gateway.store.database import Db
from gateway.store.search import long_messages, search_index
from gateway.store.tables import EntryRow, SessionRow, new_id
from gateway.util.secrets import Redactor
from gateway.util.text import plain_newlines, well_formed

MAX_SUMMARISED_TOKENS = 300_000
"""An import above this size starts with a digest, or its first turn would pay for summarising all of it."""
_KEPT_TOKENS = 4000
_OF_CONVERSATION = ("session_id", "inherited_request", "context_tokens", "compactions", "view_from", "updated_at")
_TIME = TypeAdapter(datetime)
_NOTE_ROLES = ("system", "developer", "tool")
_NOT_BLANK = re.compile(r"[^\s\ufeff]")
_OPENS_BLOCK = re.compile(r".*[\[{] *\n")
_CHAT_KEY = re.compile(r"([^:]+):(direct|group):([^:]+)(:(?:thread|topic):[^:]+)?")


class BadImport(Exception):
    """The file or the session key can't be imported. The text says why."""


@dataclass(frozen=True)
class Line:
    entry: Entry
    at: datetime | None
    conversation: str | None
    is_undone: bool = False


def implied_by(config: Config, key: str) -> dict[str, str]:
    """Return the agent, kind and audience that a chat's session key implies."""
    prefix, agent_id, place = (*key.split(":", 2), "", "")[:3]
    if prefix == "agent" and agent_id not in config.agent_by_id:
        raise BadImport(f"There is no agent {agent_id!r}. The agents are: {', '.join(config.agent_by_id)}.")
    main, _, rest = place.partition(":")
    is_owners_thread = (thread_key := _CHAT_KEY.fullmatch(rest)) and thread_key[2] == "direct" and thread_key[4]
    if prefix == "agent" and main == config.session.main_key and (not rest or is_owners_thread):
        return {"agent_id": agent_id, "kind": "main", "audience": "owner"}
    chat = _CHAT_KEY.fullmatch(place)
    names = (*config.channels, *platforms.entry_points())
    if prefix == "agent" and chat and chat[1] in names:
        thread = (chat[4] or "").rpartition(":")[2]
        private = f":thread:{thread}" if chat[2] == "group" and thread.startswith(DIRECT_TOPIC) else ""
        return {"agent_id": agent_id, "kind": chat[2], "audience": f"{chat[2]}:{chat[1]}:{chat[3]}{private}"}
    forms = f"agent:<agent>:{config.session.main_key}, agent:<agent>:<channel>:direct:<user> or ...:group:<chat>"
    raise BadImport(f"{key} is not the key of a chat, so it implies no audience. Use {forms}.")


def read_lines(config: Config, raw: bytes) -> list[Line]:
    if (text := decode_unless_binary(raw)) is None:
        raise BadImport("this is a binary file, not text")
    lines: list[Line] = []
    open_calls: dict[str, ToolCall] = {}
    for place, fields in _items(plain_newlines(Redactor(config.secrets)(text))):
        try:
            lines += _paired(_line(config, well_formed(fields)), lines[-1:], open_calls)
        except ValidationError as error:
            first = error.errors()[0]
            raise BadImport(f"{place}: {'.'.join(map(str, first['loc'][1:])) or 'timestamp'}: {first['msg']}") from None
        except (ValueError, OverflowError, RecursionError) as error:
            raise BadImport(f"{place}: {error}") from None
    if not lines:
        raise BadImport("it holds no messages")
    return [*lines, *(Line(interrupted(call), lines[-1].at, lines[-1].conversation) for call in open_calls.values())]


def _items(text: str) -> Iterator[tuple[str, Any]]:
    """Yield each message's position, in words, and its fields. The text is one JSON value or several."""
    decoder, at, line = json.JSONDecoder(), 0, 1
    while found := _NOT_BLANK.search(text, at):
        line += text.count("\n", at, found.start())
        try:
            value, at = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            # A line that is cut short is noticed only on the next.
            is_cut = error.lineno > line and found[0] == "{" and not _OPENS_BLOCK.match(text, found.start())
            where = (line, "it ends too soon") if is_cut else (error.lineno, f"{error.msg}, column {error.colno}")
            raise BadImport(f"line {where[0]}: this is not JSON ({where[1]})") from None
        except (ValueError, RecursionError) as error:
            raise BadImport(f"line {line}: {error}") from None
        if isinstance(value, dict) and "role" not in value:
            value = value.get("messages", value)
        if isinstance(value, list):
            start = f"line {line}, " if line > 1 else ""
            yield from ((f"{start}item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", value
        line += text.count("\n", found.start(), at)


def _paired(line: Line, before: Sequence[Line], open_calls: dict[str, ToolCall]) -> Iterator[Line]:
    """Yield the line, after a result for each call left open. Providers refuse unpaired calls and results."""
    if isinstance(line.entry, ToolResult):
        if open_calls.pop(line.entry.call_id, None) is None:
            raise ValueError("this result follows no call with its id")
    else:
        yield from [Line(interrupted(call), before[0].at, before[0].conversation) for call in open_calls.values()]
        open_calls.clear()
        if isinstance(line.entry, AssistantMessage):
            open_calls.update({call.id: call for call in line.entry.calls})
    yield line


def _line(config: Config, fields: Any) -> Line:
    if not isinstance(fields, dict):
        raise ValueError("each message must be one object, with role and content")
    at = _TIME.validate_python(fields["timestamp"]) if fields.get("timestamp") not in (None, "") else None
    at = at and (at if at.tzinfo else at.replace(tzinfo=config.zone))
    if at and not 1 < at.year < 9999:  # a program's way to say "none", which not every time zone can show
        at = None
    if "kind" in fields and "session_id" in fields:
        entry = ENTRY.validate_python(fields)
        if isinstance(entry, AssistantMessage) and isinstance(text := fields.get("content"), str):
            entry = entry.with_text(text)  # somebody may have edited it, and not the parts
        return Line(entry, at, str(fields["session_id"]), fields.get("undone") is True)
    role, name, content = str(fields.get("role")).strip().lower(), fields.get("name") or None, fields.get("content")
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "\n".join(part["text"] for part in content)
    if role not in ("user", "human", "assistant", *_NOTE_ROLES):
        raise ValueError("role must be user, assistant, system or tool")
    if not isinstance(content, str) or not isinstance(name, str | None):
        raise ValueError(f"{'name' if isinstance(content, str) else 'content'} must be text")
    if role == "assistant":
        return Line(AssistantMessage.of(content, name=name), at, None)
    if role in _NOTE_ROLES:
        return Line(gateway_note(as_data("an imported note", content)), at, None)
    preface = f"[{plain_name(name)}]" if name else ""
    if at:
        preface = stamp(at.astimezone(config.zone), name or "someone", "imported")
    return Line(UserMessage(content=content, name=name, sent_at=at, preface=preface), at, None)


def import_lines(
    steps: bulk.Steps, config: Config, key: str, lines: Sequence[Line], *, start_afresh: bool = False
) -> None:
    """Add the lines to a session. They are written in batches, out of its view, and then all come into view at once.

    What a killed import has written is deleted by the next one.
    """
    with steps.write() as db:
        session = db.get(SessionRow, key) or inbox.open_session(db, key, **implied_by(config, key))
        if inbox.is_busy(db, key) or session.kind == "world":
            raise BadImport(f"{key} is {'a world' if session.kind == 'world' else 'at work. Import when it is idle'}.")
        session.epoch += 1
    staging = _Staging(steps, session)
    staging.discard()
    try:
        staging.write(lines)
        staging.bring_into_view(start_afresh)
    except transcript.SessionLost:
        staging.discard()
        raise BadImport(f"{key} was used meanwhile, so nothing was imported. Import when it is idle.") from None


def has_entries(db: Db, key: str) -> bool:
    """Whether a session has any entries, apart from those of an import that was killed."""
    if (session := db.get(SessionRow, key)) is None:
        return False
    is_staged = col(EntryRow.session_id).startswith(_staging_prefix(session))
    return db.exec(select(EntryRow.id).where(EntryRow.session_key == key, ~is_staged).limit(1)).first() is not None


def _staging_prefix(session: SessionRow) -> str:
    """How the ids of staged conversations start. It changes as soon as the session points to one of them."""
    return hashlib.sha256(session.session_id.encode()).hexdigest()[:8]


class _Staging:
    """An import's entries, while they are in conversations that the session does not point to."""

    def __init__(self, steps: bulk.Steps, session: SessionRow) -> None:
        self._steps, self._session = steps, session
        self._prefix = _staging_prefix(session)
        self._first_id, self._ids = self._new_id(), list[str]()
        self._draft = SessionRow(**{name: getattr(session, name) for name in SessionRow.model_fields})
        """The session as it will be."""
        with steps.store.transaction(write=False) as db:
            self._entries = transcript.conversation(db, session)
        self._is_continued = bool(self._entries)
        if not self._is_continued:
            self._draft.session_id = self._first_id

    def _new_id(self) -> str:
        return self._prefix + new_id()[:8]

    def discard(self) -> None:
        """Delete this import's entries or, before it has any, those that earlier ones have left."""
        conversation = col(EntryRow.session_id)
        left = conversation.in_(self._ids) if self._ids else conversation.startswith(self._prefix)
        staged = (EntryRow.session_key == self._session.key, left)
        with self._steps.store.transaction(write=False) as db:
            found = dict(db.exec(select(col(EntryRow.id), conversation).where(*staged)).all())
            ids = list(filter(None, found))
            sizes = search_index.sizes(db, ids)
        for batch in bulk.batches(ids, lambda id: sizes.get(id, 0), bulk.COMMAND_BATCH_CHARS):
            with self._steps.write() as db:
                # An id that another import has deleted may be in use again.
                rows = db.exec(select(col(EntryRow.id), conversation).where(col(EntryRow.id).in_(batch)))
                still = [id for id, session_id in rows if id and session_id == found[id]]
                search_index.remove_entries(db, still)
                db.exec(delete(EntryRow).where(col(EntryRow.id).in_(still)))

    def write(self, lines: Sequence[Line]) -> None:
        for place, (_, group) in enumerate(groupby(lines, key=lambda line: line.conversation)):
            if place:
                self._draft.start_afresh()
                self._draft.session_id, self._entries = self._new_id(), []
            self._ids.append(self._draft.session_id if place else self._first_id)
            undone: list[int] = []
            for batch in bulk.batches(group, _chars_of, bulk.COMMAND_BATCH_CHARS):
                with self._steps.write() as db:
                    transcript.hold(db, self._session.key, self._session.epoch)
                    middles = [self._append(db, line, undone) for line in batch]
                for addition in chain.from_iterable(middles):
                    with self._steps.write() as db:
                        long_messages.add(db, addition)

    def _append(self, db: Db, line: Line, undone: list[int]) -> Iterable[long_messages.Addition]:
        """Append a line, and return what is left to index."""
        entry = line.entry
        if isinstance(entry, Undo):  # its own ids are those of another store
            entry = Undo(entry_ids=tuple(undone))
            undone.clear()
        row = transcript.new_row(self._draft, None, entry)
        row.session_id, row.created_at = self._ids[-1], line.at or row.created_at
        transcript.append_rows(db, self._draft, [row])
        if line.is_undone and row.id:
            undone.append(row.id)
        if isinstance(entry, Compaction):
            self._entries.clear()
        self._entries.append(entry)
        return long_messages.additions(db, row.id, entry.content) if row.id and long_messages.is_long(entry) else ()

    def bring_into_view(self, start_afresh: bool) -> None:
        self._draft.context_tokens = measure(self._entries).total
        digest = _digested(self._entries) if self._draft.context_tokens > MAX_SUMMARISED_TOKENS else None
        with self._steps.write() as db:
            session = transcript.hold(db, self._session.key, self._session.epoch)
            is_changed = any(getattr(session, name) != getattr(self._session, name) for name in _OF_CONVERSATION)
            if is_changed or inbox.is_busy(db, session.key):
                raise transcript.SessionLost(session.key)
            if self._is_continued:
                first = col(EntryRow.session_id) == self._first_id
                db.exec(update(EntryRow).where(first).values(session_id=session.session_id))
            session.sqlmodel_update({name: getattr(self._draft, name) for name in _OF_CONVERSATION})
            if digest:
                transcript.append(db, session, None, digest)
            if start_afresh:
                session.start_afresh()


def _chars_of(line: Line) -> int:
    return len(line.entry.content) if isinstance(line.entry, Message) else 0


def _digested(entries: Sequence[Entry]) -> Compaction:
    view = messages_of(entries)
    start = cuts.recent_from(view, _KEPT_TOKENS)
    summary = history.digest(history.last_compaction(entries).summary, view[:start], _KEPT_TOKENS // 4)
    kept = (carried.summary_message(summary, "", _KEPT_TOKENS), *view[start:])
    return Compaction(how="digest", summary=summary, kept=kept, tokens=cuts.size_of(kept))
