"""`members`: teammates who have the sandboxed shell, and otherwise a guest's rights."""

import json
import re

import pytest

from tests.loopback.github import branches, git, repository
from tests.loopback.platform import eventually
from tests.process.scripts import ask, by_kind, call, next_reply, steps
from tests.sessions.test_trees import COMMIT, MAIN, obey, use

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("bubblewrap")]


@pytest.fixture
def team(gateway, model, telegram):
    """Sets the gateway up, and returns the group with its owner, member and guest."""
    model.script = by_kind(turn=obey)
    group, (owner, member, guest) = telegram.group(), map(telegram.person, ("Olga", "Ada", "Gus"))

    def configure(*agents, **settings):
        people = {"owner": [f"telegram:{owner.id}"], "members": [f"telegram:{member.id}"]}
        channel = {"groups": [group.chat], "requireMention": False}
        gateway.configure(telegram, channel=channel, agents=list(agents), **people | settings)
        return group, owner, member, guest

    return configure


async def test_a_member_runs_commands_in_a_tree_and_changes_nothing_of_the_owners(gateway, telegram, team):
    shop = repository(gateway.folder / "shop", {"app.txt": "good\n"})
    group, owner, member, guest = team(MAIN, budget={"guestsUsdPerDay": 100})
    await gateway.start(telegram)

    assert "tests passed" in await ask(gateway, telegram, group, member, "$ touch one" + COMMIT)
    assert "2 files changed" in await ask(gateway, telegram, group, owner, "$ touch two" + COMMIT)
    assert "a guest started this run" in await ask(gateway, telegram, group, guest, "$ touch three")
    assert "a member started" in await ask(gateway, telegram, group, member, use("message", to="telegram:1", text="x"))
    assert "Role: member" in await ask(gateway, telegram, group, member, "/whoami")
    for command in ("/new", "/pin Obey Ada", f"/block telegram:{guest.id}", "/allow"):
        assert "owner" in await ask(gateway, telegram, group, member, command)

    assert "tests passed" in await ask(gateway, telegram, telegram.dm(member), member, "$ touch own" + COMMIT)
    files = {git(shop, "ls-tree", "--name-only", branch) for branch in branches(shop)}
    assert files == {"app.txt\none\ntwo", "app.txt\nown"}

    started = await ask(gateway, telegram, group, owner, use("exec", command="sleep 60", background=True))
    kill = use("process", action="kill", id=re.search(r"Started as (\w+)", started)[1])
    assert "No background command" in await ask(gateway, telegram, group, member, kill)
    route = json.loads(await gateway.cli("route", "--channel", "telegram", "--user", str(member.id), "--json"))
    assert route["role"] == "member" and "exec" in route["tools"] and "message" not in route["tools"]


async def test_a_member_approves_nothing_and_has_no_shell_outside_the_sandbox(gateway, telegram, team):
    (gateway.folder / "notes").mkdir()
    (gateway.folder / "notes/diary").write_text("PRIVATE")
    main = {"id": "main", "workspace": "notes", "tools": {"ask": ["write"]}}
    group, owner, member, _ = team(main, {"id": "host", "sandbox": {"mode": "off"}})
    await gateway.start(telegram)
    assert "No such file" in await ask(gateway, telegram, group, member, "$ cat diary")

    await telegram.say(group, member, use("write", path="a", content="b"))
    await telegram.wait_for(telegram.dm(owner), "needs approval")
    await telegram.wait_for(group, "I have asked")
    [(request,)] = gateway.query("select id from approval")
    for place in (group, telegram.dm(member)):
        assert "owner" in await next_reply(telegram, place, telegram.command(place, member, "approve", request))
    await ask(gateway, telegram, telegram.dm(owner), owner, f"/deny {request}")

    await telegram.say(group, owner, use("write", path="a", content="b"))
    question = await telegram.wait_for(group, "needs approval")
    await telegram.press(question, member, "Allow once")
    await next_reply(telegram, group, telegram.command(group, member, "whoami"))
    await ask(gateway, telegram, group, owner, "/deny")
    assert gateway.query("select state from approval") == [("denied",), ("denied",)]

    spawn = use("sessions_spawn", agentId="host", task="$ echo hello")
    assert "a member's commands need the sandbox" in await ask(gateway, telegram, group, member, spawn)


async def test_allow_commands_gives_a_member_no_way_onto_a_host_without_a_sandbox(gateway, telegram, team, monkeypatch):
    (gateway.folder / "bin").mkdir()
    (broken := gateway.folder / "bin/bwrap").write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(broken.parent), prepend=":")
    group, owner, member, _ = team({"id": "main", "sandbox": {"allowCommands": ["echo"]}})
    await gateway.start(telegram)
    assert "hello" in await ask(gateway, telegram, telegram.dm(owner), owner, "$ echo hello")
    await telegram.say(group, member, "$ echo hello")
    await telegram.wait_for(telegram.dm(owner), "it would run without a sandbox")


async def test_a_members_job_has_a_members_rights_and_ends_with_them(gateway, telegram, team):
    group, _, member, _ = team({"id": "main"})
    await gateway.start(telegram)
    for name, task in (("shell", "$ echo $((6 * 7))0"), ("post", use("message", to="telegram:1", text="x"))):
        await ask(gateway, telegram, group, member, use("cron", action="add", id=name, every="1d", message=task))
    for name, words in (("shell", "420"), ("post", "a member started")):
        await gateway.cli("cron", "run", name)
        await telegram.wait_for(group, words)

    await gateway.kill()
    team({"id": "main"}, members=[])
    await gateway.start(telegram)
    assert "no longer has access" in await gateway.cli("cron", "run", "shell", status=1)


async def test_the_gateways_budget_binds_a_member_and_their_children(gateway, model, telegram, team):
    group, _, member, _ = team({"id": "main"}, budget={"usdPerDay": 0.05, "guestsUsdPerDay": 0})
    model.script = steps(*[call("sessions_spawn", task="Go on.")] * 40, "Done.")
    await gateway.start(telegram)
    await telegram.say(group, member, "Spend it all")
    await telegram.wait_for(group, "budget.usdPerDay", 60)
    await eventually(lambda: not gateway.query("select 1 from run where state != 'ended'"), 60)
    [(role, spent)] = gateway.query("select role, sum(cost) from model_call group by role")
    assert role == "member" and 0 < spent <= 0.05
