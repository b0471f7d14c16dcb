import json
import os
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from sqlmodel import SQLModel

from gateway.agent.models.entries import UserMessage
from gateway.backends.workspace.folders import folder_name
from gateway.server.web.api_exchange import Exchange
from gateway.sessions.context import forget
from gateway.store import search
from gateway.store.database import Store
from gateway.store.tables import SessionRow
from gateway.util.clock import now
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_kind, call, is_child, never, steps, words

# What prune and erase do with each table. A new one needs its place in gateway/admin/maintenance/ and then here.
PRUNED_AND_ERASED = """approval arrival audit batch chatter entry firing forget fragment handoff inbox job model_call
    outbox run session task search_passage search_shelf search_text search_vector"""
ONLY_ERASED = "access_grant pairing pin side search_file speaker"
WITHOUT_TEXT = "access_block alembic_version bot channel_state chat_move lease removal token wait release_request"


def script(**more):
    turns = {
        "keep": steps(call("memory_write", text="quokka memory"), call("pin", text="quokka pin"), "kept"),
        "remind": steps(call("cron", action="add", every="1d", text="quokka job"), "will do"),
        "spawn": steps(call("agent_spawn", tasks=[{"task": "quokka task"}]), "started"),
        "save": steps(call("write", path="a", content="quokka file"), "saved"),
        "hang": never,
    }

    def turn(seen):
        last = seen.last_user.splitlines()[-1].split()[0]
        return "found" if is_child(seen) else turns.get(last, lambda _: "ok")(seen)

    return by_kind(turn=turn, **more)


def test_every_table_has_been_considered(tmp_path):
    Store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "baton.db")) as db:
        tables = {name for (name,) in db.execute("select name from sqlite_master where type = 'table'")}
    ours = {name for name in tables if not name.startswith(("search_text_", "sqlite_"))}
    assert ours == set(f"{PRUNED_AND_ERASED} {ONLY_ERASED} {WITHOUT_TEXT}".split())


async def test_erase_leaves_no_byte_of_them_and_spares_the_others(gateway, model, slack, cli, holders, as_running):
    slack.enforce_rates = False
    olive, ada, bob = map(slack.person, ("Olive", "Adalind", "Bob"))
    group, dm, person = slack.group(), slack.dm(ada), f"slack:{ada.id}"
    channel = {"groupPolicy": "open", "allowFrom": [bob.id]}
    gateway.configure(slack, owner=olive, channel=channel, defaults={"tools": {"ask": ["write"]}})
    model.script = script(writer="quokka handoff")
    await gateway.start(slack)
    await ask(gateway, slack, dm, ada, "quokka held")
    await cli("pair", gateway.query("select code from pairing")[0][0])
    await slack.wait_for(dm, "ok")
    for text in ("keep", "remind", "spawn", "/handoff quokka purpose"):
        await ask(gateway, slack, dm, ada, text)
    [(handoff,)] = gateway.query("select path from handoff")
    await ask(gateway, slack, slack.dm(bob), bob, "wombat private")
    thread = await slack.thread(group, bob, "wombat root")
    await gateway.arrived(7)
    await ask(gateway, slack, thread, ada, "quokka aside\nquokka second line")
    await ask(gateway, slack, thread, bob, "wombat question", mention=True)
    await ask(gateway, slack, thread, ada, "quokka question, and a numbat")
    await ask(gateway, slack, thread, olive, "/forget numbat")
    await ask(gateway, slack, group, ada, "quokka overheard")
    with gateway.store.transaction() as db:
        session = db.get_one(SessionRow, f"agent:main:slack:group:{group.chat}:thread:{thread.thread}")
        forget.from_view(db, session, "wombat root")  # a compaction entry, with a copy of each message
    await slack.say(dm, ada, "save quokka")
    await slack.wait_for(slack.dm(olive), "wants to call")
    await slack.say(thread, ada, "hang quokka")
    await eventually(lambda: model.open_requests)
    spent = gateway.query("select sum(cost) from model_call")

    assert "is the owner" in await cli("erase", f"slack:{olive.id}", status=1)
    assert "PLATFORM:ID" in await cli("erase", ada.id, status=1)
    assert "2  runs, stopped first" in await cli("erase", person, "--dry-run")
    assert "What remains" in await cli("erase", person, answer="n\n", status=1)
    assert gateway.query("select count(*) from run where state != 'ended'") == [(2,)]
    assert all(gateway.query(f"select 1 from {table}") for table in ("pin", "job", "batch", "audit", "access_grant"))
    await cli("erase", person, answer="y\n")
    await eventually(lambda: not model.open_requests)
    assert [holders(each) for each in ("quokka", "Adalind", person, ada.id)] == [[]] * 4
    assert not Path(handoff).parent.exists()
    assert gateway.query("select sum(cost) from model_call") == spent

    assert await ask(gateway, slack, thread, bob, "go on") == "ok"
    assert "wombat question" in str(model.requests[-1].messages)
    with gateway.store.transaction() as db:
        assert search.find(db, f"direct:slack:{bob.id}", "wombat", 5)
    assert "pairing code" in await ask(gateway, slack, dm, ada, "hello again")


def age(gateway, days):
    """Move every time in the store back."""
    with gateway.store.transaction() as db:
        earlier = f"{{}} - interval '{days} days'" if db.is_postgres else f"{{}} - {days * 86_400_000_000}"
        for table in SQLModel.metadata.tables.values():
            for column in table.c:
                if table.name != "lease" and str(column.type) == "DATETIME":
                    db.connection().exec_driver_sql(
                        f"update {table.name} set {column.name} = {earlier.format(column.name)}"
                    )
    gateway.query("update model_call set day = '2000-01-01'")
    for path in (gateway.folder / ".baton/audiences").rglob("*"):
        os.utime(path, (0, 0))


@pytest.mark.parametrize("is_running", [False, pytest.param(True, marks=pytest.mark.long)])
async def test_prune_deletes_the_old_and_leaves_live_conversations_whole(
    gateway, model, slack, cli, holders, as_running, is_running
):
    if not is_running:
        as_running()
    slack.enforce_rates = False
    ada, bob = slack.person("Ada"), slack.person("Bob")
    gateway.configure(
        slack,
        channel=OPEN,
        compaction={"keepRecentTokens": 100},
        cron=[{"id": "once", "at": "2020-01-01T00:00", "text": "ring"}],
    )
    gateway.settings["cron"][0]["deliver"] = {"channel": "slack", "chat": slack.dm(bob).chat}
    gateway.save()
    model.script = script(writer="quokka handoff")
    await gateway.start(slack)
    for text in ("quokka idle", "spawn", "/handoff quokka purpose"):
        await ask(gateway, slack, slack.dm(ada), ada, text)
    await ask(gateway, slack, slack.group(), ada, "quokka overheard")
    await ask(gateway, slack, slack.dm(bob), bob, "wombat in view")
    for text in ("quokka before new", "/new", f"quokka compacted {words(3000)}", words(3000), "wombat", "/compact"):
        await gateway.ask(text)
    [(handoff,)] = gateway.query("select path from handoff")
    scratch = gateway.folder / ".baton/audiences/owner/main/scratch"
    for name in ("old", folder_name("agent:main:main")):
        (scratch / name).mkdir(parents=True, exist_ok=True)
    age(gateway, 100)
    await ask(gateway, slack, slack.dm(bob), bob, "today")
    await gateway.ask("today")
    views = [seen.messages for seen in model.requests[-2:]]

    assert "has no unit" in await cli("prune", "--older-than", "90", status=1)
    plan = (await cli("prune", "--older-than", "90d", "--dry-run")).partition("\n")[2]  # its first line has the minute
    assert "transcript entries" in plan
    assert plan in await cli("prune", "--older-than", "90d", answer="n\n", status=1)
    assert holders("quokka")
    assert plan in await cli("prune", "--older-than", "90d", "--yes")
    assert holders("quokka") == []
    assert not Path(handoff).exists()
    assert [path.name for path in scratch.iterdir()] == [folder_name("agent:main:main")]
    assert gateway.query("select count(*) from session where kind = 'subagent'") == [(0,)]
    await ask(gateway, slack, slack.dm(bob), bob, "more")
    await gateway.ask("more")
    assert [seen.messages[:-2] for seen in model.requests[-2:]] == views
    assert {row["status"] for row in json.loads(await cli("why", "--json"))} <= {"answered", "accepted"}

    await slack.say(slack.dm(ada), ada, "hang")
    await eventually(lambda: model.open_requests)
    recent = now() - timedelta(days=2)
    kept = "select (select count(*) from model_call), (select count(*) from arrival where sent_at > ?)"
    before = gateway.query(kept, recent)
    await cli("prune", "--older-than", "0", "--yes")
    assert gateway.query(kept, recent) == before
    assert len(gateway.query("select distinct session_key from entry")) == 1
    model.script = script()
    await ask(gateway, slack, slack.dm(ada), ada, "/stop")
    await gateway.restart()
    assert await gateway.ask("hello") == "ok"
    assert slack.texts().count("ring") + sum(text.startswith("ring\n") for text in slack.texts()) == 1


async def test_a_user_of_the_api_is_erased(gateway, cli, holders):
    gateway.configure()
    await gateway.start()
    for user, text in {"a:b": "quokka", "a": "wombat"}.items():
        await gateway.store.write(Exchange("main", user, None).take_in, (), UserMessage(content=text))
    await eventually(lambda: len(gateway.query("select 1 from outbox where state = 'sent'")) == 2)
    await cli("erase", "api:a:b", "--yes")
    assert holders("quokka") == []
    assert holders("echo: wombat")
