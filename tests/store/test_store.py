from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlmodel import SQLModel, select

import gateway.server.app
import gateway.store.removals
import gateway.store.tokens  # noqa: F401 - these import every table
from channels.types import Address
from gateway.agent.models.entries import UserMessage
from gateway.store import inbox, outbox, transcript
from gateway.store.database import Store
from gateway.store.schema import StoreError, alembic_config, known_revisions
from gateway.store.search import search_index
from gateway.store.tables import EntryRow, InboxRow, OutboxRow, RunRow, new_id

HERE = Address("telegram", "1")


@pytest.fixture
def store(tmp_path, url):
    with closing(Store(tmp_path / "state", url)) as store:
        yield store
        with store.transaction() as db:
            for table in SQLModel.metadata.tables.values():
                db.exec(table.delete())
            search_index.remove_audience(db, "owner")
            db.connection().exec_driver_sql(f"update alembic_version set version_num = '{known_revisions()[-1]}'")


def session_in(db):
    return inbox.open_session(db, "agent:main:main", agent_id="main", kind="main", audience="owner")


def test_the_migrations_build_exactly_the_tables(store):
    with store.transaction() as db:
        ours = {"include_name": lambda name, *_: not (name or "").startswith("search_")}  # those are plain SQL
        assert compare_metadata(MigrationContext.configure(db.connection(), opts=ours), SQLModel.metadata) == []
        assert ScriptDirectory.from_config(alembic_config(db.connection())).get_heads() == known_revisions()[-1:]


def test_the_state_is_private(store, tmp_path):
    modes = [path.stat().st_mode & 0o077 for path in [tmp_path / "state", *tmp_path.glob("state/*")]]
    assert modes == [0] * (1 if store.url else 4)


def test_a_newer_or_damaged_store_is_refused_with_the_cause(store, tmp_path):
    with store.transaction() as db:
        db.connection().exec_driver_sql("update alembic_version set version_num = '9999'")
    with pytest.raises(StoreError, match="newer Baton"):
        Store(tmp_path / "state", store.url)
    (tmp_path / "baton.db").write_text("not a database at all" * 50)
    with pytest.raises(StoreError, match="not a database"):
        Store(tmp_path)


async def test_a_failed_transaction_leaves_nothing_and_notifies_nobody(store):
    notifications = []
    store.subscribe("chat", notifications.append)

    def post_then_fail(db):
        outbox.post(db, "a", HERE, "lost")
        db.flush()
        raise RuntimeError

    with pytest.raises(RuntimeError):
        await store.write(post_then_fail)
    for text in ("kept", "a repeat"):
        await store.write(outbox.post, "b", HERE, text)
    assert [row.text for row in await store.read(outbox.listing, ["pending"])] == ["kept"]
    assert notifications == [("telegram", "1")]


def test_a_worker_that_lost_the_session_cannot_write(store):
    with store.transaction() as db:
        session_in(db).epoch = 2
        assert transcript.hold(db, "agent:main:main", 2).key == "agent:main:main"
        with pytest.raises(transcript.SessionLost):
            transcript.hold(db, "agent:main:main", 1)


def test_a_nul_does_not_make_a_message_unstorable(store):
    with store.transaction() as db:
        transcript.append(db, session_in(db), None, UserMessage(content="nul \x00, 汉字"))
        outbox.post(db, "a", HERE, "汉字")
    with store.transaction() as db:
        assert transcript.conversation(db, session_in(db))[0].content == "nul \x00, 汉字"
        assert outbox.by_delivery_id(db, "a").text == "汉字"


def test_postgresql_compiles_no_query_even_after_a_rollback(tmp_path, shared_database):
    with closing(Store(tmp_path, shared_database)) as store:
        with pytest.raises(KeyError), store.transaction():
            raise KeyError
        with store.transaction(write=False) as db:
            assert db.connection().exec_driver_sql("SHOW jit").scalar() == "off"


@pytest.mark.parametrize(
    ("query", "index"),
    [
        (select(InboxRow).filter_by(state="pending", session_key="a"), "ix_inbox_state"),
        (select(InboxRow.session_key).where(InboxRow.state.in_(("claimed", "taken"))), "ix_inbox_state"),
        (select(RunRow).where(RunRow.state == "parked"), "ix_run_one_live"),
        (select(OutboxRow).where(OutboxRow.state == "pending"), "ix_outbox_state"),
        (select(OutboxRow).filter_by(run_id="a"), "ix_outbox_run_id"),
        (select(EntryRow).filter_by(session_id="a", kind="compaction"), "ix_entry_kind"),
    ],
)
def test_queries_with_bound_values_can_use_the_partial_indexes(store, query, index):
    with store.transaction() as db:
        connection = db.connection()
        compiled = query.compile(connection, compile_kwargs={"render_postcompile": True})
        if not db.is_postgres:
            plan = connection.exec_driver_sql(f"explain query plan {compiled}", (None,) * len(compiled.params))
        else:
            connection.exec_driver_sql("set local enable_seqscan = off; set local plan_cache_mode = force_generic_plan")
            numbered = str(compiled) % {name: f"${number}" for number, name in enumerate(compiled.params, 1)}
            connection.exec_driver_sql(f"prepare {(name := f'q{new_id()}')} as {numbered}")
            plan = connection.exec_driver_sql(f"explain execute {name}({', '.join(['null'] * len(compiled.params))})")
        assert index in str(plan.all())
