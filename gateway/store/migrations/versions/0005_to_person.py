"""An address says that it is a person's with `to_person`, and no longer with an @ before the id."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_WITH_ORIGIN = ("inbox", "run", "task", "batch", "job", "approval")
_WITH_MARK = (*_WITH_ORIGIN, "outbox", "audit")


def upgrade() -> None:
    db, real = op.get_bind(), _chats_that_start_with_at()
    for table in (*_WITH_MARK, "arrival", "chatter"):
        op.add_column(table, sa.Column("to_person", sa.Boolean(), nullable=False, server_default=sa.false()))
    for table in _WITH_MARK:
        found = db.execute(sa.text(f"SELECT DISTINCT channel, chat FROM {table} WHERE chat LIKE '@%'"))
        change = f"UPDATE {table} SET to_person = true, chat = substr(chat, 2) WHERE NOT to_person"
        for channel, chat in {*map(tuple, found)} - real:
            db.execute(sa.text(f"{change} AND channel = :channel AND chat = :chat"), {"channel": channel, "chat": chat})
    for id, text in db.execute(sa.text("SELECT id, asked_at FROM approval")).all():
        address = json.loads(text)
        if address["chat"].startswith("@") and (address["channel"], address["chat"]) not in real:
            text = json.dumps(address | {"chat": address["chat"][1:], "to_person": True}, ensure_ascii=False)
            db.execute(sa.text("UPDATE approval SET asked_at = :text WHERE id = :id"), {"text": text, "id": id})


def _chats_that_start_with_at() -> set[tuple[str, str]]:
    """A plug-in's own chat id may start with @. Such a chat is known by a message that has come from it."""
    db = op.get_bind()
    chats = {*map(tuple, db.execute(sa.text("SELECT DISTINCT channel, chat FROM arrival WHERE chat LIKE '@%'")))}
    for table in _WITH_ORIGIN:  # arrivals are pruned
        for text in db.scalars(sa.text(f"SELECT DISTINCT origin FROM {table} WHERE chat LIKE '@%'")):
            if text:
                chats.add(((origin := json.loads(text))["channel"], origin["chat"]))
    return chats
