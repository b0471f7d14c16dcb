"""Imports a conversation from JSON Lines or an array of `{role, name?, content, timestamp?}`, or Baton's export."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

from pydantic import TypeAdapter, ValidationError

from channels.types import DIRECT_TOPIC
from gateway.agent.calls import interrupted
from gateway.agent.models.entries import ENTRY, AssistantMessage, Compaction, Entry, ToolCall, ToolResult, UserMessage
from gateway.agent.prompt import as_data, gateway_note, messages_of, plain_name, stamp
from gateway.agent.sizes import measure
from gateway.config import Config, platforms
from gateway.sessions.context import carried, cuts, history
from gateway.store import inbox, transcript
from gateway.store.database import Db
from gateway.store.tables import SessionRow
from gateway.util.secrets import Redactor
from gateway.util.text import decode_unless_binary, plain_newlines, well_formed

MAX_SUMMARISED_TOKENS = 300_000
"""An import above this size starts with a digest, or its first turn would pay for summarising all of it."""
_KEPT_TOKENS = 4000
_BATCH_ROWS = 1000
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


def implied_by(config: Config, key: str) -> dict[str, str]:
    """Return the agent, kind and audience that a chat's session key implies."""
    prefix, agent_id, place = (*key.split(":", 2), "", "")[:3]
    if prefix == "agent" and agent_id not in config.agent_by_id:
        raise BadImport(f"There is no agent {agent_id!r}. The agents are: {', '.join(config.agent_by_id)}.")
    if prefix == "agent" and place == config.session.main_key:
        return {"agent_id": agent_id, "kind": "main", "audience": "owner"}
    chat = _CHAT_KEY.fullmatch(place)
    names = (*config.channels, *platforms.entry_points())
    if prefix == "agent" and chat and chat[1] in names and (chat[2] == "group" or not chat[4]):
        thread = (chat[4] or "").rpartition(":")[2]
        private = f":thread:{thread}" if thread.startswith(DIRECT_TOPIC) else ""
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
    if "kind" in fields and "session_id" in fields:
        return Line(ENTRY.validate_python(fields), at, str(fields["session_id"]))
    role, name, content = str(fields.get("role")).strip().lower(), fields.get("name") or None, fields.get("content")
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "\n".join(part["text"] for part in content)
    if role not in ("user", "human", "assistant", *_NOTE_ROLES):
        raise ValueError("role must be user, assistant, system or tool")
    if not isinstance(content, str) or not isinstance(name, str | None):
        raise ValueError(f"{'name' if isinstance(content, str) else 'content'} must be text")
    if role == "assistant":
        return Line(AssistantMessage(content=content, name=name), at, None)
    if role in _NOTE_ROLES:
        return Line(gateway_note(as_data("an imported note", content)), at, None)
    preface = f"[{plain_name(name)}]" if name else ""
    if at:
        preface = stamp(at.astimezone(config.zone), name or "someone", "imported")
    return Line(UserMessage(content=content, name=name, sent_at=at, preface=preface), at, None)


def store_lines(db: Db, config: Config, key: str, lines: Sequence[Line]) -> None:
    session = db.get(SessionRow, key) or inbox.open_session(db, key, **implied_by(config, key))
    if inbox.is_busy(db, key) or session.kind == "world":
        raise BadImport(f"{key} is {'a world' if session.kind == 'world' else 'at work. Import when it is idle'}.")
    session.epoch += 1
    for place, (_, group) in enumerate(groupby(lines, key=lambda line: line.conversation)):
        if place:
            session.start_afresh()
        conversation = list(group)
        for start in range(0, len(conversation), _BATCH_ROWS):
            rows = [transcript.new_row(session, None, line.entry) for line in conversation[start : start + _BATCH_ROWS]]
            for row, line in zip(rows, conversation[start:], strict=False):
                row.created_at = line.at or row.created_at
            transcript.append_rows(db, session, rows)
    entries = transcript.conversation(db, session)
    session.context_tokens = measure(entries).total
    if session.context_tokens > MAX_SUMMARISED_TOKENS:
        transcript.append(db, session, None, _digested(entries))


def _digested(entries: Sequence[Entry]) -> Compaction:
    view = messages_of(entries)
    start = cuts.recent_from(view, _KEPT_TOKENS)
    summary = history.digest(history.last_compaction(entries).summary, view[:start], _KEPT_TOKENS // 4)
    kept = (carried.summary_message(summary, "", _KEPT_TOKENS), *view[start:])
    return Compaction(how="digest", summary=summary, kept=kept, tokens=cuts.size_of(kept))
