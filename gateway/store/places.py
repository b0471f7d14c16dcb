"""What is remembered about channels and chats."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement
from sqlmodel import and_, col, delete, select, update

from channels.types import Address, Quote
from gateway.store import speakers
from gateway.store.database import Db, notify
from gateway.store.tables import Addressed, ChannelStateRow, ChatMoveRow, GroupHistoryRow, OutboxRow

MAX_GROUP_HISTORY = 30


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


def overhear(db: Db, address: Address, sender: str, said: Quote) -> None:
    speakers.note(db, address, sender, said.name)
    db.add(GroupHistoryRow(**columns(address), sender=sender, name=said.name, text=said.text))
    here = at(GroupHistoryRow, address)
    newest = select(GroupHistoryRow.id).where(here).order_by(col(GroupHistoryRow.id).desc()).limit(MAX_GROUP_HISTORY)
    db.exec(delete(GroupHistoryRow).where(here, col(GroupHistoryRow.id).not_in(newest)))


def take_group_history(db: Db, address: Address) -> list[Quote]:
    rows = db.exec(select(GroupHistoryRow).where(at(GroupHistoryRow, address)).order_by(col(GroupHistoryRow.id))).all()
    if rows:
        speakers.note_lines_of_namesakes(db, address, rows)
    for row in rows:
        db.delete(row)
    return [Quote(row.name, row.text) for row in rows]


def move_chat(db: Db, channel: str, old: str, new: str) -> None:
    db.merge(ChatMoveRow(channel=channel, old=old, new=new))
    db.exec(update(GroupHistoryRow).filter_by(channel=channel, chat=old).values(chat=new))
    # A preview's id means nothing in the new chat, or worse, another message.
    unsent = and_(OutboxRow.state != "sent", OutboxRow.channel == channel, OutboxRow.chat == old)
    db.exec(update(OutboxRow).where(unsent).values(chat=new, preview_id=None))
    notify(db, "chat", (channel, new))


def former_ids(db: Db, channel: str, chat: str) -> tuple[str, ...]:
    """The ids that a group had before it moved. A group moves once, so there is one at most."""
    move = db.get(ChatMoveRow, (channel, chat))
    return (move.old,) if move else ()
