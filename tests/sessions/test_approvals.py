import pytest

from gateway.sessions.runs.approvals import shown_exactly
from tests.loopback.model import Call, Fail, Say
from tests.loopback.platform import eventually
from tests.loopback.process import LONG_AGO
from tests.process.scripts import OPEN, ask, by_words, call, next_reply, steps

ASKING = {"tools": {"ask": ["write", "exec"]}, "workspace": "."}


def writing(*names):
    return steps(*(call("write", path=name, content="x") for name in names), lambda seen: " ".join(seen.results))


async def asked(gateway, text, count=1):
    await gateway.say(text)
    requests = await eventually(
        lambda: [each for each in gateway.terminal.shown if "wants to call" in each][count - 1 :]
    )
    return requests[0]


async def test_once_covers_one_call_and_session_covers_the_tool_until_new(gateway, model):
    gateway.configure(defaults=ASKING)
    model.script = writing("a", "a", "b")
    await gateway.start()
    assert "```\npath: a\ncontent: x\n```" in await asked(gateway, "go")
    assert not (gateway.folder / "a").exists()
    await asked(gateway, "/approve", 2)
    assert (await gateway.ask("/approve session")).count("Wrote") == 3
    await gateway.ask("/new")
    await asked(gateway, "again", 3)
    model.script = lambda seen: seen.results[0]
    assert "Denied by the owner" in await gateway.ask("/deny")
    assert await gateway.ask("/approve") == "Nothing is waiting for approval."
    events = "asked approved asked approved approved asked denied"
    assert [row[0] for row in gateway.query("select event from audit order by id")] == events.split()


async def test_an_approval_after_the_chat_has_moved_on_runs_the_stored_call(gateway, model):
    gateway.configure(defaults=ASKING)
    model.script = by_words({"go": writing("late.txt"), "approved": lambda seen: seen.results[0], "": "Moving on."})
    await gateway.start()
    await asked(gateway, "go")
    assert await gateway.ask("something else") == "Moving on."
    assert '"status":"pending"' in model.requests[-1].text
    assert await gateway.ask("/approve") == "Allowed `write` once.\nWrote 1 bytes to late.txt."


async def test_a_childs_request_expires_as_a_denial_and_stop_withdraws_one(gateway, model):
    gateway.configure(defaults=ASKING)
    model.script = by_words({"go": steps(call("sessions_spawn", task="save"), "NO_REPLY"), "save": writing("a")})
    await gateway.start()
    await asked(gateway, "go")
    gateway.query("update approval set expires_at = ?", LONG_AGO)
    await gateway.sees("counts as a denial")
    await asked(gateway, "go", 2)
    await gateway.ask("/stop")
    [(withdrawn,)] = gateway.query("select id from approval where state = 'withdrawn'")
    assert "closed" in await gateway.ask(f"/approve {withdrawn}") and not (gateway.folder / "a").exists()


async def test_a_guests_and_a_jobs_request_go_to_the_owners_dm(gateway, model, telegram, owner):
    dm, guest = telegram.dm(owner), telegram.person("Gus")
    job = {"id": "nightly", "every": "1h", "message": "save", "deliver": {"channel": "terminal", "chat": "test"}}
    gateway.configure(telegram, owner=owner, channel=OPEN, defaults=ASKING, cron=[job])
    model.script = writing("a")
    await gateway.start(telegram)
    await telegram.say(telegram.dm(guest), guest, "save")
    request = await telegram.wait_for(dm, f"Gus (telegram:{guest.id})")
    assert list(request.buttons) == ["Allow once", "Allow for this session", "Deny"]
    await telegram.wait_for(telegram.dm(guest), "owner's approval")
    await telegram.press(request, owner, "Allow once")
    await telegram.wait_for(telegram.dm(guest), "Wrote")
    await gateway.say("/cron run nightly")
    await telegram.wait_for(dm, "job nightly")
    await ask(gateway, telegram, dm, owner, "/approve")
    await gateway.sees("Wrote")


async def test_allow_commands_lift_ask_but_never_owner_only(gateway, model, telegram, owner):
    sandbox = {"mode": "off", "allowCommands": ["echo hi"]}
    gateway.configure(telegram, owner=owner, channel=OPEN, defaults=ASKING, sandbox=sandbox)
    model.script = steps(
        lambda seen: call("exec", command=seen.last_user.splitlines()[-1]), lambda seen: seen.results[0]
    )
    await gateway.start(telegram)
    assert (await gateway.ask("echo hi there")).startswith("hi there")
    await asked(gateway, "echo hi; echo more")
    group, guest = telegram.group(), telegram.person("Gus")
    assert "Refused" in await next_reply(telegram, group, telegram.say(group, guest, "echo hi", mention=True))
    assert "other people write" in await next_reply(
        telegram, group, telegram.say(group, owner, "echo hi", mention=True)
    )
    assert gateway.query("select sender from audit where event = 'refused'") == [(f"telegram:{guest.id}",)]


async def test_without_bubblewrap_each_command_needs_approval(gateway, model, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(gateway.folder))
    gateway.configure()
    model.script = steps(Say(calls=[Call("exec", {"command": "echo hi"})]), lambda seen: seen.results[0])
    await gateway.start()
    assert "without a sandbox" in await asked(gateway, "go")
    assert "No sandbox" in await gateway.ask("/approve") and "bubblewrap" in caplog.text


@pytest.mark.parametrize(
    ("command", "shown"), [("a\n```\nb", "````\ncommand: a\n  ```\n  b\n````"), ("a\u202e\rb", "a\\u202e\\rb")]
)
def test_a_request_shows_exactly_what_will_run(command, shown):
    assert shown in shown_exactly({"command": command})


async def test_a_request_left_behind_outlasts_its_runs_failure_but_not_a_stop(gateway, model):
    gateway.configure(defaults=ASKING)
    model.script = by_words({"go": writing("a"), "approved": lambda seen: seen.results[0], "": Fail(400)})
    await gateway.start()
    for count, command, answer in ((1, "/stop", "Stopped."), (2, "/approve", "Wrote")):
        await asked(gateway, "go", count)
        await gateway.ask("move on")
        assert not (gateway.folder / "a").exists() and answer in await gateway.ask(command)


async def test_a_call_allowed_once_is_not_made_again_when_it_no_longer_needs_approval(gateway, model):
    gateway.configure(defaults=ASKING, sandbox={"mode": "off"})
    model.script = steps(call("exec", command="echo ran >> count; sleep 30"), lambda seen: seen.results[0])
    await gateway.start()
    await asked(gateway, "go")
    gateway.configure(defaults={"workspace": "."}, sandbox={"mode": "off"})
    await gateway.restart()
    await gateway.say("/approve")
    await eventually((gateway.folder / "count").exists)
    await gateway.restart()
    await gateway.sees("outcome is unknown")
    assert (gateway.folder / "count").read_text() == "ran\n"


async def test_the_owners_job_in_a_guests_chat_asks_each_time_even_with_dms_off(gateway, model, telegram, owner):
    dm, guest = telegram.dm(owner), telegram.person("Gus")
    deliver = {"channel": "telegram", "chat": telegram.dm(guest).chat}
    job = {"id": "beat", "every": "1h", "message": "go", "session": "chat", "deliver": deliver}
    gateway.configure(telegram, owner=owner, channel={"dmPolicy": "disabled"}, cron=[job], sandbox={"mode": "off"})
    model.script = steps(call("exec", command="true"), "NO_REPLY")
    await gateway.start(telegram)
    await eventually(lambda: gateway.query("select id from job"))
    for _ in range(2):
        assert "other people write" in await next_reply(telegram, dm, gateway.say("/cron run beat"))
        assert "for this session" in await ask(gateway, telegram, dm, owner, "/approve session")
