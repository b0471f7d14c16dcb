"""Wires the parts together, starts them and stops them."""

import asyncio
import importlib
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from channels import terminal
from channels.protocol import Channel
from gateway.config import Config
from gateway.connections import Connection, build_channel
from gateway.delivery.courier import Courier
from gateway.sessions.delegation.progress import Progress
from gateway.sessions.intake import Intake
from gateway.sessions.manager import SessionManager
from gateway.sessions.services import Services
from gateway.store import outbox
from gateway.store.database import Store

log = logging.getLogger(__name__)

SWEEP_SECONDS = 1
_GRACE_SECONDS = 2.5


def terminal_door(config: Config) -> Path:
    return config.state_dir / "terminal.json"


class Gateway:
    """The caller holds the worker's lock. With `terminal_only`, no bot connects and no port is served."""

    def __init__(self, config: Config, store: Store, *, terminal_only: bool = False) -> None:
        self.services = Services.of(config, store)
        self._terminal_only = terminal_only
        self._terminal = terminal.TerminalChannel(
            terminal_door(config), lambda: store.write(outbox.hurry, terminal.NAME)
        )
        channels: dict[str, Channel] = {terminal.NAME: self._terminal}
        for name, settings in config.channels.items():
            if settings.enabled and not terminal_only:
                channels[name] = build_channel(name, settings)
        self.services.channels = channels
        self._courier = Courier(store, channels, self.services.redact)
        self._sessions = SessionManager(self.services, self._courier, terminal.NAME if terminal_only else None)
        self._progress = Progress(self._courier)
        self._intake = Intake(self.services, channels)
        self._connections = {name: Connection(channel, store, self._intake) for name, channel in channels.items()}
        self._nudge = asyncio.Event()
        store.listen("pairing", lambda _: self._nudge.set())

    @asynccontextmanager
    async def running(self, grace: float = _GRACE_SECONDS) -> AsyncIterator[None]:
        """`grace` is how long runs, and then sends, get to finish at the end."""
        jobs = [self._warm_up(), self._sweep(), *(connection.keep_up() for connection in self._connections.values())]
        if self.services.config.web.enabled and not self._terminal_only:
            jobs.append(self._serve_web())
        tasks = [asyncio.create_task(job) for job in jobs]
        for task in tasks:
            task.add_done_callback(_report_failure)
        try:
            yield
        finally:
            # Channels stay up while work ends, since its replies go out through them. What arrives is stored.
            await self._sessions.close(grace)
            await asyncio.gather(
                self._courier.close(grace), self._progress.close(grace), self.services.resources.close()
            )
            await _cancel(tasks)
            self._terminal.hang_up()
            await self.services.models.close()

    async def _warm_up(self) -> None:
        config, models = self.services.config, self.services.models
        used = list(dict.fromkeys(agent.model for agent in config.agent_by_id.values()))
        for name in used:
            if variable := models.missing_key(name):
                log.warning("%s has no key. Add %s=... to %s and restart.", name, variable, config.env_path)
        await models.prepare(config.named_models)
        await models.warm_up(used)

    async def _sweep(self) -> None:
        """Finds the work that no hint announced: after a start, a failure, or a change by another process."""
        while True:
            self._nudge.clear()
            for part in (self._intake, self._sessions, self._courier, self._progress, self.services.resources):
                try:
                    await part.sweep()
                except Exception:
                    log.exception("Looking for waiting work failed")
            timer = asyncio.get_running_loop().call_later(SWEEP_SECONDS, self._nudge.set)
            await self._nudge.wait()
            timer.cancel()

    async def _serve_web(self) -> None:
        server = await asyncio.to_thread(importlib.import_module, "gateway.web.server")
        health = {name: connection.health for name, connection in self._connections.items()}
        await server.serve(self.services, health)


def _report_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and task.exception():
        log.error("A part of the gateway stopped", exc_info=task.exception())


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks, timeout=_GRACE_SECONDS)
