import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from alembic import command
from pydantic import TypeAdapter
from sqlmodel import SQLModel

from channels.types import Author, Question
from gateway.admin.maintenance.store_reader import open_reader, sent_between
from gateway.agent.models.entries import ENTRY, UserMessage
from gateway.routing import Origin
from gateway.store import locks
from gateway.store.columns import ListJson
from gateway.store.database import Store
from gateway.store.schema import StoreError, alembic_config, revision_of
from gateway.store.tables import ArrivalRow, InboxRow, OutboxRow, Version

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


def test_times_keep_their_microseconds_and_are_found_in_either_format(tmp_path):
    times = [datetime(2026, 5, day, 23, 59, 59, 999_999 // day, UTC) for day in (1, 20)]
    engine = sa.create_engine(f"sqlite:///{tmp_path}/baton.db")
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0002")
        for time in times:
            add(connection, "arrival", sent_at=time)
    engine.dispose()
    for _ in ("as text", "as numbers"):
        with open_reader(tmp_path / "baton.db", None) as reader:
            assert [row.sent_at for row in reader.rows(ArrivalRow, sent_between(times[0]))] == times
            assert [row.sent_at for row in reader.rows(ArrivalRow, sent_between(times[1]))] == times[1:]
            assert [row.sent_at for row in reader.rows(ArrivalRow, sent_between(times[0], times[0]))] == times[:1]
        Store(tmp_path).close()


def old_store(folder):
    engine = sa.create_engine(f"sqlite:///{folder}/baton.db", poolclass=sa.NullPool)
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0002")
    return engine


def test_a_store_is_not_migrated_under_an_older_baton(tmp_path):
    old_store(tmp_path)
    lock = locks.take_worker_lock(tmp_path)
    with pytest.raises(StoreError, match=r"An older Baton is running .*format 0002"):
        Store(tmp_path)
    lock.release()
    Store(tmp_path).close()


def test_a_migration_that_fails_leaves_no_copy_and_two_at_once_leave_one(tmp_path):
    with old_store(tmp_path).connect() as connection:
        connection.exec_driver_sql("CREATE TABLE fragment (id)")
        with pytest.raises(StoreError, match="fragment already exists"):
            Store(tmp_path)
        assert revision_of(connection) == "0002" and not list(tmp_path.glob("backups/*"))
        connection.exec_driver_sql("DROP TABLE fragment")
    with ThreadPoolExecutor() as pool:
        for store in list(pool.map(Store, [tmp_path] * 2)):
            store.close()
    assert [path.name[:11] for path in tmp_path.glob("backups/*")] == ["format-0002"]


AT = datetime(2026, 5, 1, tzinfo=UTC)
AUTHOR = Author("7", "Ada", True, ("mod",), "T1", ("B1",), True)
ORIGIN = Origin("slack", "group", "C1", AUTHOR, "1.2", "T2", True, ("C0",), "Chat", "Topic", "E1")
MESSAGE = UserMessage(content="hi", name="Ada", sent_at=AT, preface="p", note=True, attached="a", tag="t")


@pytest.mark.parametrize(
    ("column", "value", "stored"),
    [
        (InboxRow.origin, Origin("a", "direct", "7", Author("7", "Ada")), '["a","direct","7",["7","Ada"]]'),
        (
            InboxRow.origin,
            ORIGIN,
            '["slack","group","C1",["7","Ada",true,["mod"],"T1",["B1"],true],"1.2","T2",true,["C0"],"Chat","Topic","E1"]',
        ),
        (InboxRow.message, MESSAGE, '["hi","Ada","2026-05-01T00:00:00Z","p",true,"a",[],"t"]'),
        (ArrivalRow.version, Version(1, 2, True, AT, "piece", "e"), '[1,2,true,"2026-05-01T00:00:00Z","piece","e"]'),
        (OutboxRow.question, Question("1", "7", "direct", "2"), '["1","7","direct","2"]'),
    ],
)
def test_the_fields_that_are_stored_as_lists_keep_their_order(column, value, stored):
    assert column.type.process_bind_param(value, None) == stored
    assert column.type.process_result_value(stored, None) == value


STORED_FIELDS = {
    "AssistantMessage": 'kind="assistant" parts=[] model="" origin="" drops_thinking=false '
    'usage={"input_tokens":0,"output_tokens":0,"reasoning_tokens":0,"cached_tokens":0,"cache_write_tokens":0,"cost":null,"estimated":false}'
    " name=null cut=null in_answer=false",
    "Author": "id name is_bot=false roles=[] team=null aliases=[] is_anonymous=false",
    "Compaction": 'kind="compaction" how="summary" summary="" kept=[] files_read=[] files_written=[] scale=1 tokens=0',
    "Flush": 'kind="flush"',
    "Header": 'kind="header" model system tools=[]',
    "Image": "media_type data",
    "Origin": "channel kind chat author thread=null space=null private_thread=false former_chats=[] "
    "chat_title=null thread_title=null organisation=null",
    "ProviderPart": 'type="provider" block',
    "Question": "id author kind message_id=null",
    "Text": 'type="text" text commentary=false provider_fields={}',
    "Thinking": 'type="thinking" text="" provider_fields={} bound_to=""',
    "ToolCall": 'type="call" id name arguments provider_fields={} problem=""',
    "ToolResult": 'kind="result" call_id name content is_error=false files_read=[] files_written=[] images=[]'
    ' tools_loaded=[] compact_for=""',
    "ToolSchema": "name description parameters",
    "Undo": 'kind="undo" entry_ids=[]',
    "Usage": "input_tokens=0 output_tokens=0 reasoning_tokens=0 cached_tokens=0 cache_write_tokens=0 "
    "cost=null estimated=false",
    "UserMessage": 'kind="user" content name=null sent_at=null preface="" note=false attached="" images=[] tag=""',
    "Version": "words files mentions at lead=null edit_id=null",
}


def defaults_in(adapter):
    """Each class's fields in their order, with `=` and the JSON of a default."""
    schema = adapter.json_schema()
    shapes = {shape["title"]: shape for shape in [schema, *schema.get("$defs", {}).values()] if "properties" in shape}
    return {
        title: " ".join(
            name + (f"={json.dumps(field['default'], separators=',:')}" if "default" in field else "")
            for name, field in shape["properties"].items()
        )
        for title, shape in shapes.items()
    }


def test_what_rows_leave_out_keeps_its_default_and_its_place():
    """A new field goes at the end, here too. Any other change alters stored rows, and needs a migration."""
    lists = {
        c.type.shape for table in SQLModel.metadata.tables.values() for c in table.c if isinstance(c.type, ListJson)
    }
    found = {}
    for adapter in (ENTRY, *map(TypeAdapter, lists)):
        found |= defaults_in(adapter)
    assert found == STORED_FIELDS
