"""Authenticates and parses a webhook's request, and queues it as an inbox row."""

import hashlib
import hmac
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from email import message_from_bytes, policy
from typing import Any, Literal
from urllib.parse import parse_qsl

from channels.charsets import decode, decode_unless_binary
from gateway.agent.models.entries import UserMessage
from gateway.agent.prompt import plain_name, stamp
from gateway.agent.result import RunResult
from gateway.agent.tool import as_json
from gateway.config import Config, Hook
from gateway.engine.inbound import github
from gateway.routing.routes import escaped
from gateway.sessions.runs.jobs import destinations, firing
from gateway.store import inbox, jobs, scopes
from gateway.store.database import Db
from gateway.store.envelope import Envelope, HookCall, Lineage, Principal
from gateway.store.jobs import FiringRow
from gateway.store.tables import new_id
from gateway.util.text import well_formed

MAX_REQUESTS_A_MINUTE = 60
MAX_WAITING = 1000
_CALLED = (
    "Another program has called this hook. Your reply goes to the chat, or reply NO_REPLY if there is nothing to say."
)


@dataclass(frozen=True)
class Event:
    name: str
    """GitHub's event and action. Empty for another program's request."""
    text: str
    pull_request: str | None


def is_authentic(hook: Hook, headers: Mapping[str, str], body: bytes) -> bool:
    """Whether the request has the hook's bearer token or a valid signature. Headers come decoded as Latin-1."""
    secret = hook.secret.encode()
    scheme, _, token = headers.get("authorization", "").encode("latin-1").partition(b" ")
    signature = b"sha256=" + hmac.new(secret, body, hashlib.sha256).hexdigest().encode()
    # Digests are compared, so that not even the secret's length shows in the time taken.
    bears = hmac.compare_digest(hashlib.sha256(token.strip()).digest(), hashlib.sha256(secret).digest())
    signed = hmac.compare_digest(headers.get("x-hub-signature-256", "").encode("latin-1").lower(), signature)
    return (bears and scheme.lower() == b"bearer") or signed


def read_body(content_type: str, body: bytes) -> Any:
    """Parse a request's body as JSON, as a form, or else as text. This blocks."""
    message = message_from_bytes(f"Content-Type: {content_type}\n\n".encode("latin-1") + body, policy=policy.HTTP)
    if message.is_multipart():
        parts = {str(part.get_param("name", "", "content-disposition")): _part(part) for part in message.iter_parts()}
        return well_formed(parts)
    text = decode(body, message.get_content_charset())
    with suppress(ValueError, RecursionError):  # whatever it is said to be: curl -d calls everything a form
        return well_formed(json.loads(text))
    if message.get_content_type() != "application/x-www-form-urlencoded" or "=" not in text:
        return text
    fields: dict[str, str] = {}
    for name, value in parse_qsl(text, keep_blank_values=True):
        fields[name] = f"{fields[name]}, {value}" if name in fields else value
    with suppress(KeyError, ValueError, RecursionError):
        return well_formed(json.loads(fields["payload"]))  # GitHub's form
    return fields


def _part(part: Any) -> str:
    content, charset = part.get_payload(decode=True) or b"", part.get_content_charset()
    text = decode(content, charset) if charset else decode_unless_binary(content)
    return f"(the file {part.get_filename()})" if text is None or "\0" in text else text


def event_of(headers: Mapping[str, str], payload: Any, redact: Callable[[str], str]) -> Event:
    name, pull_request = headers.get("x-github-event", ""), None
    if name and isinstance(payload, dict):
        name += f".{action}" if isinstance(action := payload.get("action"), str) else ""
        pull_request, payload = github.pull_request_of(payload), github.essentials(payload)
    return Event(name, redact(payload if isinstance(payload, str) else as_json(payload)), pull_request)


def is_wanted(hook: Hook, event: str) -> bool:
    """Whether the hook takes this event. By default it takes all but GitHub's ping, which only tests the address."""
    wanted = {name.lower() for name in hook.events}
    return not wanted.isdisjoint((event.lower(), event.lower().partition(".")[0])) if wanted else event != "ping"


def scope(hook: Hook) -> scopes.Scope:
    return scopes.of_audience(f"hook:{hook.id}")


def take_in(
    db: Db, config: Config, hook: Hook, key: str | None, event: Event, now: datetime
) -> Literal["accepted", "duplicate", "limited"]:
    name = f"hook:{hook.id}"
    source_id = f"{name}:{hashlib.sha256(key.encode()).hexdigest()[:32] if key else new_id()}"
    if jobs.firing(db, FiringRow.id == source_id):
        return "duplicate"
    # Requests from long after now were taken before the clock was set back.
    since, until = now - timedelta(minutes=1), now + timedelta(seconds=10)
    if jobs.fired_between(db, name, since, until, MAX_REQUESTS_A_MINUTE) >= MAX_REQUESTS_A_MINUTE:
        return "limited"
    place, agent_id = destinations.named(db, config, hook.deliver), hook.agent_id or config.default_agent.id
    db.lock("audience", place.route.audience)
    session_key = f"{name}:pull:{escaped(event.pull_request)}" if event.pull_request else name
    inbox.open_session(db, session_key, agent_id=agent_id, kind="hook", audience=name).agent_id = agent_id
    about = f" The event is {plain_name(event.name)}." if event.name else ""
    preface = f"{stamp(now.astimezone(config.zone), f'hook {hook.id}', 'guest')} {_CALLED}{about}"
    lineage = Lineage(new_id(), agent_id, inbox.open_routed(db, place.route).key)
    envelope = Envelope(session_key, place.address, Principal(name, "guest", name), lineage, HookCall(name))
    message = UserMessage(
        content=hook.message, name=f"hook {hook.id}", sent_at=now, preface=preface, attached=event.text
    )
    row = inbox.new_row(envelope, source_id, message, run_id=new_id())
    fired = FiringRow(
        id=source_id, job_id=name, due_at=now, created_at=now, run_id=row.run_id, trigger_id=row.trigger_id
    )
    db.add(fired)
    if inbox.count_pending(db, audience=name) < MAX_WAITING:
        inbox.add(db, row)
    else:
        firing.conclude(db, config, row, fired, RunResult("limit", f"{MAX_WAITING:,} requests are waiting."), [row])
    return "accepted"
