"""Keeps two bots from answering each other for ever. The count is read from the inbox, so a restart keeps it."""

from collections.abc import Hashable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from sqlmodel import col, select

from channels.types import Incoming
from gateway.store.database import Db
from gateway.store.envelope import UserTurn
from gateway.store.places import at
from gateway.store.tables import InboxRow, RunRow
from gateway.util.clock import now

MAX_ANSWERS = 10
QUIET_MINUTES = 9
"""A pause of this length resets a bot's count, so alerts that come ten minutes apart never add up."""
REASON = f"bots have had {MAX_ANSWERS} answers in a row here"
_MAX_READ = 1000


class _Moment(NamedTuple):
    """When a message came. The platform's clock counts too, so that a backlog of alerts is not taken for a loop."""

    written: datetime
    stored: datetime

    @classmethod
    def of(cls, row: InboxRow) -> Self:
        return cls(row.message.sent_at or row.created_at, row.created_at)

    def is_long_before(self, later: Self) -> bool:
        return max(later.written - self.written, later.stored - self.stored) >= timedelta(minutes=QUIET_MINUTES)


def is_over_limit(db: Db, message: Incoming, sender: str) -> bool:
    """Whether answering this bot's message would be one answer too many.

    The whole chat is counted, because each answer may open a new thread. So is the thread by itself, or people
    who are answered in other threads would keep a loop alive.
    """

    def requests(*where: Any) -> Iterator[InboxRow]:
        ids = db.exec(select(InboxRow.id).where(*where).order_by(col(InboxRow.id).desc()).limit(_MAX_READ)).all()
        rows = (db.get_one(InboxRow, id) for id in ids)
        return (row for row in rows if row.kind == "message" and isinstance(row.trigger, UserTurn))

    address, present = message.address, _Moment(message.sent_at, now())
    in_chat = (InboxRow.channel == address.channel) & (InboxRow.chat == address.chat)
    coming = (sender, message.new_thread or address.thread)
    if not any(_is_too_many(db, coming, present, requests(place)) for place in (in_chat, at(InboxRow, address))):
        return False
    # A bot that is back after a pause has no part in the others' loop.
    last = next(requests(in_chat, InboxRow.sender == sender), None)
    return last is None or not _Moment.of(last).is_long_before(present)


def _is_too_many(db: Db, coming: Hashable, present: _Moment, newest_first: Iterable[InboxRow]) -> bool:
    """Whether `coming` exceeds `MAX_ANSWERS`. A run is one answer, as are a sender's waiting messages in a thread."""
    answers, oldest = {coming}, present
    oldest_of: dict[str, _Moment] = {}  # by bot, so that two bots' hourly alerts don't add up either
    for row in newest_first:
        moment = _Moment.of(row)
        if not (row.origin and row.origin.author.is_bot) or moment.is_long_before(oldest):
            return False
        if moment.is_long_before(oldest_of.get(row.sender, present)) or _said_nothing(db, row):
            continue
        answers.add(row.run_id or (row.id if row.state == "done" else (row.sender, row.thread)))
        if len(answers) > MAX_ANSWERS:
            return True
        oldest = oldest_of[row.sender] = moment
    return False


def _said_nothing(db: Db, row: InboxRow) -> bool:
    """Whether the row's run was silent and called no tool. A tool may post a file, or start a child that writes."""
    run = db.get(RunRow, row.run_id) if row.run_id else None
    return run is not None and run.outcome == "silent" and run.steps <= 1
