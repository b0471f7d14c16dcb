"""Imports, prunes and erasures beside a running gateway: short transactions, any of which may be the last."""

import json
import random
import shutil
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from itertools import count

import pytest

from gateway.admin.maintenance import erase, prune, removal
from gateway.admin.maintenance.removal import carry_out, try_out, wipe
from gateway.sessions.context.importing import BadImport, import_lines, read_lines
from gateway.store import bulk, search, transcript
from gateway.store.database import Store
from gateway.store.tables import SessionRow
from gateway.store.vacuum import REWRITE_WANTED, rewrite_if_wanted
from gateway.util.clock import now
from tests.process.scripts import OPEN, ask

MAIN = "agent:main:main"


class Killed(BaseException):
    pass


class Watched(bulk.Steps):
    """Calls `between` with its number before each transaction, and notes how many rows each has changed."""

    def __init__(self, store, between=lambda _: None):
        super().__init__(store, is_shared=True)
        self.between, self.changed = between, []

    def _give_way(self):
        self.between(len(self.changed))

    @contextmanager
    def write(self):
        with super().write() as db:
            ((before,),) = search.sql(db, "SELECT count(*) FROM entry")
            yield db
            self.changed.append(abs(search.sql(db, "SELECT count(*) FROM entry")[0][0] - before))


def kill_at(last):
    def between(number):
        if number == last:
            raise Killed

    return between


def lines(config, word, number):
    said = ({"role": "user", "content": f"{word} {at}", "timestamp": "2020-01-01T12:00"} for at in range(number))
    return read_lines(config, json.dumps(list(said)).encode())


def in_view(store):
    with store.transaction(write=False) as db:
        return [entry.content for entry in transcript.conversation(db, db.get_one(SessionRow, MAIN))]


@pytest.mark.parametrize("earlier", [0, 2])
async def test_an_import_comes_into_view_whole_or_not_at_all(gateway, earlier):
    gateway.configure()
    await gateway.start()
    store, config = gateway.store, gateway.config
    before, added = [f"old {at}" for at in range(earlier)], lines(config, "new", 260)
    if earlier:
        import_lines(Watched(store), config, MAIN, lines(config, "old", earlier))

    def use_session(number):
        if number == 2:
            gateway.query("update session set epoch = epoch + 1")

    with pytest.raises(BadImport, match="nothing was imported"):
        import_lines(Watched(store, use_session), config, MAIN, added)
    assert gateway.query("select count(*) from entry") == [(earlier,)]
    with pytest.raises(Killed):
        import_lines(Watched(store, kill_at(3)), config, MAIN, added)
    assert in_view(store) == before

    import_lines(steps := Watched(store), config, MAIN, added)
    assert in_view(store) == before + [f"new {at}" for at in range(260)]
    assert 0 < max(steps.changed) <= bulk.COMMAND_BATCH_CHARS // bulk.ITEM_CHARS
    in_step = "select count(*) from entry e join search_passage p on p.id = e.id and p.thread = e.session_id"
    assert gateway.query("select count(*) from entry") == gateway.query(in_step) == [(260 + earlier,)]


def holders(folder, *words):
    patterns = [part for word in words for part in ("-e", word)]
    return subprocess.run(["grep", "-rlaF", *patterns, folder], capture_output=True, text=True, check=False).stdout


@pytest.mark.long
@pytest.mark.parametrize("command", ["erase", "prune"])
async def test_a_removal_that_is_killed_at_any_step_is_completed_by_the_next(gateway, slack, tmp_path, command):
    if gateway.database:
        pytest.skip("it copies SQLite's file")
    slack.enforce_rates = False
    ada, bob, group = slack.person("Adalind"), slack.person("Bob"), slack.group()
    gateway.configure(slack, channel=OPEN)
    await gateway.start(slack)
    await ask(gateway, slack, slack.dm(ada), ada, "quokka in private")
    for person, text in ((ada, "quokka for all to see"), (bob, "wombat"), (ada, "another quokka for all")):
        await ask(gateway, slack, group, person, text, mention=True)
    config, copy = gateway.config, tmp_path / "copy"
    import_lines(Watched(gateway.store), config, f"agent:main:slack:direct:{ada.id}", lines(config, "quokka", 260))

    def remove(steps):
        with steps.store.transaction(write=False) as db:
            (person,) = erase.find(db, config, f"slack:{ada.id}")
        if command == "erase":
            return carry_out(steps, lambda each: erase.erase(each, config, person))
        return carry_out(steps, lambda each: prune.prune(each, config, now() + timedelta(days=2)))

    for last in count():
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        gateway.query(f"vacuum into '{copy}/baton.db'")
        with closing(Store(copy)) as store:
            with suppress(Killed):
                remove(steps := Watched(store, kill_at(last)))
                break
            remove(Watched(store))
            wipe(Watched(store), copy)
        assert not holders(copy, "quokka", *(["Adalind", ada.id] if command == "erase" else [])), last
        assert bool(holders(copy, "wombat")) == (command == "erase")
    assert last > 5
    assert max(steps.changed) <= bulk.COMMAND_BATCH_CHARS // bulk.ITEM_CHARS


def test_no_scrap_of_a_deleted_row_stays_in_a_large_store_that_is_being_written(tmp_path, monkeypatch):
    monkeypatch.setattr(removal, "MAX_REWRITTEN_BYTES", 0)
    rng, file, stop = random.Random(1), tmp_path / "baton.db", threading.Event()
    texts = {id: ("quokka " if id % 2 else "wombat ") * rng.randint(3, 99) for id in rng.sample(range(9000), 3000)}

    def words_in_the_files():  # read by another process, or this one would lose its locks
        return set(
            subprocess.run(
                ["grep", "-ahoE", "quokka|wombat", file, f"{file}-wal"], stdout=subprocess.PIPE
            ).stdout.split()
        )

    with closing(Store(tmp_path)) as store, closing(sqlite3.connect(file, 30, check_same_thread=False)) as db:
        db.executescript("pragma secure_delete = on; create table said (id integer primary key, text, number)")
        with db:
            db.executemany("insert into said values (?, ?, 10)", texts.items())
            db.execute("delete from said where id % 2")
        db.execute("pragma wal_checkpoint(truncate)")
        assert words_in_the_files() == {b"quokka", b"wombat"}

        def write_every_page():
            while not stop.wait(0.02):
                with db:
                    db.execute("update said set number = 30 - number")

        with ThreadPoolExecutor() as threads:
            writing = threads.submit(write_every_page)
            try:
                assert not wipe(Watched(store), tmp_path)
                time.sleep(0.1)
            finally:
                stop.set()
            writing.result()
        assert words_in_the_files() == {b"wombat"}
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert dict(db.execute("select id, text from said")) == {id: texts[id] for id in texts if not id % 2}


async def test_a_large_store_is_tried_on_a_copy_overwritten_in_place_and_rewritten_later(
    gateway, tmp_path, monkeypatch
):
    if gateway.database:
        pytest.skip("it is about SQLite's file")
    monkeypatch.setattr(removal, "MAX_REWRITTEN_BYTES", 0)
    gateway.configure()
    await gateway.start()
    store, config, state = gateway.store, gateway.config, gateway.config.state_dir
    import_lines(Watched(store), config, MAIN, lines(config, "quokka", 200))

    def work(each):
        prune.prune(each, config, now() + timedelta(days=2))

    def work_beside_a_writer(each):
        work(each)
        with closing(sqlite3.connect(state / "baton.db", timeout=5)) as other:
            other.execute("BEGIN IMMEDIATE")
        tried.append(each)

    tried = []
    assert try_out(Watched(store), work_beside_a_writer).counts["transcript entries"] == 200
    assert len(tried) == 1
    assert len(in_view(store)) == 200

    carry_out(Watched(store), work)
    assert not wipe(Watched(store), state)
    assert not holders(state, "quokka")
    assert gateway.query("pragma freelist_count") != [(0,)]
    rewrite_if_wanted(state)
    assert gateway.query("pragma freelist_count") == [(0,)]
    assert not (state / REWRITE_WANTED).exists()
