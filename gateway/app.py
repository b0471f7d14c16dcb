"""Wires the parts together, starts them and stops them."""

import asyncio
import gc
import importlib
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from channels import terminal
from channels.mailbox import Mailbox
from channels.protocol import Channel
from gateway.config import API, WEB, Config
from gateway.connections import Connections
from gateway.cron.scheduler import Scheduler
from gateway.delivery.courier import Courier
from gateway.reloading import Reloader
from gateway.secrets import Redactor
from gateway.sessions.approvals import Expiry
from gateway.sessions.delegation.progress import Progress
from gateway.sessions.intake import Intake
from gateway.sessions.manager import SessionManager
from gateway.sessions.services import Services
from gateway.store import outbox
from gateway.store.database import Store
from gateway.web.parts import Parts

log = logging.getLogger(__name__)

SWEEP_SECONDS = 1
_GRACE_SECONDS = 2.5


def terminal_door(config: Config) -> Path:
    return config.state_dir / "terminal.json"


class Gateway:
    """The caller holds the worker's lock. With `terminal_only`, no bot connects and no port is served."""

    def __init__(
        self, config: Config, store: Store, redact: Redactor | None = None, *, terminal_only: bool = False
    ) -> None:
        self.services = Services.of(config, store, redact)
        self._terminal_only = terminal_only
        only_channel = terminal.NAME if terminal_only else None
        channels: dict[str, Channel] = {} if terminal_only else {name: Mailbox(name) for name in (WEB, API)}
        self.services.channels = channels
        self._terminal = terminal.TerminalChannel(
            terminal_door(config), lambda: store.write(outbox.hurry, terminal.NAME)
        )
        self._courier = Courier(store, channels, self.services.redact)
        self._sessions = SessionManager(self.services, self._courier, only_channel)
        self._progress = Progress(self._courier)
        self._scheduler = Scheduler(self.services, only_channel)
        self._intake = Intake(self.services, channels)
        self._connections = Connections(channels, store, self._intake)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._nudge = asyncio.Event()
        store.listen("pairing", lambda _: self._nudge.set())

    @asynccontextmanager
    async def running(self, grace: float = _GRACE_SECONDS) -> AsyncIterator[None]:
        """`grace` is how long runs, and then sends, get to finish at the end."""
        reloader = Reloader(self.services, self._apply)
        self._connections.open(self._terminal)
        try:
            await self._follow_config(None)
            await self._start("sweep", self._sweep())
            await self._start("reload", reloader.watch())
            yield
        finally:
            # Channels stay up while work ends, since its replies go out through them. What arrives is stored.
            await asyncio.gather(self._stop("reload"), self._scheduler.close(grace), self._sessions.close(grace))
            await asyncio.gather(
                self._courier.close(grace), self._progress.close(grace), self.services.resources.close()
            )
            await asyncio.gather(self._connections.close(), *map(self._stop, list(self._tasks)))
            self._terminal.hang_up()
            await self.services.models.close()

    async def _start(self, name: str, job: Coroutine[Any, Any, None]) -> None:
        await self._stop(name)
        self._tasks[name] = asyncio.create_task(job)
        self._tasks[name].add_done_callback(_report_failure)

    async def _stop(self, name: str) -> None:
        if task := self._tasks.pop(name, None):
            task.cancel()
            await asyncio.wait([task], timeout=_GRACE_SECONDS)

    async def _apply(self, config: Config) -> None:
        services, old = self.services, self.services.config
        services.redact.add(config.secrets)
        services.models.follow(config)
        services.config = config
        self._nudge.set()
        await asyncio.gather(self._follow_config(old), services.resources.follow(config))

    async def _follow_config(self, old: Config | None) -> None:
        config = self.services.config
        for warning in config.warnings:
            log.warning("%s", warning)
        if not self._terminal_only:
            await self._connections.follow(config)
        await self._start("warm up", self._warm_up())
        if not config.web.enabled or self._terminal_only:
            await self._stop("web")
        elif old is None or (old.web.enabled, old.web.host, old.web.port) != (True, config.web.host, config.web.port):
            await self._start("web", self._serve_web())

    async def _warm_up(self) -> None:
        config, models = self.services.config, self.services.models
        used = list(dict.fromkeys(agent.model for agent in config.agents.list))
        for name in used:
            if variable := models.missing_key(name):
                log.warning("%s has no key. Add %s=... to %s.", name, variable, config.env_path)
        await models.prepare(config.named_models)
        await models.warm_up(used)
        if not gc.get_freeze_count():
            gc.freeze()  # or each full collection would walk the SDKs' objects again, and stall every chat

    async def _sweep(self) -> None:
        """Finds the work that no hint announced: after a start, a failure, or a change by another process."""
        expiry, resources = Expiry(self.services.store), self.services.resources
        parts = (self._intake, self._sessions, self._courier, self._scheduler, self._progress, expiry, resources)
        while True:
            self._nudge.clear()
            for part in parts:
                try:
                    await part.sweep()
                except Exception:
                    log.exception("Looking for waiting work failed")
            timer = asyncio.get_running_loop().call_later(SWEEP_SECONDS, self._nudge.set)
            await self._nudge.wait()
            timer.cancel()

    async def _serve_web(self) -> None:
        server = await asyncio.to_thread(importlib.import_module, "gateway.web.server")
        await server.serve(Parts(self.services, self._intake.receive, self._connections.health))


def _report_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and task.exception():
        log.error("A part of the gateway stopped", exc_info=task.exception())
