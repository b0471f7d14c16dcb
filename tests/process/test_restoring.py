"""A damaged store is noticed, and a restore brings back all but what was erased or revoked since."""

import io
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest
from alembic import command
from sqlalchemy import create_engine

from gateway.store.schema import alembic_config
from tests.loopback.model import Fail
from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.process.scripts import OPEN, ask, call, never, steps
from tests.process.test_bill import LONG, dear
from tests.process.test_job_outages import hook_for, parked, post

pytestmark = pytest.mark.long

# In a process of its own, since closing one of SQLite's files drops the locks that a process has on it.
ZERO = """
import sys
with open(sys.argv[1], "r+b") as file:
    for page in sys.argv[2:]:
        file.seek((int(page) - 1) * 4096)
        file.write(bytes(4096))
"""


def zero(baton, *tables):
    """Overwrite the first page of each table."""
    baton.query("pragma wal_checkpoint(truncate)")
    pages = [str(baton.query("select rootpage from sqlite_master where name = ?", table)[0][0]) for table in tables]
    baton.disconnect()
    subprocess.run([sys.executable, "-c", ZERO, baton.folder / ".baton/baton.db", *pages], check=True)


def as_format_0002(store):
    """Rewrite a SQLite file as the last release would have stored its rows."""
    engine = create_engine(f"sqlite:///{(old := store.with_name('old.db'))}")
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0002")
    engine.dispose()
    with closing(sqlite3.connect(old)) as db, db:
        db.execute("attach ? as new", (str(store),))
        for (table,) in db.execute("select name from main.sqlite_master where type = 'table'").fetchall():
            if table not in ("alembic_version", "search_text"):
                names = ", ".join(f'"{row[1]}"' for row in db.execute(f"pragma main.table_info('{table}')"))
                db.execute(f'replace into main."{table}" ({names}) select {names} from new."{table}"')
                for _, name, kind, *_ in db.execute(f"pragma main.table_info('{table}')").fetchall():
                    if kind == "DATETIME":
                        text = f"datetime({name} / 1000000, 'unixepoch') || printf('.%06d', {name} % 1000000)"
                        db.execute(f'update main."{table}" set {name} = {text}')
        whole = "select group_concat(text, '') from json_each(entry.entry) cross join new.fragment f on f.id = value"
        db.execute(f"update main.entry set entry = ({whole}) where entry like '[%'")
    old.replace(store)


def backup_as_format_0002(file):
    with tarfile.open(fileobj=io.BytesIO(file.read_bytes())) as tar, tarfile.open(file, "w:gz") as out:
        file.with_name("baton.db").write_bytes(tar.extractfile("baton.db").read())
        as_format_0002(file.with_name("baton.db"))
        out.add(file.with_name("baton.db"), "baton.db")
        for member in (member for member in tar if member.name != "baton.db"):
            out.addfile(member, tar.extractfile(member) if member.isfile() else None)


def stored(baton):
    files = [path.read_text() for path in (baton.folder / ".baton/audiences").rglob("*") if path.is_file()]
    return str([baton.query("select entry from entry"), files])


async def let_in(baton, telegram, *names):
    people = [telegram.person(name) for name in names]
    for person in people:
        await ask(baton, telegram, telegram.dm(person), person, f"from {person.name}", attach=f"{person.name}.txt")
        await baton.cli("pair", baton.query("select code from pairing where not accepted")[0][0])
        await telegram.wait_for(telegram.dm(person), "echo")
    return people


def granted(baton):
    return sorted(name for (name,) in baton.query("select name from access_grant"))


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_restore_erases_and_revokes_again(baton, model, telegram, owner, store, request):
    telegram.enforce_rates = False
    baton.database = request.getfixturevalue("postgres").new_database() if store == "postgres" else None
    baton.configure(telegram, owner=owner)
    await baton.start(telegram)
    ada, bob, cyd = await let_in(baton, telegram, "Ada", "Bob", "Cyd")
    dm = telegram.dm(owner)
    await ask(baton, telegram, dm, owner, "my locker code is QX4417", attach=("a.txt", b"tea\nlocker code QX4417"))
    await baton.cli("token", "create", "--scope", "api")
    await baton.cli("backup", "b.tar.gz")
    for text in ("/forget locker code", "/forget confirm", "/block telegram:66"):
        await ask(baton, telegram, dm, owner, text)
    await baton.cli("token", "revoke", (await baton.json("token", "list"))[0]["id"])
    await baton.cli("unpair", f"telegram:{cyd.id}")
    await baton.stop()
    await baton.cli("erase", f"telegram:{ada.id}", "--yes")

    for _ in range(2):
        told = await baton.cli("restore", "b.tar.gz", "--yes")
        baton.disconnect()
        assert "applied again" in told and "not applied" not in told
        assert "Ada" not in stored(baton) and "'the content of Bob.txt'" in stored(baton)
        assert granted(baton) == ["Bob"] and baton.query("select subject from access_block") == [("66",)]
        assert baton.query("select 1 from token where revoked_at is null") == []
        assert baton.query("select count(*) from removal") == [(4,)]
        baton.disconnect()
    await baton.start(telegram)
    await ask(baton, telegram, dm, owner, "what is the code of my locker?")
    assert "QX4417" not in model.requests[-1].text and "tea" in model.requests[-1].text
    assert "'tea\\n[forgotten]'" in stored(baton)
    await ask(baton, telegram, telegram.dm(bob), bob, "again")
    assert "from Bob" in model.requests[-1].text


async def test_a_restore_from_the_last_release_over_a_damaged_or_missing_store(baton, telegram):
    telegram.enforce_rates = False
    baton.configure(telegram)
    state, file = baton.folder / ".baton", baton.folder / "b.tar.gz"
    await baton.start(telegram)
    ada, _, cyd = await let_in(baton, telegram, "Ada", "Bob", "Cyd")
    await baton.stop()
    await baton.cli("backup", file)
    backup_as_format_0002(file)
    await baton.cli("erase", f"telegram:{ada.id}", "--yes")
    await baton.cli("unpair", f"telegram:{cyd.id}")

    async def restored():
        baton.disconnect()
        told = await baton.cli("restore", file, "--yes")
        return "not applied" in told, "Ada" in stored(baton), granted(baton)

    as_format_0002(state / "baton.db")  # erased by a release that kept no record
    assert await restored() == (False, False, ["Bob"])
    zero(baton, "entry", "session", "inbox")
    assert await restored() == (False, False, ["Bob"])
    zero(baton, "removal")
    assert await restored() == (True, False, ["Bob"])
    baton.disconnect()
    (state / "baton.db").write_bytes(bytes(8192))
    assert "baton restore" in await baton.cli("run", status=1)
    assert await restored() == (True, True, ["Ada", "Bob", "Cyd"])
    shutil.rmtree(state)
    await baton.cli("sessions", "list")  # a fresh store is not a newer state
    assert await restored() == (True, True, ["Ada", "Bob", "Cyd"])


async def test_damage_is_noticed_and_no_message_is_lost(baton, model, platforms):
    telegram, slack, _ = platforms
    ada, bob, cyd = telegram.person("Ada"), telegram.person("Bob"), slack.person("Cyd")
    baton.configure(telegram, slack, channel=OPEN, web={"port": free_port()})
    await baton.start(telegram, slack)
    await ask(baton, telegram, telegram.dm(ada), ada, "before")
    await ask(baton, slack, slack.dm(cyd), cyd, "before")
    await baton.cli("backup", "b.tar.gz")
    echo, model.script = model.script, never
    await telegram.say(telegram.dm(bob), bob, "acknowledged")
    await eventually(lambda: model.open_requests and not telegram.updates)
    assert (await baton.health())["store"]["ok"]

    zero(baton, "handoff")  # nobody reads it
    await eventually(lambda: "baton restore" in baton.log)
    assert "baton restore" in json.dumps(health := await baton.health()) and not health["store"]["ok"]
    await telegram.say(telegram.dm(ada), ada, "meanwhile")
    await slack.say(slack.dm(cyd), cyd, "meanwhile")
    assert "baton restore" in await baton.cli("backup", status=1)
    await baton.stop()
    assert "Traceback" not in (told := await baton.cli("run", status=1)) and "baton restore" in told
    assert "Traceback" not in (told := await baton.cli("chat", stdin=b"hello", status=1)) and "baton restore" in told
    assert all("baton restore" in line for line in baton.log.splitlines() if " INFO " not in line)

    model.script = echo
    assert "Taken over" in await baton.cli("restore", "b.tar.gz", "--yes")
    await baton.start(telegram, slack)
    await telegram.wait_for(telegram.dm(ada), "echo: meanwhile")
    await slack.wait_for(slack.dm(cyd), "echo: meanwhile")
    await baton.settled()
    assert sorted(telegram.texts()) == ["echo: acknowledged", "echo: before", "echo: meanwhile"]
    assert slack.texts() == ["echo: before", "echo: meanwhile"]
    assert (await baton.health())["store"]["ok"]


@pytest.mark.parametrize("is_old", [False, True])
async def test_a_forget_is_applied_again_though_the_channel_was_renamed(baton, telegram, is_old):
    telegram.enforce_rates = False
    ada, file = telegram.person("Ada"), baton.folder / "b.tar.gz"
    baton.configure(telegram, channel=OPEN)
    await baton.start(telegram)
    await ask(baton, telegram, telegram.dm(ada), ada, "here", attach=("a.txt", b"tea\nlocker code QX4417"))
    await baton.stop()
    await baton.cli("backup", file)
    if is_old:
        backup_as_format_0002(file)
    baton.settings["channels"] = {"family": baton.settings["channels"]["telegram"] | {"type": "telegram"}}
    baton.save()
    await baton.start()
    for text in ("/forget locker code", "/forget confirm"):
        await ask(baton, telegram, telegram.dm(ada), ada, text)
    await baton.stop()
    await baton.cli("restore", file, "--yes")
    assert "'tea\\n[forgotten]'" in stored(baton)
    await baton.start()
    assert await ask(baton, telegram, telegram.dm(ada), ada, "again") == "echo: again"
    assert "tea" in baton.model.requests[-1].text and "QX4417" not in baton.model.requests[-1].text


async def test_a_spent_budget_stays_spent(baton, model, telegram, owner):
    telegram.enforce_rates = False
    baton.configure(telegram, owner=owner, models=dear(model), budget={"usdPerDay": 0.25})
    await baton.start(telegram)
    await ask(baton, telegram, dm := telegram.dm(owner), owner, "hi")
    await baton.cli("backup", "b.tar.gz")
    model.script = lambda _: LONG
    await ask(baton, telegram, dm, owner, "write")
    await baton.stop()
    costs, requests = baton.query("select cost from model_call"), len(model.requests)
    baton.disconnect()
    for _ in range(2):
        await baton.cli("restore", "b.tar.gz", "--yes")
    await baton.start(telegram)
    assert "used up" in await ask(baton, telegram, dm, owner, "write")
    assert len(model.requests) == requests and baton.query("select cost from model_call") == costs


@pytest.mark.parametrize("damaged", [["entry", "session"], []])
async def test_accepted_webhooks_outlast_a_restore(baton, model, telegram, owner, damaged):
    baton.configure(telegram, owner=owner, **hook_for(group := telegram.group()))
    await baton.start(telegram)
    await ask(baton, telegram, telegram.dm(owner), owner, "hi")
    model.script = steps(call("list"), Fail(503))
    assert await post(baton, "build-1") == 202
    await parked(baton, "hook:ci")
    await baton.cli("backup", "b.tar.gz")
    assert await post(baton, "build-2") == 202
    await baton.stop()
    zero(baton, *damaged)
    assert "webhooks that were still to be answered" in await baton.cli("restore", "b.tar.gz", "--yes")
    model.script = lambda seen: "Seen " + re.search(r"build-\d", seen.last_user)[0]
    await baton.start(telegram)
    await baton.settled()
    assert telegram.texts(group) == ["Seen build-1", "Seen build-2"]


async def test_a_reply_to_a_person_outlasts_a_damaged_store_of_the_last_release(baton, slack):
    sam = slack.person("Sam")
    job = {"id": "hello", "every": "1d", "text": "hello Sam", "deliver": {"channel": "slack", "chat": sam.id}}
    baton.configure(slack, channel={"allowFrom": [sam.id]}, cron=[job])
    await baton.start(slack)
    await ask(baton, slack, slack.dm(sam), sam, "hi")
    await baton.stop()
    await baton.cli("backup", "b.tar.gz")
    await baton.cli("cron", "run", "hello")
    backup_as_format_0002(baton.folder / "b.tar.gz")
    with closing(sqlite3.connect(store := baton.folder / ".baton/baton.db")) as db, db:
        assert db.execute("update outbox set chat = '@' || chat where to_person").rowcount == 1
    baton.disconnect()
    as_format_0002(store)
    zero(baton, "handoff")
    assert "replies that were still to be sent" in await baton.cli("restore", "b.tar.gz", "--yes")
    await baton.start(slack)
    await slack.wait_for(slack.dm(sam), "hello Sam")
