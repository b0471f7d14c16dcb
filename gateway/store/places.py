"""What is remembered about channels and chats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, bindparam
from sqlmodel import and_, col, delete, select, update

from channels.types import Address, Incoming, Quote
from gateway.store import speakers
from gateway.store.database import Db, notify
from gateway.store.tables import Addressed, ChannelStateRow, ChatMoveRow, GroupHistoryRow, OutboxRow

MAX_GROUP_HISTORY = 30
_MOVE_FROM = select(ChatMoveRow).where(ChatMoveRow.channel == bindparam("channel"), ChatMoveRow.old == bindparam("old"))


def at(table: type[Addressed], address: Address) -> ColumnElement[bool]:
    return and_(*(getattr(table, name) == value for name, value in columns(address).items()))


def columns(address: Address) -> dict[str, Any]:
    return dict(vars(address))


def load_state(db: Db, channel: str) -> dict[str, str]:
    return {row.key: row.value for row in db.exec(select(ChannelStateRow).where(ChannelStateRow.channel == channel))}


def save_state(db: Db, channel: str, changes: Mapping[str, str | None]) -> None:
    for key, value in changes.items():
        if value is not None:
            db.merge(ChannelStateRow(channel=channel, key=key, value=value))
        elif row := db.get(ChannelStateRow, (channel, key)):
            db.delete(row)


def overhear(
    db: Db, address: Address, sender: str, said: Quote, source_id: str, whole: Incoming | None, title: str | None = None
) -> None:
    """Add a line to a group's history, or correct the line that this message already has."""
    speakers.note(db, address, sender, said.name)
    if line := db.exec(select(GroupHistoryRow).where(_line_of(address, source_id))).first():
        line.text, line.whole = said.text, None
        return
    known: dict[str, Any] = {"sender": sender, "source_id": source_id, "whole": whole, "chat_title": title}
    db.add(GroupHistoryRow(**columns(address), name=said.name, text=said.text, **known))
    here = at(GroupHistoryRow, address)
    newest = select(GroupHistoryRow.id).where(here).order_by(col(GroupHistoryRow.id).desc()).limit(MAX_GROUP_HISTORY)
    db.exec(delete(GroupHistoryRow).where(here, col(GroupHistoryRow.id).not_in(newest)))


def _line_of(address: Address, source_id: str) -> ColumnElement[bool]:
    return and_(at(GroupHistoryRow, address), GroupHistoryRow.source_id == source_id)


def drop_overheard(db: Db, address: Address, source_id: str) -> None:
    db.exec(delete(GroupHistoryRow).where(_line_of(address, source_id)))


def group_history(db: Db, address: Address) -> Sequence[GroupHistoryRow]:
    return db.exec(select(GroupHistoryRow).where(at(GroupHistoryRow, address)).order_by(col(GroupHistoryRow.id))).all()


def take_group_history(db: Db, address: Address) -> list[Quote]:
    rows = group_history(db, address)
    if rows:
        speakers.note_lines_of_namesakes(db, address, rows)
    for row in rows:
        db.delete(row)
    return [Quote(row.name, row.text) for row in rows]


def move_chat(db: Db, channel: str, old: str, new: str) -> None:
    if new in (old, *former_ids(db, channel, old)):  # a loop of ids would have no first one
        return
    db.merge(ChatMoveRow(channel=channel, old=old, new=new))
    db.exec(update(GroupHistoryRow).filter_by(channel=channel, chat=old).values(chat=new))
    # A preview's or a question's id means nothing in the new chat, or worse, another message.
    unsent = and_(OutboxRow.state != "sent", OutboxRow.channel == channel, OutboxRow.chat == old)
    db.exec(update(OutboxRow).where(unsent).values(chat=new, preview_id=None, question=None))
    notify(db, "chat", (channel, new))


def former_ids(db: Db, channel: str, chat: str) -> tuple[str, ...]:
    """The ids that a group had before it moved, oldest first."""
    move = db.get(ChatMoveRow, (channel, chat))
    return (*former_ids(db, channel, move.old), move.old) if move else ()


def current(db: Db, address: Address) -> Address:
    """The address under the id that its chat has now."""
    move = db.first(_MOVE_FROM, channel=address.channel, old=address.chat)
    return current(db, replace(address, chat=move.new)) if move else address
