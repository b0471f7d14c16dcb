"""Wires the parts together, starts them and stops them."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from channels.protocol import Channel
from gateway.config import Config
from gateway.engine.runner.manager import SessionManager
from gateway.server.adapters import build_channel
from gateway.server.cluster import folder
from gateway.server.cluster.leadership import lead_when_free
from gateway.server.leader import Leader
from gateway.server.reloading import Reloader
from gateway.sessions.delivery.activity import RemoteActivity
from gateway.sessions.runs.services import Services
from gateway.store.database import Store
from gateway.util.secrets import Redactor
from gateway.util.tasks import Tasks, sweep

log = logging.getLogger(__name__)

_GRACE_SECONDS = 2.5


class Gateway:
    """On SQLite, the caller holds the worker's lock. On PostgreSQL any number run, and one at a time has the front."""

    def __init__(
        self,
        config: Config,
        store: Store,
        redact: Redactor | None = None,
        *,
        terminal_only: bool = False,
        worker_only: bool = False,
    ) -> None:
        self.services = Services.of(config, store, redact)
        self._may_lead = not worker_only
        is_alone = terminal_only or store.url is None
        self._leader = Leader(self.services, terminal_only=terminal_only) if is_alone else None
        self._sessions = SessionManager(self.services, self._leader.activity if self._leader else RemoteActivity(store))
        self._tasks = Tasks()

    @asynccontextmanager
    async def running(self, grace: float = _GRACE_SECONDS) -> AsyncIterator[None]:
        """`grace` is how long runs, and then sends, get to finish at the end."""
        services, tasks, reloader = self.services, self._tasks, Reloader(self.services, self._apply)
        # They end in the reverse order. Channels stay up while work ends, since its replies go out through them.
        async with AsyncExitStack() as stack:
            stack.push_async_callback(services.models.close)
            stack.push_async_callback(
                lambda: asyncio.gather(tasks.stop(within=2 * grace + 1), services.resources.close())
            )
            if services.store.url:
                await tasks.start("hints", services.store.hear_other_processes())
                if problem := await services.store.write(folder.problem, services.config.state_dir, claim=True):
                    log.error("%s Give every process the same shared stateDir.", problem)
            await self._find_channels()
            await self._sessions.start(grace)
            if self._leader:
                await stack.enter_async_context(self._leader.running(self._sessions.wake_waiting, grace))
            elif self._may_lead:
                await tasks.start(
                    "lead", lead_when_free(services.store, services.config.state_dir, lambda: self._leading(grace))
                )
            stack.push_async_callback(self._sessions.close, grace)
            await tasks.start("sweep", sweep([self._sessions.sweep, services.resources.sweep], asyncio.Event()))
            await tasks.start("reload", reloader.watch())
            stack.push_async_callback(tasks.stop, "reload")
            await tasks.start("warm up", self._warm_up())
            yield

    @asynccontextmanager
    async def _leading(self, grace: float) -> AsyncIterator[None]:
        self._leader = Leader(self.services)
        try:
            await self._find_channels()
            async with self._leader.running(self._sessions.wake_waiting, grace):
                yield
        finally:
            self._leader = None
        await self._find_channels()

    async def _apply(self, config: Config) -> None:
        services = self.services
        services.redact.add(config.secrets)
        services.models.follow(config)
        if self._leader:
            await self._leader.adopt(config)
        services.config = config
        await self._find_channels()
        await asyncio.gather(
            services.resources.follow(config), *([self._leader.follow_config()] if self._leader else [])
        )
        await self._tasks.start("warm up", self._warm_up())

    async def _find_channels(self) -> None:
        """Without a front, the adapters are still needed to fetch attachments, which takes no connection."""

        def unconnected() -> dict[str, Channel]:
            bots = self.services.config.channels.items()
            return {name: build_channel(name, settings) for name, settings in bots if settings.enabled}

        self.services.channels = self._leader.channels if self._leader else await asyncio.to_thread(unconnected)

    async def _warm_up(self) -> None:
        config, models = self.services.config, self.services.models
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
