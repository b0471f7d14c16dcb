"""Jobs that are made in chats, and what happens when they run."""

import asyncio
import json

from gateway.engine.runner import gates
from gateway.sessions.runs.revoke import revoke
from gateway.store.tables import GrantRow
from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_kind, by_words, call, hold_until, next_reply, steps, words


def cron(action, **arguments):
    return steps(call("cron", action=action, **arguments), lambda seen: seen.results[0])


async def test_a_job_keeps_its_chats_tools_cannot_make_jobs_and_leaves_a_note(gateway, model):
    gateway.configure(defaults={"tools": {"deny": "write"}})
    forbidden = [Call("cron", {"action": "add", "at": "5m", "text": "x"}), Call("write", {"path": "a", "content": ""})]
    model.script = by_words(
        {
            "has fired": steps(Say(calls=forbidden), "Shall I book it?"),
            "brief me": cron("add", id="brief", schedule="0 8 * * 1-5", message="Remind me to set a reminder"),
            "": "ok",
        }
    )
    await gateway.start()
    added = json.loads(await gateway.ask("brief me, about a private matter"))
    assert added["schedule"] == "at 08:00 on Monday through Friday (Europe/Berlin)"
    assert len(added["next"]) == 3 and all("T08:00:00+0" in time for time in added["next"])
    gateway.configure()
    await gateway.restart()
    assert await gateway.ask("/cron run brief") == "Started brief.\nShall I book it?"
    fired = model.requests[-1]
    assert all("Refused" in result for result in fired.results) and "private matter" not in fired.text
    await gateway.ask("/cron run brief")
    assert len(model.requests[-2].messages) == 1 and "last time" in model.requests[-2].last_user
    await gateway.ask("yes, do that")
    assert "Shall I book it?" in model.requests[-1].text
    assert (await gateway.ask("/cron history brief")).count("ok, $0.00") == 2


async def test_the_tool_updates_and_refuses_with_the_cause(gateway, model):
    gateway.configure(cron=[{"id": "filed", "every": "1h", "text": "x"}])
    await gateway.start()

    async def tool(action, **arguments):
        model.script = cron(action, **arguments)
        return await gateway.ask("go")

    assert "in the past" in await tool("add", at="2020-01-01T09:00", text="x")
    assert "Europe/Berlin" in await tool("add", schedule="@daily", timezone="Berlim", text="x")
    first = json.loads(await tool("add", id="tea time", at="20m", text="Tea"))
    assert json.loads(await tool("update", id="tea-time", message="Brew"))["next"] == first["next"]
    changed = json.loads(await tool("update", id="tea-time", every="2h"))
    assert (changed["schedule"], changed["message"]) == ("every 2 hours", "Brew")
    assert "change it there" in await tool("remove", id="filed")
    await tool("pause", id="filed")
    assert [(job["id"], job["state"]) for job in json.loads(await tool("list"))] == [
        ("filed", "paused"),
        ("tea-time", "active"),
    ]
    await tool("remove", id="tea-time")
    assert "no job" in await tool("run", id="tea-time")


async def test_a_guests_jobs_are_limited_private_and_stop_with_their_access(gateway, model, telegram):
    gateway.configure(telegram, cron=[{"id": "owners", "every": "1h", "text": "x"}])
    await gateway.start(telegram)
    guest = telegram.person("Gus")
    dm = telegram.dm(guest)
    await gateway.store.write(lambda db: db.add(GrantRow(kind="person", scope="telegram", subject=guest.id)))
    adding = [Call("cron", {"action": "add", "id": f"j{n}", "every": "5m", "text": "x"}) for n in range(11)]
    others = [
        Call("cron", {"action": "add", "schedule": "0,3 8 * * *", "text": "x"}),
        Call("cron", {"action": "pause", "id": "owners"}),
    ]
    model.script = steps(Say(calls=others), Say(calls=adding), "done")
    await ask(gateway, telegram, dm, guest, "go")
    results = "\n".join(model.requests[-1].results)
    assert [results.count(words) for words in ("at most every 5 minutes", "no job 'owners'", "may have 10 jobs")] == [
        1,
        1,
        1,
    ]
    assert "owners" not in await ask(gateway, telegram, dm, guest, "/cron")
    model.script = steps(call("cron", action="run", id="j1"), call("cron", action="run", id="j1"), "NO_REPLY")
    await ask(gateway, telegram, dm, guest, "again")
    assert gateway.query("select count(*) from firing") == [(1,)] and "just fired" in await ask(
        gateway, telegram, dm, guest, "/cron run j1"
    )
    model.script = cron("list")
    assert [job["id"] for job in json.loads(await gateway.ask("list them"))] == ["owners"]
    await ask(gateway, telegram, dm, guest, "/cron")
    assert await next_reply(telegram, dm, telegram.press(telegram.messages(dm)[-1], guest, "Pause j0")) == "Paused j0."
    await gateway.store.write(revoke, gateway.config, "telegram", guest.id)
    assert (await gateway.ask("/cron")).count("its maker has lost access") == 10
    assert "no longer has access" in await gateway.ask("/cron resume j1")


async def test_a_job_that_spawns_delivers_once_when_its_children_are_done(gateway, model):
    gateway.configure(cron=[{"id": "survey", "at": "2020-01-01T00:00", "message": "survey"}])
    released = asyncio.Event()
    model.script = by_words(
        {
            "found it": "The survey is in.",
            "has fired": steps(call("sessions_spawn", task="dig"), "I have started."),
            "dig": hold_until(released, "found it"),
        }
    )
    await gateway.start()
    await eventually(lambda: gateway.query("select id from run where state = 'parked'"))
    released.set()
    await gateway.settled()
    assert [text.splitlines()[0] for text in gateway.terminal.shown] == ["The survey is in."]


async def test_a_heartbeat_runs_in_the_chat_behind_a_gate_that_no_tool_can_change(gateway, model, monkeypatch):
    monkeypatch.setattr(gates, "GATE_SECONDS", 1)
    monkeypatch.setenv("SOME_TOKEN", "a-secret-value")
    (gateway.folder / "gate.sh").write_text('test -s todo.txt && cat todo.txt && echo "token:$SOME_TOKEN."')
    job = {"every": "1h", "message": "Anything to do?"}
    jobs = [
        job | {"id": "beat", "session": "chat", "gate": "sh gate.sh && grep -q . todo.txt"},
        job | {"id": "hung", "gate": "sleep 30"},
        job | {"id": "typo", "gate": "./missing.sh"},
    ]
    gateway.configure(cron=jobs, defaults={"workspace": "."})
    writes = [Call("write", {"path": name, "content": "water the plants"}) for name in ("gate.sh", "todo.txt")]
    model.script = by_words({"has fired": "NO_REPLY", "": steps(Say(calls=writes), lambda seen: str(seen.results))})
    await gateway.start()
    await eventually(lambda: gateway.query("select id from job"))
    assert (await gateway.ask("/cron run beat"), model.requests) == ("Started beat.", [])
    assert (await gateway.ask("an earlier word")).count("read-only") == 1
    assert await gateway.ask("/cron run beat") == "Started beat."
    beat = model.requests[-1]
    assert "an earlier word" in beat.text and "water the plantstoken:." in beat.last_user
    assert gateway.query("select outcome from firing order by number") == [("gated",), ("silent",)]
    assert "longer than 1 seconds" in await gateway.ask("/cron run hung")
    assert "could not be run" in await gateway.ask("/cron run typo")


async def test_a_text_needs_no_budget_and_a_compaction_carries_the_chats_jobs(gateway, model):
    gateway.configure(cron=[{"id": "plants", "every": "1h", "text": "Water *them*"}], budget={"usdPerDay": 0})
    await gateway.start()
    await eventually(lambda: gateway.query("select id from job"))
    assert await gateway.ask("/cron run plants") == "Water *them*\nStarted plants."
    del gateway.settings["budget"]
    gateway.save()
    await gateway.restart()
    model.script = by_kind()
    for text in (words(200), words(200), "/compact", "hello"):
        await gateway.ask(text)
    assert "Jobs: plants, every hour: Water" in model.requests[-1].messages[0].text


async def test_a_file_job_reaches_a_person_on_every_platform_and_their_session(gateway, model, platforms):
    people = [platform.person("Ada") for platform in platforms]
    chats = [platform.dm(person) for platform, person in zip(platforms, people, strict=True)]
    ids = [f"{platform.name}:{person.id}" for platform, person in zip(platforms, people, strict=True)]
    deliveries = [dict(zip(("channel", "chat"), each.split(":"), strict=True)) for each in ids]
    jobs = [{"id": to["channel"], "at": "2020-01-01T00:00", "text": "hello", "deliver": to} for to in deliveries]
    gateway.configure(*platforms, owner=ids, channel=OPEN, cron=jobs)
    await gateway.start(*platforms)
    for platform, chat in zip(platforms, chats, strict=True):
        await platform.wait_for(chat, "hello")
    await gateway.settled()
    assert gateway.query("select key from session") == [("agent:main:main",)]
