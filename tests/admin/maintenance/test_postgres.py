import asyncio
import json
import sqlite3
import tarfile
from contextlib import closing

from alembic import command

from channels.types import Address
from gateway.admin.doctor import store as store_checks
from gateway.admin.doctor.runner import run_checks
from gateway.agent.models.entries import UserMessage
from gateway.config import load_config
from gateway.server.web.api_exchange import Exchange
from gateway.store import outbox, search
from gateway.store.database import Store
from gateway.store.postgres import engine_for
from gateway.store.schema import alembic_config
from tests.loopback.platform import eventually


def rows_of(path):
    with closing(sqlite3.connect(path)) as db:
        tables = ("entry", "run", "inbox", "session", "model_call", "search_passage", "search_shelf")
        return {table: set(db.execute(f"select * from {table}")) for table in tables}


async def doctor(folder):
    config = load_config(folder / "agents.yaml")
    stored = await asyncio.to_thread(store_checks.read, config)
    checks = {"store": store_checks.check(config, 30), "folder": store_checks.shared_folder(config, stored)}
    return "\n".join(f"{each.level} {each.subject}: {each.text}" for each in await run_checks(checks, str))


async def test_a_store_is_moved_backed_up_erased_from_and_restored(gateway, postgres, cli, holders, tmp_path_factory):
    state, url = gateway.folder / ".baton", postgres.new_database().replace("baton@", "baton:hush-hush@")
    gateway.database = None
    gateway.configure()
    await gateway.start()
    for user, text in {"ada": "quokka \0 汉字", "bob": "wombat"}.items():
        await gateway.store.write(Exchange("main", user, None).take_in, (), UserMessage(content=text))
    await eventually(lambda: len(gateway.query("select 1 from outbox where state = 'sent'")) == 2)
    await gateway.kill()
    with closing(Store(state)) as store, store.transaction() as db:
        outbox.post(db, "nul", Address("gone", "1"), "a\0b")
        outbox.by_delivery_id(db, "nul").state = "failed"
    original, rows = (state / "baton.db").read_bytes(), rows_of(state / "baton.db")

    for wrong in ("postgresql://baton:hush-hush/db", "postgresql://baton:a@hush-hush@127.0.0.1/db", url + "_missing"):
        assert "hush" not in await cli("db", "copy", wrong, status=1)
    told = await cli("db", "copy", url)
    assert "every row verified" in told and "NUL became" in told and "hush" not in told
    assert (state / "baton.db").read_bytes() == original
    (state / "baton.db").rename(state / "old.db")
    gateway.database = url
    gateway.configure()
    gateway.query(f"alter database {url.rpartition('/')[2]} set timezone = 'Asia/Tokyo'")
    assert gateway.query("select text from outbox where delivery_id = 'nul'") == [("a\ufffdb",)]
    await cli("backup", file := tmp_path_factory.mktemp("safe") / "b.tar.gz")
    with tarfile.open(file) as tar:
        file.with_name("baton.db").write_bytes(tar.extractfile("baton.db").read())
    assert rows_of(file.with_name("baton.db")) == rows
    with closing(Store(file.parent)) as store, store.transaction() as db:
        assert search.find(db, "api:ada", "quokka", 1)
    (state / "old.db").rename(state / "baton.db")
    assert "holds data already" in await cli("db", "copy", status=1)
    (state / "baton.db").unlink()

    await gateway.start()
    assert await gateway.ask("hello") == "echo: hello"  # its rows get new ids
    assert "Stop every gateway" in await cli("restore", file, "--yes", status=1)
    await gateway.kill()
    assert holders("quokka")
    assert "write-ahead log" in await cli("erase", "api:ada", "--yes")
    assert holders("quokka") == [] and holders("wombat")
    assert "ok store: It is reachable" in (found := await doctor(gateway.folder)) and "ok folder" in found

    (state / "folder-id").write_text("another")
    assert "error folder" in await doctor(gateway.folder)
    assert "is not the folder" in await cli("prune", "--older-than", "0", "--yes", status=1)
    assert "hush" not in await cli("restore", file, "--yes")
    assert "ok folder" in await doctor(gateway.folder)
    [aside] = state.glob("backups/before-restore-*/baton.db")
    assert "echo: hello" in str(rows_of(aside)["entry"])
    assert len(gateway.query("select 1 from entry")) == len(rows["entry"]) // 2
    with closing(Store(state, url)) as store, store.transaction() as db:
        assert search.find(db, "api:bob", "wombat", 1)
        assert not search.find(db, "api:ada", "quokka", 1)
        assert not search.find(db, "owner", "hello", 1)


async def test_doctor_changes_nothing_and_a_migration_copies_first(postgres, tmp_path):
    engine = engine_for(url := postgres.new_database())
    settings = {"database": url, "agents": {"defaults": {"workspace": "unmounted"}}}
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0001")
        connection.exec_driver_sql("insert into channel_state values ('slack', 'since', '1'), ('', 'stateDir', 'x')")
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"create database {engine.url.database}_latin encoding 'LATIN1' template template0")
    engine.dispose()
    for suffix, words in {"": "older format", "_latin": "needs UTF8", "_missing": "does not exist"}.items():
        (tmp_path / "agents.yaml").write_text(json.dumps(settings | {"database": url + suffix}))
        assert words in (found := await doctor(tmp_path)) and "unmounted is not on this machine" in found
    Store(tmp_path, url).close()
    [copy] = (tmp_path / "backups").iterdir()
    with closing(sqlite3.connect(copy)) as db:
        assert db.execute("select version_num, value from alembic_version, channel_state").fetchall() == [("0001", "1")]
