"""The parts that only one process may have: the channels, the outbox, the scheduler and the web port."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from channels import terminal
from channels.mailbox import Mailbox
from channels.protocol import Channel
from gateway.config import API, WEB, Config
from gateway.connections import Connections
from gateway.cron.scheduler import Scheduler
from gateway.delivery.courier import Courier
from gateway.delivery.signs import OwnSigns
from gateway.sessions.approvals import Expiry
from gateway.sessions.delegation.progress import Progress
from gateway.sessions.intake import Intake
from gateway.sessions.services import Services
from gateway.store import outbox
from gateway.tasks import Tasks, sweep
from gateway.web.parts import Parts


def terminal_door(config: Config) -> Path:
    return config.state_dir / "terminal.json"


class Front:
    """With `terminal_only`, no bot connects and no port is served. It runs once."""

    def __init__(self, services: Services, *, terminal_only: bool = False) -> None:
        store = services.store
        self._services = services
        self._only_channel = terminal.NAME if terminal_only else None
        self.channels: dict[str, Channel] = {} if terminal_only else {name: Mailbox(name) for name in (WEB, API)}
        self._terminal = terminal.TerminalChannel(
            terminal_door(services.config), lambda: store.write(outbox.hurry, terminal.NAME)
        )
        self._courier = Courier(store, self.channels, services.redact, leased=bool(store.url) and not terminal_only)
        self.signs = OwnSigns(self._courier)
        self._progress = Progress(self._courier)
        self._scheduler = Scheduler(services, self._only_channel)
        self._intake = Intake(services, self.channels)
        self._connections = Connections(self.channels, store, self._intake)
        self._tasks = Tasks()
        self._serving: tuple[str, int] | None = None
        self._nudge = asyncio.Event()
        store.listen("pairing", lambda _: self._nudge.set())

    @asynccontextmanager
    async def running(
        self, wake_sessions: Callable[[str | None], Awaitable[None]], grace: float
    ) -> AsyncIterator[None]:
        parts = (self._intake, self._courier, self._scheduler, self._progress, Expiry(self._services.store))
        self._connections.open(self._terminal)
        try:
            await self.follow_config()
            sweeps = [lambda: wake_sessions(self._only_channel), *(part.sweep for part in parts)]
            await self._tasks.start("sweep", sweep(sweeps, self._nudge))
            yield
        finally:
            self.signs.close()
            await asyncio.gather(*(part.close(grace) for part in (self._scheduler, self._courier, self._progress)))
            await asyncio.gather(self._connections.close(), self._tasks.stop())
            self._terminal.hang_up()

    async def follow_config(self) -> None:
        if self._only_channel:
            return
        config = self._services.config
        await self._connections.follow(config)
        address = (config.web.host, config.web.port) if config.web.enabled else None
        if address != self._serving:
            self._serving = address
            await (self._tasks.start("web", self._serve_web()) if address else self._tasks.stop("web"))
        self._nudge.set()

    async def _serve_web(self) -> None:
        server = await asyncio.to_thread(importlib.import_module, "gateway.web.server")
        await server.serve(Parts(self._services, self._intake.receive, self._connections.health))
