import json
import subprocess
from contextlib import closing

import pytest
from typer.testing import CliRunner

from gateway.cli.app import app
from gateway.store.database import Store
from gateway.store.tables import ChatMoveRow, GrantRow
from tests.loopback.process import PROGRAM

FILE = """\
owner: telegram:111
channels: {telegram: {token: "1:abc"}, slack: {allowFrom: team:T1}, discord: {}}
agents:
  defaults: {tools: {allow: [read, write, list], ownerOnly: [write]}}
  list: [{id: main}, {id: family}, {id: scout}]
bindings:
  - agentId: family
    match: {channel: telegram, peer: {kind: group, id: -100123}}
  - agentId: scout
    match: {channel: telegram, peer: {kind: group, id: -100123}, thread: 42}
  - agentId: scout
    match: {channel: discord, guildId: 333, roles: [444]}
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "agents.yaml").write_text(FILE)
    return tmp_path / "agents.yaml"


@pytest.fixture
def ask(path):
    def ask(options, status=0):
        result = CliRunner().invoke(app, ["route", "--config", str(path), *options.split()], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.output) if "--json" in options else result.output

    return ask


def test_the_installed_command_explains_a_topic_and_writes_nothing(path):
    command = [PROGRAM, "route", "--channel", "telegram", "--group", "-100123", "--thread", "42"]
    done = subprocess.run(command, cwd=path.parent, env={"LANG": "C.UTF-8"}, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        "agent     scout",
        "session   agent:scout:telegram:group:-100123:topic:42",
        "audience  group:telegram:-100123",
        "sender    guest",
        "tools     read, list",
        "let in    yes: bindings[0] names the group",
        "mention   needed",
        "won       bindings[1] (agents.yaml:9, scout): it matches the thread",
        "lost      bindings[0] (agents.yaml:7, family): it matches the peer, but bindings[1] is more specific",
        "lost      bindings[2] (agents.yaml:11, scout): it needs channel discord",
    ]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("options", ["telegram --user 111", "telegram --user telegram:111", "terminal"])
def test_the_owner(ask, options):
    facts = ask(f"--json --channel {options}")
    assert (facts["sessionKey"], facts["role"]) == ("agent:main:main", "owner")
    assert facts["tools"] == ["read", "write", "list"]


def test_a_stranger_on_a_channel_that_is_off(ask):
    said = ask("--channel slack")
    for part in ("agent:main:slack:direct:<userId>", "they get a pairing code", "off (no token)", "the default agent"):
        assert part in said


def test_guild_roles_and_team(ask):
    facts = ask("--json --channel discord --group 1 --guild 333 --role 9 --role 444")
    assert facts["bindings"][2] == {
        "index": 2,
        "line": 11,
        "agent": "scout",
        "won": True,
        "reason": "it matches a role",
    }
    assert "it needs role 444" in ask("--channel discord --group 1 --guild 333 --role 9")
    assert "yes: team:T1 is in allowFrom" in ask("--channel slack --user U7 --team T1")


def test_it_knows_what_the_store_knows(ask, path):
    with closing(Store(path.parent / ".baton")) as store, store.transaction() as db:
        db.add(GrantRow(kind="person", scope="telegram", subject="7", name="Guest"))
        db.add(GrantRow(kind="group", scope="telegram", subject="-5", name="Group"))
        db.add(ChatMoveRow(channel="telegram", old="-5", new="-1005"))
    assert ask("--json --channel telegram --user 7")["access"]["verdict"] == "allow"
    moved = ask("--json --channel telegram --group -1005")
    assert (moved["access"]["verdict"], moved["sessionKey"]) == ("allow", "agent:main:telegram:group:-5")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("telgram", "unknown channel 'telgram'; did you mean 'telegram'?"),
        ("telegram --group 1 --guild 3", "--guild: only a discord channel"),
        ("discord --group 1 --team T1", "--team: only a slack channel"),
        ("discord --role 4", "add --group"),
        ("terminal --group 1", "the terminal has no groups"),
        ("slack --group #general", "--group: '#general' is a name"),
        ("slack --group=", "--group: this is empty"),
    ],
)
def test_a_question_that_makes_no_sense(ask, options, says):
    assert says in ask(f"--channel {options}", status=1)
