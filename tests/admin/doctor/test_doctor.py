import asyncio
import json
import re
import sqlite3
import sys
from contextlib import closing, suppress

import aiohttp
import pytest

from channels.types import Address
from gateway.admin.doctor import connections, machine, risks
from gateway.admin.doctor.runner import run_checks
from gateway.config import load_config
from gateway.routing import Grants
from gateway.store import locks, outbox
from gateway.store.database import Store
from tests.loopback.model import Call, Fail, Say
from tests.loopback.platform import eventually

NO_SHELL = {"tools": {"deny": ["exec", "browser"]}}
ECHO = Say(calls=[Call("echo", {"word": "hello"})])


@pytest.fixture
def doctor(cli):
    async def run(*flags, status=0):
        findings = json.loads(await cli("doctor", "--json", *flags, status=status))["findings"]
        assert all(each["fix"] for each in findings if each["level"] in ("warning", "error"))
        return "\n".join("{level} {subject}: {text} {fix}".format(**each) for each in findings)

    return run


async def test_a_sound_set_up_passes_and_is_left_as_it_was(cli, gateway, model, platforms, owner, bubblewrap):
    telegram, slack, discord = platforms
    gateway.configure(*platforms, owner=owner, defaults={"tools": {"deny": "browser"}})
    await telegram.say(telegram.dm(owner), owner, "waiting")
    model.script = lambda seen: "OK" if seen.results else ECHO
    output = await cli("doctor")
    assert "Errors: 0." in output and "real tool call" in output
    for subject in ("config", "store", "sandbox", "model fake", "channel slack", "channel discord", "settings"):
        assert f"ok      {subject}:" in output
    assert (len(model.requests), len(telegram.updates), slack.connections) == (2, 1, 0)
    assert set(telegram.calls) == {"getMe", "getWebhookInfo"}
    assert {method for method, _, _ in discord.rest.requests} == {"GET"}
    assert [path.name for path in gateway.folder.iterdir()] == ["agents.yaml"]


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (ECHO, "OK", "ok model fake: It made one real tool call"),
        ('<tool_call>{"name": "echo", "arguments": {"word": "hello"}}</tool_call>', "OK", "ok model fake"),
        ("hello", None, "warning model fake: It answered, but did not call the tool"),
        (Say(calls=[Call("echo", '{"word": ')]), None, "arguments did not fit"),
        (Say(calls=[Call("repeat", {"word": "hello"})]), None, "not offered (repeat)"),
        (Fail(400, message="gemma does not support tools"), None, "refused the request (gemma does not support tools)"),
        (Fail(402), None, "error model fake: It is out of credit"),
        (ECHO, Fail(400, message="Unknown role"), "when it was sent the result: It refused the request (Unknown role)"),
    ],
)
async def test_a_model_makes_a_tool_call_and_the_step_that_failed_is_named(gateway, model, first, second, words):
    gateway.configure()
    model.script = lambda seen: second if seen.results == ["hello"] else first
    config = load_config(gateway.folder / "agents.yaml")
    [found] = await run_checks({"model fake": connections.model(config, "fake")}, str)
    assert words in f"{found.level} {found.subject}: {found.text}"
    assert len(model.requests) == (2 if second else 1)


async def test_each_fault_is_named_with_its_fix_and_no_secret(doctor, gateway, model, platforms):
    telegram, slack, discord = platforms
    telegram.privacy_mode = telegram.webhook = True
    slack.scopes.remove("files:read")
    slack.app_token_valid = discord.intent_approved = discord.rest.is_invited = False
    discord.rest.identifies_left, discord.rest.interactions_url = 50, "https://elsewhere.example"
    leak = {
        "command": sys.executable,
        "args": ["-c", "import os; exit(os.environ['KEY'])"],
        "env": {"KEY": "hush-hush"},
    }
    gateway.configure(
        *platforms,
        defaults=NO_SHELL | {"skills": "absent", "workspace": "agents.yaml/below"},
        models={"other": model.settings() | {"apiKey": "sk-mistyped"}},
        mcpServers={"broken": leak},
    )
    said = await doctor(status=1)
    for words in (
        *("Privacy mode is on", "webhook at hooks.example", "scope files:read", "refused the app token"),
        *("Message Content Intent", "in no server", "Only 50", "Interactions Endpoint", "There is no owner"),
        *("error model other: It refused the key", "error MCP server broken", "warning skills of main"),
        "error disk",
    ):
        assert words in said
    assert not any(secret in said for secret in (*load_config().secrets, "secret-path"))
    assert len(model.refusals) == 1
    model.refusals.clear()

    telegram.token_valid = discord.token_valid = False
    slack.scopes.remove("chat:write")
    gateway.configure(*platforms, defaults=NO_SHELL)
    said = await doctor(status=1)
    assert all(words in said for words in ("Telegram refused the token", "scopes: chat:write", "Reset Token"))
    gateway.configure(chanels={})
    assert "did you mean 'channels'" in await doctor(status=1)


async def test_a_check_that_hangs_holds_up_no_other(gateway, model):
    async def hang(seen):
        await asyncio.Future()

    model.script = hang
    gateway.configure()
    config = load_config(gateway.folder / "agents.yaml")
    found = await run_checks(
        {"model": connections.model(config, "fake"), "risks": risks.check(config, Grants())}, str, 0.2
    )
    assert [each.text for each in found] == ["No answer in 0.2 s.", "No risky setting was found."]


async def test_the_store_is_examined(doctor, gateway):
    gateway.database = None  # it damages SQLite's file
    gateway.configure(defaults=NO_SHELL)
    path = gateway.folder / ".baton" / "baton.db"
    with closing(Store(path.parent)) as store, store.transaction() as db:
        outbox.post(db, "lost", Address("telegram", "1"), "text")
        db.flush()
        outbox.by_delivery_id(db, "lost").state = "failed"
    assert "given up: 1" in await doctor()
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "A newer Baton" in await doctor(status=1)
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)
    assert "baton restore" in await doctor(status=1)


async def test_a_second_poller_is_found_without_disturbing_the_gateway(doctor, gateway, telegram, slack, owner):
    gateway.configure(telegram, slack, owner=owner, defaults=NO_SHELL)
    async with aiohttp.ClientSession() as rival:

        async def poll():
            while True:
                (await rival.get(f"{telegram.url}/bot{telegram.token}/getUpdates?timeout=20")).close()

        opened = await rival.post(
            f"{slack.url}/api/apps.connections.open", headers={"Authorization": f"Bearer {slack.app_token}"}
        )
        async with rival.ws_connect((await opened.json())["url"]):
            polling = asyncio.create_task(poll())
            await eventually(lambda: telegram.connected)
            said = await doctor("--probe", status=1)
            assert "Another program is polling" in said and "Another program is connected" in said

            with locks.take_gateway_lock(gateway.folder / ".baton"):
                await gateway.start()
                await eventually(lambda: len(gateway.query("SELECT * FROM channel_state WHERE key LIKE 'rival%'")) == 2)
                polling.cancel()
                with suppress(asyncio.CancelledError):
                    await polling
                said = await doctor("--probe", status=1)
            assert "error second poller on telegram" in said and "error second poller on slack" in said
            assert "polled the bot" not in said and slack.connections == 3


async def test_a_missing_sandbox_is_a_warning(gateway, monkeypatch):
    gateway.configure()
    config = load_config(gateway.folder / "agents.yaml")
    monkeypatch.setenv("PATH", str(gateway.folder))
    [found] = await run_checks({"sandbox": machine.sandbox(config, config.default_agent)}, str)
    assert found.level == "warning" and "bwrap is not on PATH" in found.text


OPEN = "channels: {telegram: {token: x, dmPolicy: open}}\n"
CAPPED = OPEN + "budget: {guestsUsdPerDay: 1}\n"
FREE = "agents: {defaults: {tools: {ownerOnly: []}}, list: [{id: a%s}, {id: b%s}]}\n"
TAME = ", tools: {allow: [read, agent_spawn]}"
RISKS = [
    (CAPPED, []),
    (OPEN, ["warning.*no budget"]),
    (OPEN + "budget: {perGuestUsdPerDay: 1}", ["no budget"]),
    (OPEN + "budget: {perGuestUsdPerDay: 1, usdPerDay: 9}", []),
    (OPEN.replace("token: x, ", ""), []),
    ("channels: {telegram: {token: x, groups: -5}}", ["Guests get in"]),
    (CAPPED + FREE % ("", ""), ["warning.*dmPolicy is open.*agent a"]),
    (CAPPED.replace("dm", "group") + FREE % (", sandbox: {mode: off}", ""), ["error.*on the host", "sandbox of"]),
    (CAPPED + FREE % (TAME, ""), []),
    (CAPPED + FREE % (TAME + ", subagents: {grant: b}", ""), ["commands through agent b"]),
    (CAPPED + FREE % ("", TAME) + "bindings: {agentId: b, match: {channel: telegram}}", []),
    (CAPPED + FREE % (TAME, "") + "bindings: {agentId: b, match: {peer: {kind: direct, id: 1}}}", []),
    (CAPPED.replace("dmPolicy: open", "groupAllowFrom: 7, groupPolicy: open") + FREE % ("", ""), []),
    (CAPPED + "agents: {defaults: {workspace: repo}}", []),
    (CAPPED + "agents: {defaults: {workspace: repo}}\nbindings: {agentId: main}", ["shared workspace"]),
    ("agents: {defaults: {workspace: repo}}\nweb: {host: '::1'}", []),
    ("web: {host: 0.0.0.0}", ["plain HTTP"]),
]


async def test_risky_settings(tmp_path):
    async def warnings(text):
        (tmp_path / "agents.yaml").write_text(f"owner: telegram:1\n{text}")
        found = [each async for each in risks.check(load_config(tmp_path / "agents.yaml"), Grants())]
        return [str(each) for each in found if each.level != "ok"]

    for text, expected in RISKS:
        found = await warnings(text)
        assert len(found) == len(expected) and all(map(re.search, expected, found)), (text, found)
    (tmp_path / ".env").touch()
    (tmp_path / ".env").chmod(0o640)
    assert "chmod 600" in (await warnings(""))[0]
