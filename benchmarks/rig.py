"""One gateway's real process between a loopback Telegram and a scripted model, timed from outside."""

import asyncio
import itertools
import re
import time
from collections import defaultdict
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import use_of
from gateway.config import load_config
from gateway.store.database import Store
from tests.loopback.model import ScriptedModel
from tests.loopback.platform import eventually
from tests.loopback.process import Baton, free_port
from tests.loopback.telegram import Telegram

CHAT_GAP = 1.1
"""Seconds between a chat's reply and its next message. Telegram allows a chat one send a second."""
PATIENCE = 120
_numbers = itertools.count(1)


def answer(seen):
    """Answers every numbered message that is waiting, since a gateway may take several in one turn."""
    waiting = itertools.takewhile(lambda message: message.role != "assistant", reversed(seen.messages))
    numbers = [number for message in waiting for number in re.findall(r"\bping(\d+)\b", message.text)]
    return " ".join(f"pong{number}" for number in numbers) or "Hello."


class TimedTelegram(Telegram):
    """Notes the moment at which each awaited word first shows, so that no polling blurs a time."""

    def __init__(self):
        super().__init__()
        self.written_at = defaultdict(float)  # by chat
        self._awaited = {}

    def when_shown(self, chat, word):
        self._awaited[chat, word] = moment = asyncio.get_running_loop().create_future()
        return moment

    def _write(self, shown, text, entities, buttons):
        super()._write(shown, text, entities, buttons)
        self.written_at[shown.chat] = now = time.monotonic()
        for word in re.findall(r"\w+", text):
            if (moment := self._awaited.pop((shown.chat, word), None)) and not moment.done():
                moment.set_result(now)

    # Methods of the Bot API that nanobot calls and Baton doesn't.

    async def _api_deleteWebhook(self, form):
        return True

    async def _api_setMessageReaction(self, form):
        return True


class Rig:
    """`people` are admins, who have every tool and a session each, as everybody has in nanobot."""

    def __init__(self, gateway, telegram, model, people):
        self.gateway, self.telegram, self.model = gateway, telegram, model
        self.owner = telegram.person("Owner")
        self.people = [telegram.person(f"Person {number}") for number in range(people)]

    def configure_baton(self, protocol="openai", name="fake", **settings):
        settings["web"] = {"port": free_port()} | settings.get("web", {})
        self.gateway.configure(
            self.telegram,
            owner=self.owner,
            admins=[f"telegram:{person.id}" for person in self.people],
            models={"fake": self.model.settings(protocol, name)},
            **settings,
        )

    @contextmanager
    def store(self):
        """Baton's config and store, opened as its command line opens them."""
        config = load_config(self.gateway.folder / "agents.yaml")
        with closing(Store(config.state_dir)) as store:
            yield config, store

    def use(self):
        return use_of(self.gateway.process.pid)

    async def start(self):
        await self.gateway.start()
        process = self.gateway.process
        await eventually(lambda: self.telegram.connected or process.returncode is not None, PATIENCE, "a first poll")
        if process.returncode is not None:
            raise ChildProcessError(f"the gateway ended with status {process.returncode} as it started")

    async def stop(self):
        try:
            await self.gateway.stop()
        except TimeoutError:
            await self.gateway.kill()
        await self.telegram.drop_connections()

    async def rest(self, person):
        await asyncio.sleep(self.telegram.written_at[person.id] + CHAT_GAP - time.monotonic())

    async def exchange(self, person, text, word, attach=None):
        """Seconds from a message to the moment that this word shows in its chat."""
        shown, started = self.telegram.when_shown(person.id, word), time.monotonic()
        await self.telegram.say(self.telegram.dm(person), person, text, attach=attach)
        try:
            return await asyncio.wait_for(shown, PATIENCE) - started
        except TimeoutError:
            raise TimeoutError(f"no answer to {text!r} in {PATIENCE} s; model: {self.model.refusals[-3:]}") from None

    async def turn(self, person, text="hi", attach=None):
        await self.rest(person)
        number = next(_numbers)
        return await self.exchange(person, f"{text} ping{number}", f"pong{number}", attach)

    async def restart(self):
        """Seconds from starting the process to its first reply. The message is sent as soon as it polls."""
        await self.rest(self.owner)
        await self.stop()
        started = time.monotonic()
        await self.start()
        await self.turn(self.owner)
        return time.monotonic() - started


@asynccontextmanager
async def rigged(people=0, kind=Baton):
    with TemporaryDirectory(prefix="baton-benchmark-") as folder:
        async with TimedTelegram() as telegram, ScriptedModel(answer) as model:
            gateway = kind(Path(folder), model)
            try:
                yield Rig(gateway, telegram, model, people)
            except Exception as error:
                error.add_note(f"The end of the log in {folder}:\n{gateway.log[-2000:]}")
                raise
            finally:
                await gateway.kill()


async def idle_cpu(rigs, seconds):
    """Each one's percentage of a core."""
    before, started = [rig.use().cpu_seconds for rig in rigs], time.monotonic()
    await asyncio.sleep(seconds)
    after, elapsed = [rig.use().cpu_seconds for rig in rigs], time.monotonic() - started
    return [100 * (end - start) / elapsed for start, end in zip(before, after, strict=True)]
