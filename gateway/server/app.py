"""Wires the parts together, starts them and stops them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib import import_module
from typing import cast

from channels.protocol import Channel
from gateway.agent.models.catalog import Catalog
from gateway.config import WEB, Config, LiveConfig
from gateway.engine.commands import Commands
from gateway.engine.runner.manager import Dispatcher, SessionManager
from gateway.engine.runner.runner import Runner
from gateway.server.cluster import folder
from gateway.server.cluster.leadership import lead_when_free
from gateway.server.connections import build_channel
from gateway.server.leader import Leader
from gateway.server.reloading import Reloader
from gateway.server.web.chat_files import WebChat
from gateway.server.web.deps import Diagnose
from gateway.sessions.delivery.activity import RemoteActivity
from gateway.sessions.runs import tracing
from gateway.sessions.runs.resources import Resources
from gateway.store.database import Store
from gateway.util import collector
from gateway.util.secrets import Redactor
from gateway.util.tasks import Tasks, sweep

log = logging.getLogger(__name__)

_GRACE_SECONDS = 2.5
_PARSER_DELAY_SECONDS = 0.5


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
        diagnose: Diagnose | None = None,
    ) -> None:
        self.live_config, self.store, self.redact = LiveConfig(config), store, redact or Redactor(config.secrets)
        self.catalog, self.resources = Catalog(config), Resources(config, store)
        self.channels: Mapping[str, Channel] = {}
        self.runner = Runner(store, self.catalog, self.redact, self.resources, lambda name: self.channels.get(name))
        commands = Commands(self.live_config, self.catalog, self.redact)
        self._new_leader = partial(
            Leader, self.live_config, store, self.redact, commands, self.runner.listeners, diagnose
        )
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
        # Every turn needs one, and by default a small machine has six, which a few slow files would fill.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        # They end in the reverse order. Channels stay up while work ends, since its replies go out through them.
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(tracing.exporting(self.live_config.current.env, self.redact))
            stack.push_async_callback(self.catalog.close)
            stack.push_async_callback(self.runner.meanings.close)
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
            await self._start_indexing()
            yield

    async def _queue(self, grace: float) -> Dispatcher:
        module = await asyncio.to_thread(import_module, "gateway.server.cluster.queue")
        slots = self.live_config.current.max_concurrent_runs
        queue = module.Queue(self.store, self._sessions.work, slots, self.resources.session_keys)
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
        await self.runner.meanings.follow(config)
        await self._start_indexing()

    async def _start_indexing(self) -> None:
        await self._tasks.start("index", self.runner.meanings.keep_up(lambda: self._leader is not None))

    async def _find_channels(self) -> None:
        """Set `channels` to the leader's adapters, or else to unconnected ones, which can still fetch attachments."""

        def unconnected() -> dict[str, Channel]:
            bots = self.live_config.current.channels.items()
            built = {name: build_channel(name, settings) for name, settings in bots if settings.enabled}
            return built | {WEB: WebChat(self.live_config)}

        self.channels = self._leader.channels if self._leader else await asyncio.to_thread(unconnected)

    async def _warm_up(self) -> None:
        config, models = self.live_config.current, self.catalog
        used = list(dict.fromkeys(agent.model for agent in config.agents.list if agent.models))
        for warning in config.warnings:
            log.warning("%s", warning)
        for name in used:
            if variable := models.missing_key(name):
                log.warning("%s has no key. Add %s=... to %s.", name, variable, config.env_path)
        await models.prepare(config.named_models)
        await models.warm_up(used)
        collector.settle()
        # Not at once, so that it loads while a message that was waiting is with the model.
        await asyncio.sleep(_PARSER_DELAY_SECONDS)
        await asyncio.to_thread(import_module, "channels.render.block_reader")
