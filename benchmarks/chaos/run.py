"""One run: rounds of traffic and faults, then a calm in which the gateway may catch up."""

import asyncio
import time
from collections import deque
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import islice
from random import Random

from benchmarks.chaos import checks
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.model import TOOLS, Script
from benchmarks.chaos.traffic import Traffic
from benchmarks.report import progress
from tests.loopback.discord import Discord
from tests.loopback.email import Email
from tests.loopback.matrix import Matrix
from tests.loopback.model import ScriptedModel
from tests.loopback.platform import eventually
from tests.loopback.process import Baton
from tests.loopback.slack import Slack
from tests.loopback.telegram import Telegram
from tests.loopback.whatsapp import WhatsApp

_MESSAGES_A_SECOND = 6
_MAX_GROUPS = 6
"""On each platform. Then a person writes about 4 messages a minute, and a Telegram group gets about 15."""
_BACKLOG = 100
_CONTEXT_TOKENS = 2000
"""So small that chats are compacted even in a short run."""
_START_SECONDS = 120
_LAST_WORD_SECONDS = 3
_CLEAN_UP_SECONDS = 70


class Run:
    def __init__(self, options, folder, postgres):
        self.options, self.folder, self.postgres = options, folder, postgres
        self.traffic, self.posts = Traffic(self._random("traffic")), []
        self.workspace = folder / "workspace"
        self._began = time.monotonic()

    def _random(self, purpose):
        return Random(f"{self.options.seed} {purpose}")

    def evidence(self):
        _, slack, *_ = self.platforms
        return checks.Evidence(self.traffic.messages, self.posts, self.script, self.workspace, slack.api.history_pauses)

    async def execute(self, is_proven):
        """`is_proven` says that the evidence so far is enough."""
        async with self._stage():
            await self._until_connected()
            for speaker, kind in self.traffic.openers()[: self.options.messages]:
                await self.traffic.send(speaker, kind)
            await self._until_owed(0)
            plan, rounds = self.traffic.plan(), max(self.options.kills, 1)
            for index in range(rounds):
                count = (self.options.messages - len(self.traffic.messages)) // (rounds - index)
                faults = self.faults.round(index, count / _MESSAGES_A_SECOND, kill=self.options.kills > 0)
                await asyncio.gather(self._send(islice(plan, count)), faults)
                await self._until_connected()
                owed = await self._until_owed(_BACKLOG)
                self._forget()
                progress(f"{self._seconds:.0f} s: round {index + 1}, {len(self.traffic.messages)} sent, {owed} owed")
                if is_proven(self.evidence()):
                    return
            await self._until_owed(0, is_proven)
            with suppress(AssertionError):  # the check reports those that stay
                await eventually(lambda: not any(checks.previews_gone(self.evidence())), _CLEAN_UP_SECONDS)
            await asyncio.sleep(_LAST_WORD_SECONDS)  # for duplicates
            self.faults.check_alive()

    @property
    def _seconds(self):
        return time.monotonic() - self._began

    @asynccontextmanager
    async def _stage(self):
        async with AsyncExitStack() as stack:
            kinds = (Telegram, Slack, Discord, WhatsApp, Matrix, Email)
            self.platforms = [await stack.enter_async_context(kind()) for kind in kinds]
            self.model = await stack.enter_async_context(ScriptedModel())
            self.baton = Baton(self.folder, self.model)
            self.faults = Faults(self.baton, self.platforms, self.postgres, self._random("faults"))
            self.script = Script(self.traffic.messages, self.workspace, self._random("model"), self.faults.reached)
            self.model.script, self.model.requests, self.model.keys = self.script, deque(maxlen=0), deque(maxlen=0)
            for platform in self.platforms:
                streams = platform.api.streams if isinstance(platform, Slack) else ()
                platform.shown = checks.Watched(platform.name, self.posts, self.faults.reached, streams)
                await self.traffic.populate(platform, min(1 + self.options.messages // 100, _MAX_GROUPS))
            self._configure()
            stack.push_async_callback(self.faults.close)
            await self.faults.start()
            yield

    def _configure(self):
        self.workspace.mkdir()
        self.baton.env["PYTHONPATH"] = str(self.folder / "source")
        self.baton.configure(
            *self.platforms,
            owner=self.traffic.owner,
            channel={"dmPolicy": "open", "groupPolicy": "open", "streaming": True},
            defaults={"workspace": self.workspace.name, "tools": {"allow": TOOLS}},
            bindings=[{"agentId": "main"}],  # so that the guests work in that workspace too
            compaction={"smartZoneTokens": _CONTEXT_TOKENS},
            **({"database": self.postgres.new_database()} if self.postgres else {}),
        )

    async def _send(self, batch):
        for speaker, kind in batch:
            await self.traffic.send(speaker, kind)
            await asyncio.sleep(1 / _MESSAGES_A_SECOND)

    async def _until_connected(self):
        deadline = time.monotonic() + _START_SECONDS
        while away := [platform.name for platform in self.platforms if not platform.connected]:
            self.faults.check_alive()
            if time.monotonic() > deadline:
                raise SystemExit(f"No connection to {away} in {_START_SECONDS} s:\n{self.baton.log[-3000:]}")
            await asyncio.sleep(0.1)

    async def _until_owed(self, most, is_proven=lambda _: False):
        """Wait until no more than this is unanswered, or until nothing has been posted for a long time."""
        began = time.monotonic()
        while (owed := len(list(checks.answered(evidence := self.evidence())))) > most and not is_proven(evidence):
            self.faults.check_alive()
            if time.monotonic() - max([began, *(post.at for post in self.posts[-1:])]) > self.options.patience:
                break
            await asyncio.sleep(0.5)
        return owed

    def _forget(self):
        """What the servers would otherwise keep for ever: a log of calls, and every event for each dead session."""
        _, slack, discord, *_ = self.platforms
        slack.api.calls.clear()
        for key, session in list(discord.gateway.sessions.items())[:-2]:
            if not session.attached:
                del discord.gateway.sessions[key]
