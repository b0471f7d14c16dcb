"""A turn takes less room: partial indexes, times as numbers on SQLite, and each word once in the search index."""

import sqlalchemy as sa
from alembic import op

from gateway.store.columns import as_microseconds
from gateway.store.database import Db
from gateway.store.search import search_index

revision = "0017"
down_revision = "0016"

_PARTIAL_INDEXES = {
    "ix_inbox_state": "inbox (state, session_key, id) WHERE state != 'done'",
    "ix_outbox_state": "outbox (state, channel, chat, id) WHERE state != 'sent'",
    "ix_outbox_run_id": "outbox (run_id) WHERE run_id IS NOT NULL",
    "ix_entry_kind": "entry (session_id, kind, id) "
    "WHERE kind != 'user' AND kind != 'assistant' AND kind != 'result' AND kind != 'header'",
}


def upgrade() -> None:
    op.drop_index("ix_run_state")  # ix_run_one_live holds the runs that are looked up by state
    for name, definition in _PARTIAL_INDEXES.items():
        op.drop_index(name)
        op.execute(f"CREATE INDEX {name} ON {definition}")
    if op.get_bind().dialect.name == "sqlite":
        _times_to_numbers()
    with Db(op.get_bind()) as db:
        search_index.rebuild(db)


def _times_to_numbers() -> None:
    schema = sa.inspect(op.get_bind())
    for table in schema.get_table_names():
        if times := [each["name"] for each in schema.get_columns(table) if isinstance(each["type"], sa.DateTime)]:
            changes = ", ".join(f"{name} = {as_microseconds(name)}" for name in times)
            op.execute(f'UPDATE "{table}" SET {changes}')
