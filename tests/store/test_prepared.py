import asyncio
import threading
from collections.abc import Hashable
from contextlib import closing, nullcontext
from datetime import UTC, datetime

import pytest
from sqlalchemy import bindparam
from sqlalchemy.exc import IntegrityError, OperationalError
from sqlmodel import col, select
from sqlmodel.main import default_registry

import gateway.server.app  # noqa: F401 - it imports every table
from channels.types import Address, Button, File
from gateway.store import outbox
from gateway.store.database import Db, Store, is_outage
from gateway.store.prepared import execute
from gateway.store.tables import OutboxRow, Row

HERE = Address("telegram", "1")
AMONG = select(OutboxRow).where(col(OutboxRow.delivery_id).in_(bindparam("ids", expanding=True)))


@pytest.fixture
def store(tmp_path, url):
    with closing(Store(tmp_path, url)) as store:
        yield store
        with store.transaction() as db:
            db.exec(OutboxRow.__table__.delete())


def test_a_row_reads_as_it_does_through_the_orm(store):
    moment = datetime(2027, 1, 2, 3, 4, 5, 6, UTC)
    with store.transaction() as db:
        outbox.post(db, "a", HERE, "100% 汉字 :name ?", [Button("Yes", "/approve")], File("a.bin", b"\0\xff"))
        outbox.change(db, outbox.by_delivery_id(db, "a").id, sent_at=moment, receipts=("7",))
    with store.transaction() as db:
        ours = outbox.by_delivery_id(db, "a").model_dump()
    with store.transaction() as db:
        assert ours == db.exec(select(OutboxRow)).one().model_dump()
    assert (ours["sent_at"], ours["receipts"], ours["file_content"]) == (moment, ("7",), b"\0\xff")


def test_a_transaction_sees_and_saves_its_own_changes(store):
    with store.transaction() as db:
        for name in "abc":
            outbox.post(db, name, HERE, name)
    with store.transaction() as db:
        first = outbox.next_in_chat(db, "telegram", "1")
        assert first is outbox.by_delivery_id(db, "a") is db.exec(select(OutboxRow).where(OutboxRow.text == "a")).one()
        first.state = "failed"
        db.delete(outbox.next_in_chat(db, "telegram", "1"))
        assert outbox.next_in_chat(db, "telegram", "1").text == "c"
    with store.transaction() as db:
        assert sorted((row.text, row.state) for row in db.all(AMONG, ids=list("abc"))) == [
            ("a", "failed"),
            ("c", "pending"),
        ]
        assert db.all(AMONG, ids=[]) == []


def test_a_failed_attempt_undoes_its_change_to_a_row_that_was_read_before(store):
    with store.transaction() as db:
        outbox.post(db, "a", HERE, "before")
    with store.transaction() as db:
        row = outbox.by_delivery_id(db, "a")
        with pytest.raises(RuntimeError), db.attempt():
            row.text = "after"
            outbox.by_delivery_id(db, "a")
            raise RuntimeError
        again = outbox.by_delivery_id(db, "a")
    assert again.text == "before"


def test_an_error_is_sqlalchemys_and_holds_no_value(store):
    with pytest.raises(IntegrityError) as raised, store.transaction() as db:
        outbox.post(db, "a", HERE, "hello")
        outbox.change(db, outbox.by_delivery_id(db, "a").id, error="private", chat=None)
    assert "private" not in str(raised.value).replace(str(raised.value.orig), "")


@pytest.mark.parametrize("in_attempt", [False, True])
async def test_a_full_file_is_an_outage_that_ends_when_there_is_room(tmp_path, in_attempt):
    def fill(db):
        outbox.post(db, "a", HERE, "small")
        execute(db.connection(), "PRAGMA max_page_count = 1")
        with db.attempt() if in_attempt else nullcontext():
            outbox.change(db, outbox.by_delivery_id(db, "a").id, text="large" * 100_000)

    with closing(Store(tmp_path)) as store:
        with pytest.raises(OperationalError, match="full") as raised:
            await store.write(fill)
        assert is_outage(raised.value) and "full" in store.write_failure
        await store.read(lambda db: execute(db.connection(), "PRAGMA max_page_count = 100000"))
        await store.write(outbox.post, "b", HERE, "large" * 100_000)
        assert [row.delivery_id for row in await store.read(outbox.listing, ["pending"])] == ["b"]


async def test_a_write_whose_caller_is_cancelled_happens_and_is_announced(store):
    notifications, gate = [], threading.Event()
    store.subscribe("chat", notifications.append)
    blocking = asyncio.create_task(store.read(lambda db: gate.wait()))
    writing = asyncio.create_task(store.write(outbox.post, "a", HERE, "kept"))
    await asyncio.sleep(0)
    writing.cancel()
    gate.set()
    await asyncio.wait([blocking, writing])
    assert [row.text for row in await store.read(outbox.listing, ["pending"])] == ["kept"]
    assert notifications == [("telegram", "1")]


def test_a_change_writes_only_its_own_row_and_columns(store):
    with store.transaction() as db:
        for name in "ab":
            outbox.post(db, name, HERE, name)
    with store.transaction() as db:
        row = outbox.by_delivery_id(db, "a")
        outbox.change(db, row.id, attempts=3, error="unseen")
        row.text, row.receipts, row.error = "first", ("7",), None  # the last is what it holds already
        db.flush()
        row.text = "second"
        assert outbox.by_delivery_id(db, "a") is row
        row.text = "a"
    with store.transaction() as db:
        assert [(row.text, row.receipts, row.attempts, row.error) for row in outbox.listing(db, ["pending"])] == [
            ("a", ("7",), 3, "unseen"),
            ("b", (), 0, None),
        ]


def test_a_failed_attempt_keeps_the_changes_before_and_after_it(store):
    with store.transaction() as db:
        outbox.post(db, "a", HERE, "hello")
    with store.transaction() as db:
        row = outbox.by_delivery_id(db, "a")
        row.attempts = 1
        with pytest.raises(RuntimeError), db.attempt():
            row.text = "undone"
            db.flush()
            raise RuntimeError
        row.error = "later"
    with store.transaction() as db:
        row = outbox.by_delivery_id(db, "a")
        assert (row.attempts, row.text, row.error) == (1, "hello", "later")


@pytest.mark.parametrize("write", [Db.add, Db.insert])
def test_a_new_row_can_be_written_again_after_a_rollback(store, write):
    row = OutboxRow(delivery_id="a", channel="telegram", chat="1")
    with pytest.raises(RuntimeError), store.transaction() as db:
        write(db, row)
        db.flush()
        row.text = "changed"
        db.flush()
        raise RuntimeError
    with store.transaction() as db:
        write(db, row)
    with store.transaction() as db:
        assert [each.model_dump() for each in outbox.listing(db, ["pending"])] == [row.model_dump()]


def test_new_rows_share_no_default_that_could_change():
    tables = [mapper.class_ for mapper in default_registry.mappers if issubclass(mapper.class_, Row)]
    assert OutboxRow in tables
    for table in tables:
        assert all(isinstance(field.default, Hashable) for field in table.model_fields.values()), table
    assert OutboxRow().key != OutboxRow().key and OutboxRow(key="given").key == "given"
