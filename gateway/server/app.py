"""Wires the parts together, starts them and stops them."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib import import_module
from typing import cast

from channels.protocol import Channel
from gateway.agent.models.catalog import Catalog
from gateway.config import Config, LiveConfig
from gateway.engine.commands import Commands
from gateway.engine.runner.manager import Dispatcher, SessionManager
from gateway.engine.runner.runner import Runner
from gateway.server.adapters import build_channel
from gateway.server.cluster import folder
from gateway.server.cluster.leadership import lead_when_free
from gateway.server.leader import Leader
from gateway.server.reloading import Reloader
from gateway.sessions.delivery.activity import RemoteActivity
from gateway.sessions.runs.resources import Resources
from gateway.store.database import Store
from gateway.util.secrets import Redactor
from gateway.util.tasks import Tasks, sweep

log = logging.getLogger(__name__)

_GRACE_SECONDS = 2.5


class Gateway:
    """One Baton process. Only this class knows every part.

    On SQLite, the caller holds the worker's lock. On PostgreSQL any number run, and one at a time is the leader.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        redact: Redactor | None = None,
        *,
        terminal_only: bool = False,
        worker_only: bool = False,
    ) -> None:
        self.live_config, self.store, self.redact = LiveConfig(config), store, redact or Redactor(config.secrets)
        self.catalog, self.resources = Catalog(config), Resources(config, store)
        self.channels: Mapping[str, Channel] = {}
        self.runner = Runner(store, self.catalog, self.redact, self.resources, lambda name: self.channels.get(name))
        commands = Commands(self.live_config, self.catalog, self.redact)
        self._new_leader = partial(Leader, self.live_config, store, self.redact, commands, self.runner.listeners)
        self._may_lead = not worker_only
        is_alone = terminal_only or store.url is None
        self._leader = self._new_leader(terminal_only=terminal_only) if is_alone else None
        activity = self._leader.activity if self._leader else RemoteActivity(store)
        self._sessions = SessionManager(self.live_config, store, self.runner, commands, activity)
        self._tasks = Tasks()

    @asynccontextmanager
    async def running(self, grace: float = _GRACE_SECONDS) -> AsyncIterator[None]:
        """Run the gateway. At the end, runs and then sends each get `grace` seconds to finish."""
        tasks, reloader = self._tasks, Reloader(self.live_config, self.store, self._apply)
        # They end in the reverse order. Channels stay up while work ends, since its replies go out through them.
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.catalog.close)
            stack.push_async_callback(lambda: asyncio.gather(tasks.stop(within=2 * grace + 1), self.resources.close()))
            if self.store.url:
                await tasks.start("notifications", self.store.listen())
                if problem := await self.store.write(folder.problem, self.live_config.current.state_dir, claim=True):
                    log.error("%s Give every process the same shared stateDir.", problem)
            await self._find_channels()
            await self._sessions.start(await self._queue(grace) if self.store.url else None)
            if self._leader:
                await stack.enter_async_context(self._leader.running(self._sessions.wake_waiting, grace))
            elif self._may_lead:
                await tasks.start(
                    "lead", lead_when_free(self.store, self.live_config.current.state_dir, lambda: self._leading(grace))
                )
            stack.push_async_callback(self._sessions.close, grace)
            await tasks.start("sweep", sweep([self._sessions.sweep, self.resources.sweep], asyncio.Event()))
            await tasks.start("reload", reloader.watch())
            stack.push_async_callback(tasks.stop, "reload")
            await tasks.start("warm up", self._warm_up())
            yield

    async def _queue(self, grace: float) -> Dispatcher:
        module = await asyncio.to_thread(import_module, "gateway.server.cluster.queue")
        queue = module.Queue(self.store, self._sessions.work, self.live_config.current.max_concurrent_runs)
        await queue.start(grace)
        return cast(Dispatcher, queue)

    @asynccontextmanager
    async def _leading(self, grace: float) -> AsyncIterator[None]:
        self._leader = self._new_leader()
        try:
            await self._find_channels()
            async with self._leader.running(self._sessions.wake_waiting, grace):
                yield
        finally:
            self._leader = None
        await self._find_channels()

    async def _apply(self, config: Config) -> None:
        self.redact.add(config.secrets)
        self.catalog.follow(config)
        if self._leader:
            await self._leader.adopt(config)
        self.live_config.current = config
        await self._find_channels()
        await asyncio.gather(self.resources.follow(config), *([self._leader.follow_config()] if self._leader else []))
        await self._tasks.start("warm up", self._warm_up())

    async def _find_channels(self) -> None:
        """Set `channels` to the leader's adapters, or else to unconnected ones, which can still fetch attachments."""

        def unconnected() -> dict[str, Channel]:
            bots = self.live_config.current.channels.items()
            return {name: build_channel(name, settings) for name, settings in bots if settings.enabled}

        self.channels = self._leader.channels if self._leader else await asyncio.to_thread(unconnected)

    async def _warm_up(self) -> None:
        config, models = self.live_config.current, self.catalog
        used = list(dict.fromkeys(agent.model for agent in config.agents.list))
        for warning in config.warnings:
            log.warning("%s", warning)
        for name in used:
            if variable := models.missing_key(name):
                log.warning("%s has no key. Add %s=... to %s.", name, variable, config.env_path)
        await models.prepare(config.named_models)
        await models.warm_up(used)
        if not gc.get_freeze_count():
            gc.freeze()  # or each full collection would walk the SDKs' objects again, and stall every chat
