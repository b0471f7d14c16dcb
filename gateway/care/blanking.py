"""Taking one person's words out of conversations that they share with others."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar, cast

from sqlmodel import col, select

from channels.types import Author
from gateway.agent.entries import Compaction, Entry, ToolResult, UserMessage
from gateway.agent.prompt import plain_name
from gateway.care.removal import Removal
from gateway.store.database import Db
from gateway.store.speakers import SpeakerRow
from gateway.store.tables import ArrivalRow, ChatterRow, EntryRow, InboxRow, RunRow
from gateway.store.tasks import BatchRow, TaskRow

ERASED = "erased"
BLANK = UserMessage(content="[erased]")
E = TypeVar("E", bound=Entry)


@dataclass(frozen=True)
class _Voice:
    """How one person's words are known in one audience."""

    sent: set[tuple[str | None, datetime | None]]
    """The name and time of each of their messages, which its copies keep."""
    names: set[str]
    """Those that nobody else has used there. A quoted line carries nothing but a name."""

    def without(self, text: str) -> str:
        if not self.names:
            return text
        names = "|".join(re.escape(plain_name(name)) for name in self.names)
        return re.sub(rf"(?m)^(?:{names})(?: on \d{{4}}-\d\d-\d\d)?: .*(?:\n  .*)*", BLANK.content, text)

    def blanked(self, entry: E) -> E:
        change: dict[str, Any] = {}
        if isinstance(entry, Compaction):
            change = {"summary": self.without(entry.summary), "kept": tuple(map(self.blanked, entry.kept))}
        elif isinstance(entry, UserMessage) and ((entry.name, entry.sent_at) in self.sent or entry.name in self.names):
            change = BLANK.model_dump()
        elif isinstance(entry, UserMessage):
            change = {"preface": self.without(entry.preface)}
            change |= {"content": self.without(entry.content)} if entry.note else {}
        elif isinstance(entry, ToolResult):
            change = {"content": self.without(entry.content)}
        return cast(E, entry.model_copy(update=change))


def blank(removal: Removal, sender: str, own_audiences: list[str]) -> None:
    db = removal.db
    heard = select(ArrivalRow.channel, ArrivalRow.chat).where(ArrivalRow.sender == sender)
    asked = select(InboxRow.channel, InboxRow.chat).where(InboxRow.sender == sender)
    asked = asked.where(col(InboxRow.audience).not_in(own_audiences))
    names, audiences = _names(db, InboxRow.sender == sender), set[str]()
    for channel, chat in {*db.exec(heard.distinct()), *db.exec(asked.distinct())}:
        here = (InboxRow.channel == channel, InboxRow.chat == chat)
        audiences.update(db.exec(select(InboxRow.audience).where(*here).distinct()))
        theirs = col(ChatterRow.name).in_(_only_theirs(names, _names(db, *here, InboxRow.sender != sender)))
        removal.delete("overheard lines", ChatterRow, ChatterRow.channel == channel, ChatterRow.chat == chat, theirs)
    for audience in audiences.difference(own_audiences):
        others = _names(db, InboxRow.audience == audience, InboxRow.sender != sender)
        _blank_audience(removal, sender, audience, _only_theirs(names, others))
    removal.delete("names", SpeakerRow, SpeakerRow.sender == sender)
    for table in (InboxRow, RunRow, TaskRow, BatchRow):
        for work in db.exec(select(table).where(table.sender == sender)).all():
            origin = work.origin and replace(work.origin, author=Author(ERASED, ERASED))
            work.sqlmodel_update({"sender": ERASED, "origin": origin})


def _names(db: Db, *conditions: Any) -> set[str]:
    return {
        origin.author.name for origin in db.exec(select(col(InboxRow.origin)).where(*conditions).distinct()) if origin
    }


def _only_theirs(names: set[str], others: set[str]) -> set[str]:
    return {name for name in names if plain_name(name) not in set(map(plain_name, others))}


def _blank_audience(removal: Removal, sender: str, audience: str, names: set[str]) -> None:
    db = removal.db
    rows = db.exec(select(InboxRow).where(InboxRow.audience == audience)).all()
    times = {(row.message.name, row.message.sent_at, row.sender == sender) for row in rows if row.message.sent_at}
    voice = _Voice({(name, at) for name, at, is_theirs in times if is_theirs}, names)
    for row in rows:
        if row.sender == sender and row.state == "done":
            row.message, row.attachments, row.call, row.fallback = BLANK, (), None, ""
        elif (message := voice.blanked(row.message)) != row.message:
            row.message = message
    gone = []
    for entry in db.exec(select(EntryRow).where(EntryRow.audience == audience, EntryRow.kind != "header")).all():
        if (blanked := voice.blanked(entry.entry)) != entry.entry:
            gone += [entry.id] if blanked == BLANK else []
            entry.entry = blanked
            removal.counts["entries in shared conversations, blanked"] += 1
    removal.unindex(gone)
