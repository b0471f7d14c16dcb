"""Reads OpenClaw's sessions, from an agent's database or from its JSON Lines files."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import zstandard

from channels.charsets import decode
from gateway.admin.openclaw.plan import Data
from gateway.admin.openclaw.roster import Agent
from gateway.admin.openclaw.source import Source, object_in

_MAX_EVENT_BYTES = 4 * 2**20
_CONTEXT = re.compile(r"(?ms)^([^\n]*(?:\(untrusted[^\n]*\):|⟦openclaw:ctx⟧:?)) *\n```json\n(.*?)\n```\s*")
_REPLY_TAG = re.compile(r"\[\[ *(reply_to[^\]\n]*|audio_as_voice) *\]\] *")


@dataclass(frozen=True)
class Session:
    key: str
    entry: Data
    """What OpenClaw noted about it, such as its channel and account."""
    conversations: list[list[Data]]
    """Oldest first. Each message has the fields that `baton sessions import` takes."""


def sessions_of(source: Source, agent: Agent) -> Iterator[Session]:
    stored = source.rows(agent.database, "session_nodes") or []
    windows = source.rows(agent.database, "session_windows", "order by rowid") or []
    for node in stored:
        key, current = node["session_key"], node["current_session_id"]
        earlier = [each["session_id"] for each in windows if each["session_key"] == key]
        conversations: list[list[Data]] = []
        for id in [*(id for id in earlier if id != current), current]:
            rows = source.rows(agent.database, "transcript_events", "where session_id = ? order by seq", id) or ()
            conversations += _conversations(source, key, map(_event_in, rows))
        yield Session(key, object_in(node.get("entry_json")), conversations)
    written = source.config.section("session").text("store") or "agents/{agentId}/sessions/sessions.json"
    index = source.path(written.replace("{agentId}", agent.id))
    unclaimed, known = set(index.parent.glob("*.jsonl*")), {node["session_key"] for node in stored}
    for key, entry in source.json(index).items():
        entry = entry if isinstance(entry, dict) else {}
        # The folder may have moved since the file's path was noted.
        names = [re.split(r"[/\\]", str(entry.get("sessionFile")))[-1], f"{entry.get('sessionId')}.jsonl"]
        file = next((index.parent / name for name in names if index.parent / name in unclaimed), None)
        unclaimed -= {file}
        is_others = key.startswith("agent:") and not key.startswith(f"agent:{agent.id}:")
        if key not in known and not is_others:
            yield Session(key, entry, _conversations(source, key, _events_in(file)) if file else [])
    if unclaimed:
        why = "no session names them any more, so it is not known whose they are"
        source.report.leave(f"{len(unclaimed)} older transcript files in {index.parent}", why)


def _events_in(file: Path) -> Iterator[Data]:
    data = file.read_bytes()
    # A write that was cut inside a character must not make all the rest look like another encoding.
    text = data.decode(errors="replace") if data.startswith(b'{"') else decode(data)
    return (object_in(line) for line in text.split("\n") if line.strip())


def _event_in(row: Data) -> Data:
    try:
        packed = row.get("event_zstd") or b""
        return object_in(row["event_json"] or zstandard.ZstdDecompressor().stream_reader(packed).read(_MAX_EVENT_BYTES))
    except zstandard.ZstdError:
        return {}


def _conversations(source: Source, key: str, events: Iterable[Data]) -> list[list[Data]]:
    """Return the messages that lead to the last event. A damaged event is an empty one."""
    listed = list(events)
    if damaged := listed.count({}):
        source.report.leave(f"{damaged} of the lines of {key}", "they are damaged or half-written")
    parts: list[list[Data]] = [[]]
    for event in _branch([event for event in listed if event]):
        if event.get("type") == "reset":
            parts.append([])
        elif event.get("type") == "compaction" and event.get("summary"):
            parts[-1:] = _compacted(parts[-1], event)
        else:
            parts[-1].append(event)
    return [list(filter(None, map(_message, part))) for part in parts]


def _compacted(events: list[Data], compaction: Data) -> list[list[Data]]:
    """What was summed up becomes an earlier conversation. Otherwise the first turn would pay to sum it up again."""
    ids, first = [event.get("id") for event in events], compaction.get("firstKeptEntryId")
    at = ids.index(first) if first and first in ids else len(ids)
    began = next(iter(events[at:]), compaction).get("timestamp")
    return [events[:at], [compaction | {"timestamp": began}, *events[at:]]]


def _branch(events: list[Data]) -> list[Data]:
    """Follow the parents back from the last event, which leaves out what was retried or rewound."""
    places = {str(event.get("id")): at for at, event in enumerate(events)}
    at = max((at for at, event in enumerate(events) if event.get("appendMode") != "side"), default=-1)
    branch = []
    while at >= 0:
        branch.append(event := events[at])
        key = "targetId" if event.get("type") == "leaf" else "parentId"
        if key in event and event[key] is None and (key == "targetId" or event.get("type") != "message"):
            break
        at = min(places.get(str(event[key]), at) if event.get(key) else at, at - 1)  # a lost parent was just before
    return branch[::-1]


def _message(event: Data) -> Data | None:
    if event.get("type") == "compaction" and event.get("summary"):
        summary = f"A summary of the conversation so far:\n{event['summary']}"
        return {"role": "system", "name": None, "content": summary, "timestamp": _time(event["timestamp"])}
    message = event.get("message")
    if event.get("type") != "message" or not isinstance(message, dict):
        return None
    role, content = message.get("role"), message.get("content")
    if isinstance(content, list):
        parts = (part for part in content if isinstance(part, dict) and part.get("type") == "text")
        content = "\n".join(str(part.get("text") or "") for part in parts)
    if role not in ("user", "assistant") or not isinstance(content, str):
        return None
    name = None
    if role == "user":
        noted = message.get("__openclaw")
        facts = dict(noted) if isinstance(noted, dict) else {}
        for title, block in _CONTEXT.findall(content):
            facts = (object_in(block) if title.startswith(("Conversation info", "Sender")) else {}) | facts
        names = (facts.get(key) for key in ("senderName", "name", "sender", "senderId", "sender_id", "id"))
        name = next((str(each) for each in names if each and isinstance(each, str | int)), None)
    text = (_CONTEXT if role == "user" else _REPLY_TAG).sub("", content).strip()
    at = _time(event.get("timestamp") or message.get("timestamp"))
    return {"role": role, "name": name, "content": text, "timestamp": at} if text else None


def _time(written: object) -> str | None:
    try:
        if isinstance(written, int | float):
            return datetime.fromtimestamp(written / 1000, UTC).isoformat()
        return datetime.fromisoformat(str(written)).astimezone(UTC).isoformat()
    except (ValueError, OverflowError, OSError):
        return None
