"""Stores an admitted message: as a request in its session's inbox, or as a line of its group's history."""

from collections.abc import Sequence
from dataclasses import replace

from channels.types import Address, Attachment, Incoming, Quote
from gateway.agent.models.entries import UserMessage
from gateway.agent.prompt import spoken_lines
from gateway.backends import skills
from gateway.config import platforms
from gateway.engine.inbound import parts, wording
from gateway.engine.inbound.arrival import Arrival, original_id, source_id
from gateway.routing import Route, route
from gateway.routing.access import is_blocked
from gateway.sessions.context.sources import SENT_EARLIER
from gateway.sessions.delivery import messages
from gateway.sessions.runs import run_rows
from gateway.store import access, handoffs, inbox, outbox, places
from gateway.store.database import Db, notify
from gateway.store.envelope import Envelope, Lineage, Principal, UserTurn
from gateway.store.tables import InboxRow, SessionRow, new_id


class NeedsHistory(Exception):
    """The thread's history must be fetched first. Raising this rolls back, as a transaction can't call a platform."""


def is_addressed(db: Db, arrival: Arrival) -> bool:
    message = arrival.message
    # Only a bot in allowBots gets this far, and an alerting app mentions nobody.
    needs_no_mention = message.kind == "direct" or message.author.is_bot or not arrival.route.require_mention
    is_command = arrival.command or arrival.skill or arrival.calls_prompt
    if needs_no_mention or message.mentions_bot or is_command or arrival.amends:
        return True
    follows = arrival.route.follow_threads and platforms.get(arrival.platform).follows_threads
    if not follows or message.address.thread is None or message.mentions_others:
        return False
    return any(inbox.was_asked_at(db, each) or outbox.has_spoken_at(db, each) for each in _addresses(arrival))


def queue(db: Db, arrival: Arrival) -> None:
    """Queue a request, after any parts of it that were overheard. A run that it amends is told at once."""
    address, chosen = _destination(arrival)
    session = inbox.open_routed(db, chosen)
    if side := side_session(db, arrival):
        handoffs.enter_side(db, address, arrival.sender, side.key)  # it follows into a new thread
    if arrival.message.edit:
        places.drop_overheard(db, arrival.message.address, original_id(arrival.message))
    before = parts.take_overheard(db, arrival) if arrival.message.kind == "group" else []
    earlier = () if side else _earlier_messages(db, arrival, session)
    for message in (*before, with_skill(arrival)):
        entry = wording.user_message(arrival.config, arrival.redact, message, arrival.role, earlier)
        row = inbox_row(replace(arrival, message=message), chosen, side or session, address, entry)
        row.attachments += _quoted_files(db, arrival, message, earlier)
        row.expects_more = parts.lead_of(message, arrival.platform) is not None
        inbox.add(db, row)
        earlier = ()
    run = inbox.live_run(db, row.session_key) if arrival.amends or before else None
    if run and row.id in (each.id for each in run_rows.joining(db, run)):
        notify(db, "amendment", (run.id, row.id))


def note(db: Db, arrival: Arrival) -> None:
    """Add the message to its conversation without asking for an answer."""
    address, chosen = _destination(arrival)
    session = side_session(db, arrival) or inbox.open_routed(db, chosen)
    entry = wording.note(arrival.config, arrival.redact, arrival.message, arrival.role)
    row = inbox_row(arrival, chosen, session, address, entry)
    row.kind, row.attachments = "note", ()
    inbox.add(db, row)


def overhear(db: Db, arrival: Arrival) -> None:
    """Keep a group's message as history for the next request there."""
    message = arrival.message
    if message.kind == "group" and (text := wording.history_line(arrival.redact, message)):
        whole = wording.redacted(arrival.redact, message) if parts.lead_of(message, arrival.platform) else None
        said = Quote(message.author.name, text)
        whole, title = None if message.edit else whole, arrival.origin.chat_title
        places.overhear(db, message.address, arrival.sender, said, original_id(message), whole, title)


def with_skill(arrival: Arrival) -> Incoming:
    """Return the message, with the skill that it calls spelled out."""
    message = arrival.message
    if arrival.skill and message.command:
        return replace(message, text=skills.invocation(arrival.skill, message.command.arguments))
    if arrival.calls_prompt and message.command:  # in the one form that the run knows, however the platform writes it
        return replace(message, text=f"/{message.command.name} {message.command.arguments}".strip())
    return message


def side_session(db: Db, arrival: Arrival) -> SessionRow | None:
    key = next(filter(None, (handoffs.side_at(db, each, arrival.sender) for each in _addresses(arrival))), None)
    side = db.get(SessionRow, key) if key else None
    still_theirs = side and side.audience == arrival.route.audience
    return side if side and still_theirs and side.agent_id in arrival.config.agent_by_id else None


def inbox_row(arrival: Arrival, chosen: Route, session: SessionRow, address: Address, entry: UserMessage) -> InboxRow:
    message, origin = arrival.message, replace(arrival.origin, thread=address.thread)
    principal = Principal(arrival.sender, arrival.role, chosen.audience, origin)
    lineage = Lineage(new_id(), session.agent_id, chosen.session_key)
    envelope = Envelope(session.key, address, principal, lineage, UserTurn(message.message_id, chosen.streaming))
    attachments = () if message.author.is_bot else message.attachments
    return inbox.new_row(envelope, source_id(message), entry, attachments=attachments)


def _addresses(arrival: Arrival) -> list[Address]:
    """The message's address under each id that its chat has had, newest first."""
    return [replace(arrival.message.address, chat=chat) for chat in reversed(arrival.origin.chat_ids)]


def _destination(arrival: Arrival) -> tuple[Address, Route]:
    """Where the message is answered, which may be a thread that it or its first part has opened."""
    message, thread = arrival.message, arrival.message.address.thread
    if arrival.amends:
        thread = arrival.amends.thread
    elif message.new_thread and (message.mentions_bot or message.author.is_bot):
        thread = message.new_thread
    if thread == message.address.thread:
        return message.address, arrival.route
    chosen = route(arrival.config, replace(arrival.origin, thread=thread), arrival.role)
    return replace(message.address, thread=thread), chosen


def _earlier_messages(db: Db, arrival: Arrival, session: SessionRow) -> Sequence[Quote]:
    address = arrival.message.address
    asked = (inbox.was_asked_at(db, each, session.key) for each in _addresses(arrival))
    is_first_in_thread = address.thread and not any(asked)
    if is_first_in_thread and arrival.history is None:
        raise NeedsHistory
    group_history = places.take_group_history(db, address) if arrival.message.kind == "group" else []
    if session.key != arrival.route.session_key:  # the thread that it opens has none of the chat's notes
        group_history[:0] = [Quote("you", messages.content_of(row)) for row in outbox.posted_lately(db, address)]
    history = arrival.history if is_first_in_thread and arrival.history else ()
    return _without_blocked(db, arrival, history) or group_history


def _quoted_files(db: Db, arrival: Arrival, message: Incoming, earlier: Sequence[Quote]) -> tuple[Attachment, ...]:
    """The files of what the message forwards or replies to, and of its thread's root. The rest is in their words."""
    if message.author.is_bot:
        return ()
    root = [quote for quote in earlier[:1] if arrival.history and quote is arrival.history[0]]
    replied = _without_blocked(db, arrival, [message.quote] if message.quote else [])
    files = [file for quote in message.forwarded for file in quote.attachments]
    for quote in (*replied, *root):  # words of its own also spare the chat a complaint about a file that can't be read
        label = spoken_lines([(quote.name, SENT_EARLIER)])
        files += (replace(file, text=label) for file in quote.attachments)
    unique = {(file.file_id or file.url): file for file in files if file.has_file}
    return tuple(replace(file, is_voice_note=False) for file in unique.values())  # they are not this sender's words


def _without_blocked(db: Db, arrival: Arrival, quotes: Sequence[Quote]) -> list[Quote]:
    origins = {quote.author: replace(arrival.origin, author=quote.author) for quote in quotes if quote.author}
    if not origins:
        return list(quotes)
    grants = access.grants_for(db, *origins.values())
    blocked = {author for author, origin in origins.items() if is_blocked(arrival.config, grants, origin)}
    return [quote for quote in quotes if quote.author not in blocked]
