import io
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from datetime import UTC, datetime, timedelta

from alembic import command
from sqlalchemy import create_engine

from gateway.admin.maintenance import rewind
from gateway.store import jobs
from gateway.store.database import Store
from gateway.store.schema import alembic_config, known_revisions
from tests.loopback.embedded import Embedded
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_words, call, echo, is_child, never, steps


async def test_a_backup_restored_elsewhere_answers_nothing_again(gateway, model, platforms, cli, tmp_path_factory):
    gateway.database = None  # a server's store would not move with the folder
    telegram, *keeping_history = platforms
    for platform in platforms:
        platform.enforce_rates = False
    people = {platform: platform.person("Ada") for platform in platforms}
    agents = [{"id": "main", "tools": {"ask": ["write"]}}, {"id": "coder", "workspace": "."}]
    gateway.configure(*platforms, channel=OPEN, agents=agents)
    turn = by_words(
        {
            "note": steps(call("memory_write", text="likes tea"), "noted"),
            "busy": steps(call("sessions_spawn", task="dig"), call("write", path="a", content="x")),
            "": echo,
        }
    )
    model.script = lambda seen: never(seen) if is_child(seen) else turn(seen)
    await gateway.start(*platforms)
    for platform in keeping_history:
        await ask(gateway, platform, platform.dm(people[platform]), people[platform], "before")
    await gateway.ask("note")
    await gateway.say("busy")
    await gateway.sees("wants to call")
    telegram.fail_sends_with = 502
    await telegram.say(telegram.dm(people[telegram]), people[telegram], "before")
    await eventually(lambda: gateway.query("select 1 from outbox where error is not null"))
    for name, timing in {"once": "--at", "daily": "--every"}.items():
        await cli("cron", "add", name, timing, "1d", "--text", "ring")
    private = gateway.folder / ".baton/audiences/owner/main"
    for path in (private / "scratch/x/junk", private / "workspace/a/scratch/kept", gateway.folder / "code.py"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text")
    (gateway.folder / ".env").write_text("KEY=secret\n")
    (private / "workspace/link").symlink_to(gateway.folder / ".env")

    file = tmp_path_factory.mktemp("safe") / "b.tar.gz"
    assert ".env" in await cli("backup", file)
    assert "exists already" in await cli("backup", file, status=1)
    assert file.stat().st_mode & 0o777 == 0o600
    with tarfile.open(file) as tar:
        assert [name for name in tar.getnames() if name.startswith("workspaces")] == ["workspaces/coder/code.py"]
    telegram.fail_sends_with = None
    await gateway.ask("/stop")
    for platform in keeping_history:
        await ask(gateway, platform, platform.dm(people[platform]), people[platform], "after")
    await gateway.kill()

    elsewhere = Embedded(tmp_path_factory.mktemp("elsewhere"), model)
    later = datetime.now(UTC) + timedelta(days=2)
    with closing(Store(gateway.folder / ".baton")) as store, store.transaction() as db:
        assert sum(rewind.skip_due_jobs(db, later).values()) == 2
        assert [(job.paused, job.next_due > later) for job in jobs.where(db)] == [(True, False), (False, True)]
    told = await cli("restore", file, folder=elsewhere.folder)
    assert all(words in told for words in ("2  runs in flight", "1  requests for approval", "1  unsent replies"))
    private = elsewhere.folder / ".baton/audiences/owner/main"
    assert "likes tea" in next((private / "memory").iterdir()).read_text()
    assert (private / "workspace/link").is_symlink()
    assert (private / "workspace/a/scratch/kept").exists()
    assert not (private / "scratch").exists()
    assert sorted(path.name for path in elsewhere.folder.iterdir()) == [".baton", "agents.yaml", "code.py"]
    await elsewhere.start(*platforms)
    try:
        for platform, person in people.items():
            await platform.say(platform.dm(person), person, "again")
            await platform.wait_for(platform.dm(person), "echo: again")
        assert await elsewhere.ask("hello") == "echo: hello"
    finally:
        await elsewhere.kill()
    assert telegram.texts() == ["echo: before", "echo: again"]
    assert [platform.texts() for platform in keeping_history] == [["echo: before", "echo: after", "echo: again"]] * 2


async def test_restoring_over_state_asks_and_keeps_what_was_there(gateway, model, telegram, owner, cli, as_running):
    gateway.database = None  # it goes by SQLite's locks; test_postgres.py restores over a server's state
    telegram.enforce_rates = False
    gateway.configure(telegram, owner=owner, defaults={"workspace": "work"})
    work, state = gateway.folder / "work", gateway.folder / ".baton"
    work.mkdir()
    (work / "plan").write_text("old")
    await gateway.start()
    await cli("backup")
    [file] = state.glob("backups/*.tar.gz")
    await telegram.say(telegram.dm(owner), owner, "hello")
    [update] = telegram.updates
    await telegram.wait_for(telegram.dm(owner), "echo: hello")
    assert "Stop it first" in await cli("restore", file, "--yes", status=1)
    await gateway.kill()
    as_running()
    for name in ("plan", "newer"):
        (work / name).write_text("new")
    gateway.settings["cron"] = [{"id": "added", "at": "2020-01-01T00:00", "text": "rang long ago"}]
    gateway.save()

    await cli("restore", file, answer="n\n", status=1)
    assert gateway.query("select count(*) from run") == [(1,)]
    told = await cli("restore", file, answer="y\n")
    [aside] = state.glob("backups/before-restore-*")
    assert str(aside) in told
    assert [path.read_text() for path in (work / "plan", work / "newer", aside / "workspaces/main/plan")] == [
        "old",
        "new",
        "new",
    ]
    with closing(sqlite3.connect(aside / "baton.db")) as old:
        assert old.execute("select count(*) from run").fetchone() == (1,)
    telegram.updates.clear()
    telegram.updates.append(update)  # as if it had been answered, but not yet acknowledged
    await gateway.start()
    await telegram.say(telegram.dm(owner), owner, "again")
    await telegram.wait_for(telegram.dm(owner), "echo: again")
    assert telegram.texts() == ["echo: hello", "echo: again"]
    assert "hello" not in str(model.requests[-1].messages)


def member(name, content=b"", kind=tarfile.REGTYPE, link=""):
    info = tarfile.TarInfo(name)
    info.size, info.type, info.linkname = len(content), kind, link
    return info, io.BytesIO(content)


async def test_a_bad_archive_changes_nothing(cli, tmp_path):
    (tmp_path / "agents.yaml").write_text("{}")
    Store(tmp_path / ".baton").close()
    await cli("backup", good := tmp_path / "good")
    shutil.copy(tmp_path / ".baton/baton.db", tmp_path / "newer.db")
    with closing(sqlite3.connect(tmp_path / "newer.db")) as db, db:
        db.execute("update alembic_version set version_num = '9999'")
    (outside := tmp_path / "outside").mkdir()

    def archive(*more, without=()):
        with tarfile.open(good) as source, tarfile.open(fileobj=(made := io.BytesIO()), mode="w:gz") as tar:
            skipped = {*without, *(info.name for info, _ in more)}
            for entry in (*((i, source.extractfile(i)) for i in source if i.name not in skipped), *more):
                tar.addfile(*entry)
        return made.getvalue()

    whole, link = good.read_bytes(), member("audiences/a", kind=tarfile.SYMTYPE, link=str(outside))
    cases = [
        ("damaged", b"words"),
        ("damaged", whole[: len(whole) // 2]),
        ("damaged", whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:]),
        ("damaged", archive(member("baton.db", b"not a database" * 99))),
        ("no baton.db", archive(without=["baton.db"])),
        ("newer Baton", archive(member("baton.json", json.dumps({"format": 99}).encode()))),
        ("newer Baton", archive(member("baton.db", (tmp_path / "newer.db").read_bytes()))),
        ("unsafe", archive(member("audiences/../../../outside/x"))),
        ("unsafe", archive(member(f"{outside}/x"))),
        ("unsafe", archive(link, member("audiences/a/x"))),
        ("unsafe", archive(member("baton.db", kind=tarfile.SYMTYPE, link=str(outside / "x")))),
        ("unsafe", archive(member("audiences/a", kind=tarfile.LNKTYPE, link="baton.db"))),
    ]
    (tmp_path / "bad").touch()

    def files():
        return {path: path.stat().st_ino for path in tmp_path.rglob("*") if path.suffix != ".lock"}

    before = files()
    for words, content in cases:
        (tmp_path / "bad").write_bytes(content)
        assert words in await cli("restore", tmp_path / "bad", "--yes", status=1)
        assert files() == before


def test_a_migration_copies_the_store_first(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'baton.db'}")
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0001")
        connection.exec_driver_sql("insert into channel_state values ('slack', 'since', '1')")
    engine.dispose()
    for _ in range(2):
        Store(tmp_path).close()
    [copy] = (tmp_path / "backups").iterdir()
    assert copy.stat().st_mode & 0o777 == 0o600
    for path, revision in {copy: "0001", tmp_path / "baton.db": known_revisions()[-1]}.items():
        with closing(sqlite3.connect(path)) as db:
            assert db.execute("select version_num, value from alembic_version, channel_state").fetchall() == [
                (revision, "1")
            ]
