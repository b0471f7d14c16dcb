"""Applies an edit to what became of the original message: its request, its conversation or its line of history."""

import zlib
from dataclasses import replace
from datetime import timedelta

from channels.types import Incoming
from gateway.agent.prompt import SPOKEN
from gateway.engine.inbound import parts, queueing, wording
from gateway.engine.inbound.arrival import Arrival, Verdict, original_id, source_id
from gateway.store import inbox, outbox
from gateway.store.database import Db
from gateway.store.tables import ArrivalRow, InboxRow, Version

_REMEMBERED = timedelta(days=7)
"""A younger message that has no record was never heard. An older one may have been answered, and then pruned."""
_NOT_RUN = "I don't run edited commands. Send it as a new message."


def version_of(arrival: Arrival) -> Version:
    message = arrival.message
    words = [message.text, *(quote.text for quote in message.forwarded)]
    files = [
        (file.name, file.size, file.text) for file in message.attachments
    ]  # ids and addresses change by themselves
    words_sum, files_sum = (zlib.crc32(repr(each).encode()) for each in (words, files))
    lead = parts.lead_of(message, arrival.platform)
    return Version(words_sum, files_sum, message.mentions_bot, message.sent_at, lead)


def original_of(db: Db, message: Incoming) -> ArrivalRow | None:
    return db.get(ArrivalRow, original_id(message)) if message.edit else None


def is_news(original: ArrivalRow, arrival: Arrival) -> bool:
    """Whether the edit is its author's, is not overtaken by a later one, and changes what the model would read."""
    if original.sender != arrival.sender:
        return False
    old, new = original.version, version_of(arrival)
    if old is None:
        return True
    is_overtaken = old.at - new.at >= timedelta(seconds=1)  # an edit's time may be cut to whole seconds
    return not is_overtaken and ((new.words, new.files) != (old.words, old.files) or new.mentions > old.mentions)


def is_first_heard(message: Incoming) -> bool:
    """Whether an edit of an unknown message counts as that message, as where a platform passes on only mentions."""
    assert message.edit
    is_recent = message.sent_at - message.edit.original_sent_at < _REMEMBERED
    return is_recent and message.kind == "group" and message.mentions_bot and not message.command


def linked(db: Db, arrival: Arrival) -> Arrival:
    """Return the arrival with the inbox row that holds the message's latest version, if it was for the bot."""
    if (original := original_of(db, arrival.message)) is None:
        return arrival
    edit_id = original.version and original.version.edit_id
    latest = source_id(replace(arrival.message, id=edit_id)) if edit_id else original.source_id
    return replace(arrival, amends=inbox.by_source(db, latest))


def apply(db: Db, arrival: Arrival) -> Verdict:
    """Correct the request if it is still open, start one if the edit adds a mention, and otherwise note the edit."""
    message, row, original = arrival.message, arrival.amends, original_of(db, arrival.message)
    if arrival.command or (original and original.fate == "answered"):
        outbox.post(db, f"reply:{source_id(message)}", message.address, _NOT_RUN, answers=message)
        return "answered", "an edited command"
    is_open = row is not None and row.kind == "message" and row.state != "done"
    has_same_files = bool(original and original.version and original.version.files == version_of(arrival).files)
    if row and is_open and row.state != "taken" and has_same_files and SPOKEN not in row.message.attached:
        _rewrite(arrival, row)
        return "noted", "it corrected a request that was waiting"
    adds_mention = _adds_mention(message, original)
    if original:
        original.version = replace(original.version or version_of(arrival), edit_id=message.id)
    if is_open and has_same_files:  # they have been read, and a transcript paid for
        queueing.queue(db, replace(arrival, message=replace(message, attachments=(), quote=None, forwarded=())))
    elif is_open or adds_mention:
        queueing.queue(db, arrival)
    else:
        queueing.note(db, arrival)
        return "noted", "it edited a message whose turn was over"
    return "queued", ""


def remember(original: ArrivalRow, arrival: Arrival) -> None:
    """Record the edit as the message's latest version. A mention that is taken out and put back asks nothing new."""
    new, old = version_of(arrival), original.version
    original.version = replace(new, mentions=new.mentions or old.mentions, edit_id=old.edit_id) if old else new


def _rewrite(arrival: Arrival, row: InboxRow) -> None:
    content = wording.content(arrival.redact, queueing.with_skill(arrival))
    row.message = row.message.model_copy(update={"content": content, "note": False})


def _adds_mention(message: Incoming, original: ArrivalRow | None) -> bool:
    if original is None or not message.mentions_bot or message.author.is_bot:
        return False
    return not original.version.mentions if original.version else original.fate == "overheard"
