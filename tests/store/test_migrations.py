import json
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command

from gateway.admin.maintenance.store_reader import open_reader
from gateway.store.database import Store
from gateway.store.schema import alembic_config
from gateway.store.tables import OutboxRow

ADA = "@ada:example.org"


def add(connection, name, **values):
    """A row with made-up values in its other required columns."""
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    number = connection.scalar(sa.select(sa.func.count()).select_from(table))
    for column in table.c:
        if not column.nullable and column.server_default is None:
            kinds = {sa.DateTime: sa.func.now(), sa.Boolean: False, sa.String: str(number)}
            values.setdefault(column.name, next((v for k, v in kinds.items() if isinstance(column.type, k)), number))
    connection.execute(table.insert().values(values))


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def test_the_mark_for_a_person_becomes_a_field_and_a_plugins_own_at_stays(tmp_path, kind, request):
    url = request.getfixturevalue("postgres").new_database() if kind == "postgres" else None
    engine = sa.create_engine(url.replace("://", "+psycopg://") if url else f"sqlite:///{tmp_path}/baton.db")
    bob = {"channel": "office", "kind": "direct", "chat": "@bob", "author": {"id": "@bob", "name": "Bob"}}
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0003")
        add(connection, "arrival", channel="office", chat=ADA)
        add(connection, "job", channel="office", chat="@bob", origin=json.dumps(bob))
        add(connection, "job", channel="slack", chat="@U1")
        for channel, chat in [("slack", "@U1"), ("slack", "C1"), *(("office", c) for c in (ADA, f"@{ADA}", "@bob"))]:
            add(connection, "outbox", channel=channel, chat=chat)
            add(connection, "approval", asked_at=json.dumps({"channel": channel, "chat": chat, "thread": None}))
    engine.dispose()
    expected = [("U1", True), ("C1", False), (ADA, False), (ADA, True), ("@bob", False)]

    with open_reader(tmp_path / "baton.db", url) as unmigrated:  # as a restore reads the store that it replaces
        replies = unmigrated.rows(OutboxRow, only=("channel", "chat"))
        assert [(row.chat, row.to_person) for row in replies] == expected

    with closing(Store(tmp_path, url)) as store, store.transaction() as db:
        read = db.connection().exec_driver_sql
        assert read("select chat, to_person from outbox order by delivery_id").all() == expected
        asked = map(json.loads, read("select asked_at from approval order by id").scalars())
        assert [(each["chat"], each.get("to_person", False)) for each in asked] == expected
        assert read("select chat, to_person from job order by id").all() == [("@bob", False), ("U1", True)]
