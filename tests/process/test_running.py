"""Starting the gateway, its health, and the terminal."""

import asyncio
import os
import pty
import shutil
from pathlib import Path

import pytest

from tests.loopback.model import Fail, Say
from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.loopback.telegram import Telegram
from tests.process.scripts import OPEN, ask, echo, hold_until, said

pytestmark = pytest.mark.long

SHIPPED = Path(__file__).parents[2] / "agents.yaml"


async def test_a_bad_token_stops_its_channel_only_and_two_bots_keep_apart(baton, model, telegram, slack):
    async with Telegram() as support:
        slack.token_valid = False
        baton.configure(telegram, slack, channel=OPEN, web={"port": free_port()})
        baton.settings["channels"]["support"] = support.settings() | OPEN
        baton.save()
        await baton.start(telegram, support)
        for bot, words in ((telegram, "to the first"), (support, "to the second")):
            ada = bot.person("Ada")
            assert await ask(baton, bot, bot.dm(ada), ada, words) == f"echo: {words}"
        assert "to the first" not in model.requests[-1].text
        await eventually(lambda: "slack is down" in baton.log)
        health = await baton.health()
    assert (health["status"], health["store"]["ok"]) == ("degraded", True)
    assert {name: state["ok"] for name, state in health["channels"].items()} == {
        "terminal": True,
        "telegram": True,
        "support": True,
        "slack": False,
    }
    assert "Token" in health["channels"]["slack"]["detail"]


async def test_a_reply_that_was_given_up_can_be_retried(gateway, telegram, owner):
    gateway.configure(telegram, owner=owner)
    await gateway.start(telegram)
    telegram.fail_sends_with = 403
    assert await ask(gateway, telegram, telegram.dm(owner), owner, "hello") == ""
    [row] = await gateway.json("outbox", "list")
    assert (row["state"], row["text"]) == ("failed", "echo: hello")
    telegram.fail_sends_with = None
    await gateway.cli("outbox", "retry", str(row["id"]))
    await gateway.settled()
    assert telegram.texts() == ["echo: hello"]
    await gateway.cli("outbox", "retry", str(row["id"]), status=1)


async def test_chat_for_scripts_works_with_and_without_a_gateway(baton, model):
    baton.configure()
    model.script = lambda seen: {"fail": Fail(400), "hush": "NO_REPLY"}.get(said(seen)) or echo(seen)
    assert await baton.cli("chat", "-m", "**alone**") == "echo: **alone**\n"
    await baton.start()
    await eventually(lambda: "Starting" in baton.log, 40)
    assert await baton.cli("chat", "-m", "together") == "echo: together\n"
    assert "alone" in model.requests[-1].text
    assert await baton.cli("chat", "-m", "hush") == ""
    await baton.cli("chat", "-m", "fail", status=1)


async def test_a_gateway_that_starts_takes_over_from_a_chat(baton, model):
    baton.configure()
    released = asyncio.Event()
    model.script = hold_until(released, echo)
    chat = asyncio.create_task(baton.cli("chat", "-m", "hello"))
    await eventually(lambda: model.requests, 40)
    await baton.start()
    await eventually(lambda: len(model.requests) == 2, 40)
    released.set()
    assert await chat == "echo: hello\n"


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        self.screen = ""
        asyncio.get_running_loop().add_reader(self.ours, self.read)

    def read(self):
        self.screen += os.read(self.ours, 65536).decode(errors="replace")

    async def start(self, baton, command):
        baton.env |= {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        baton.process = await baton.spawn(command, stdin=self.theirs, stdout=self.theirs, stderr=self.theirs)

    async def sees(self, words):
        await eventually(lambda: words in self.screen, 40, lambda: f"{words!r} in {self.screen!r}")
        seen, _, self.screen = self.screen.partition(words)
        return seen

    async def types(self, keys):
        await self.sees("you>")
        os.write(self.ours, keys.encode())


async def test_the_shipped_config_opens_the_terminal_chat_and_names_the_missing_key(baton):
    shutil.copy(SHIPPED, baton.folder)
    with open(baton.folder / "agents.yaml", "a") as config:
        config.write("\nweb: {enabled: false}\n")
    terminal = Terminal()
    await terminal.start(baton, "run")
    await terminal.types("/status\r")
    await terminal.sees("agent:main:main")
    await terminal.types("hello\r")
    await terminal.sees("ANTHROPIC_API_KEY=")
    await terminal.types("\x04")
    assert await asyncio.wait_for(baton.process.wait(), 15) == 0
    assert "ANTHROPIC_API_KEY" in await baton.cli("check")


async def test_the_terminal_chat_streams_markdown_and_remembers(baton, model):
    baton.configure()
    model.script = lambda seen: Say("A **bold** start " + "and so on " * 8 + "THE END", chunk_size=10, chunk_delay=0.2)
    await baton.cli("chat", "-m", "said before")
    terminal = Terminal()
    await terminal.start(baton, "chat")
    await terminal.sees("THE END")
    await terminal.types("hello\r")
    streamed = await terminal.sees("THE END")
    assert ("\x1b[1mbold" in streamed, "…" in streamed, "**" in streamed) == (True, True, False)
    await terminal.types("/exit\r")
    assert await asyncio.wait_for(baton.process.wait(), 15) == 0
    assert "hello" in (baton.folder / ".baton" / "chat.history").read_text()
