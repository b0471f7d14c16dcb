import asyncio
import io
import os
import queue
import re

import pytest

from gateway.config import load_config
from tests.loopback.platform import eventually


class Keyboard(io.BytesIO):
    """Standard input that waits for what is typed. None is Ctrl-C."""

    def __init__(self, *lines):
        super().__init__()
        self.lines = queue.Queue()
        self.type(*lines)

    def type(self, *lines):
        for line in lines:
            self.lines.put(line)

    def read1(self, size=-1):
        if (line := self.lines.get(timeout=30)) is None:
            raise KeyboardInterrupt
        return f"{line}\n".encode()


def urls(*platforms):
    return [f"--{each.name}-api-url={each.settings()['apiUrl']}" for each in platforms]


def local(model):
    return ["--model=openai/fake", f"--api-base={model.url}/v1"]


async def test_questions_lead_to_an_answered_first_message(cli, model, telegram, owner, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    stranger = telegram.person("Sam")
    await telegram.say(telegram.dm(stranger), stranger, "me first")
    keys = Keyboard(
        "open", "openai", "", "sk-mistyped", f"{model.key}\u200b", "irc", "telegram", "1:wrong", "a b", telegram.token
    )
    keys.type("lots", "2.5", "GUESS")
    init = asyncio.create_task(cli("init", *urls(telegram), typed=keys))
    await telegram.wait_for(telegram.dm(stranger), "pairing code")
    await telegram.say(telegram.dm(owner), owner, "hello there")
    await telegram.wait_for(telegram.dm(owner), "pairing code")
    keys.type(re.search(r"code is (\w+)", telegram.texts(telegram.dm(owner))[0])[1].lower())
    output = await init

    for words in ("refused the key", "refused the token", "has a space", "number above 0", "Nobody was given"):
        assert words in output
    assert not any(secret in output for secret in (model.key, telegram.token, "sk-mistyped"))
    assert telegram.texts(telegram.dm(owner))[1:] == ["echo: hello there"]
    assert len(telegram.texts(telegram.dm(stranger))) == 1
    assert re.findall(r"(?m)^owner +(\S+)", await cli("pair")) == [f"telegram:{owner.id}"]
    monkeypatch.delenv("OPENAI_BASE_URL")
    config = load_config()
    assert (config.budget.usd_per_day, config.default_agent.model) == (2.5, "openai/gpt-5.4")
    assert config.env["OPENAI_API_BASE"] == f"{model.url}/v1"
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    assert model.refusals.pop() == "Incorrect API key provided: sk-mistyped"


async def test_flags_ask_nothing_and_nothing_is_overwritten(cli, model, platforms, tmp_path, monkeypatch):
    telegram, slack, discord = platforms
    monkeypatch.setenv("MODEL_API_KEY", model.key)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-this-server")
    monkeypatch.setenv("SLACK_BOT_TOKEN", slack.bot_token)
    flags = ["init", *local(model), *urls(*platforms), f"--telegram-token={telegram.token}", "--owner=telegram:7"]
    assert "needs both" in await cli(*flags, status=1)
    flags.append(f"--slack-app-token={slack.app_token}")
    assert "price" in await cli(*flags, "--daily-cap=5", status=1)
    assert "<platform>" in await cli(*flags, "--owner=me", status=2)
    assert "Reset Token" in await cli(*flags, "--discord-token=mistyped", status=1)
    assert "variable NOPE" in await cli(*flags, "--no-check", "--model=openai/${NOPE}", status=1)
    assert list(tmp_path.iterdir()) == []

    await cli(*flags, f"--discord-token={discord.token}")
    monkeypatch.delenv("MODEL_API_KEY")
    monkeypatch.delenv("SLACK_BOT_TOKEN")
    config, written = load_config(), {path: path.read_text() for path in tmp_path.iterdir()}
    assert [name for name, channel in config.channels.items() if channel.enabled] == ["telegram", "slack", "discord"]
    assert (config.owner, config.models["own"].api_key) == (("telegram:7",), model.key)
    assert not any(secret in written[config.path] for secret in config.secrets)
    assert set(model.keys) == {f"Bearer {model.key}"}

    assert "`baton doctor` and `baton run`" in await cli(*flags, status=1)
    assert ".env exists" in await cli(*flags, "--config=other.yaml", status=1)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == written


@pytest.mark.parametrize("interrupted", [False, True])
async def test_an_offline_check_can_be_skipped_and_ctrl_c_writes_nothing(cli, model, tmp_path, interrupted):
    await model.stop_listening()
    keys = Keyboard("local", "nonsense", f"{model.url}/v1", "qwen", "odd#key$", "again", "keep")
    keys.type(None if interrupted else "none")
    output = await cli("init", typed=keys, status=int(interrupted))
    assert output.count("is unavailable") == 2
    if interrupted:
        assert list(tmp_path.iterdir()) == []
    else:
        assert "needs the model's price" in output
        assert load_config().models["own"].api_key == "odd#key$"


async def test_a_message_from_before_ctrl_c_is_answered_after_pairing(cli, gateway, model, telegram, owner):
    keys = Keyboard("local", f"{model.url}/v1", "fake", model.key, "telegram", telegram.token)
    await telegram.say(telegram.dm(owner), owner, "still there?")
    init = asyncio.create_task(cli("init", *urls(telegram), typed=keys))
    await telegram.wait_for(telegram.dm(owner), "pairing code")
    keys.type(None)
    assert "baton pair CODE --owner" in await init
    await cli("pair", re.search(r"code is (\w+)", telegram.texts()[0])[1], "--owner")
    with open("agents.yaml", "a") as file:
        file.write("web: {enabled: false}\n")
    await gateway.start()
    await eventually(lambda: "echo: still there?" in telegram.texts())


@pytest.mark.long
async def test_embeddings_are_offered_at_a_terminal_and_tried(baton, model):
    baton.env |= {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": model.key}
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"openai\n\nnone\n5\nyes\nopenai/text-embedding-3-small\n")
    init = await baton.spawn("init", stdin=terminal, stdout=asyncio.subprocess.PIPE)
    output = (await asyncio.wait_for(init.communicate(), 60))[0].decode()
    os.close(keyboard)
    os.close(terminal)
    assert "Try again: the embeddings are" in output and "It made vectors" in output
    assert load_config(baton.folder / "agents.yaml").memory.embeddings == "openai/text-embedding-3-small"
