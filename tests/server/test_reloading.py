import asyncio

from tests.loopback.platform import eventually
from tests.loopback.telegram import Telegram
from tests.process.scripts import OPEN, agent_of, ask, call, hold_until, steps


async def applied(gateway, change):
    before = gateway.app.live_config.current
    change()
    await eventually(lambda: gateway.app.live_config.current is not before)


async def test_a_saved_file_applies_to_runs_in_flight_and_reconnects_only_what_changed(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN)
    released = asyncio.Event()
    model.script = steps(hold_until(released, call("write", path="a", content="x")), lambda seen: seen.results[0])
    await gateway.start(telegram)
    adapter, group, ada = gateway.app.channels["telegram"], telegram.group(), telegram.person("Ada")
    await gateway.say("write it")
    await eventually(lambda: model.requests)
    async with Telegram() as support:
        settings = gateway.settings
        settings["channels"]["support"] = support.settings() | OPEN
        settings["agents"]["list"] = [{"id": "main", "tools": {"deny": "write"}}, {"id": "second"}]
        settings["bindings"] = [{"agentId": "second", "match": {"peer": {"id": group.chat}}}]
        await applied(gateway, gateway.save)
        released.set()
        assert "tools.deny" in await gateway.sees("Refused")
        model.script = agent_of
        assert await ask(gateway, telegram, group, ada, "who?", mention=True) == "second"
        bob = support.person("Bob")
        assert await ask(gateway, support, support.dm(bob), bob, "who?") == "main"
        del settings["channels"]["support"]
        await applied(gateway, gateway.save)
        await eventually(lambda: not support.connected)
    assert gateway.app.channels["telegram"] is adapter


async def test_a_key_in_dotenv_applies_and_a_broken_file_leaves_the_last_good_one(gateway, model, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    (gateway.folder / ".env").write_text(f"OPENAI_BASE_URL={model.url}/v1\n")
    gateway.configure(defaults={"model": "openai/fake"})
    del gateway.settings["models"]
    gateway.save()
    await gateway.start()
    assert "OPENAI_API_KEY=" in await gateway.ask("hello")
    with open(gateway.folder / ".env", "a") as env:
        await applied(gateway, lambda: print(f"OPENAI_API_KEY={model.key}", file=env, flush=True))
    assert await gateway.ask(f"hello {model.key}") == "echo: hello [secret]"
    (gateway.folder / "agents.yaml").write_text("agentz: {}")
    assert "did you mean 'agents'" in await gateway.sees("last good ones stay")
    assert await gateway.ask("still here?") == "echo: still here?"


async def test_a_tool_newly_denied_to_a_parent_is_denied_to_its_running_child(gateway, model):
    gateway.configure(agents=[{"id": "main"}, {"id": "other"}])
    released = asyncio.Event()
    child = steps(hold_until(released, call("write", path="a", content="x")), lambda seen: seen.results[0])
    parent = steps(call("sessions_spawn", task="write", agentId="other"), "NO_REPLY")
    model.script = lambda seen: (child if agent_of(seen) == "other" else parent)(seen)
    await gateway.start()
    await gateway.say("go")
    await eventually(lambda: len(model.requests) == 3)
    gateway.settings["agents"]["list"][0]["tools"] = {"deny": "write"}
    await applied(gateway, gateway.save)
    released.set()
    await gateway.sees("tools.deny")
