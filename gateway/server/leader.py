"""The parts that only one process may have: the channels, the outbox, the scheduler and the web port."""

import asyncio
import importlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from channels import terminal
from channels.mailbox import Mailbox
from channels.protocol import Channel
from gateway.agent.models.protocol import OnText
from gateway.config import API, WEB, Config, LiveConfig
from gateway.engine.commands import Commands
from gateway.engine.inbound.intake import Intake
from gateway.engine.inbound.scheduler import Scheduler
from gateway.server import renaming
from gateway.server.connections import Connections
from gateway.server.web.chat_files import WebChat
from gateway.server.web.deps import Diagnose, WebDeps
from gateway.sessions.delivery.activity import LocalActivity
from gateway.sessions.delivery.cleaner import PreviewCleaner
from gateway.sessions.delivery.sender import OutboxSender
from gateway.sessions.runs.approvals import expire_overdue
from gateway.sessions.runs.delegation.progress import Progress
from gateway.store import outbox
from gateway.store.database import Store
from gateway.util.secrets import Redactor
from gateway.util.tasks import Tasks, sweep

log = logging.getLogger(__name__)

_RETRY_SECONDS = 15
_SCHEDULER_GRACE = 2.5


def terminal_socket_file(config: Config) -> Path:
    return config.state_dir / "terminal.json"


class Leader:
    """Runs the parts that only one process may have. With `terminal_only`, it connects no bot and has no port."""

    def __init__(
        self,
        live_config: LiveConfig,
        store: Store,
        redact: Redactor,
        commands: Commands,
        listeners: dict[str, OnText],
        diagnose: Diagnose | None,
        *,
        terminal_only: bool = False,
    ) -> None:
        self._live_config, self._store = live_config, store
        self._only_channel = terminal.NAME if terminal_only else None
        self.channels: dict[str, Channel] = {} if terminal_only else {WEB: WebChat(live_config), API: Mailbox(API)}
        self._terminal = terminal.TerminalChannel(
            terminal_socket_file(live_config.current), lambda: store.write(outbox.retry_now, terminal.NAME)
        )
        self._outbox_sender = OutboxSender(store, self.channels, redact, leased=bool(store.url) and not terminal_only)
        self.activity = LocalActivity(self._outbox_sender)
        self._cleaner = PreviewCleaner(self._outbox_sender)
        self._progress = Progress(self._outbox_sender)
        self._scheduler = Scheduler(live_config, store, self._only_channel)
        self._intake = Intake(live_config, store, redact, commands, self.channels)
        self._connections = Connections(self.channels, store, self._intake)
        self._web_deps = partial(WebDeps, live_config, store, commands.catalog, redact, listeners, diagnose)
        self._tasks = Tasks()
        self._serving: tuple[str, int] | None = None
        self._sweep_now = asyncio.Event()
        self._sweeps: list[Callable[[], Awaitable[None]]] = []
        self._adopting = asyncio.Lock()
        self._undecided: dict[str, str] = {}
        store.subscribe("pairing", lambda _: self._sweep_now.set())

    @asynccontextmanager
    async def running(
        self, wake_sessions: Callable[[str | None], Awaitable[None]], grace: float
    ) -> AsyncIterator[None]:
        parts = (self._intake, self._outbox_sender, self._cleaner, self._progress)
        self._connections.open(self._terminal)
        try:
            await self.adopt()
            await self.follow_config()
            self._sweeps = [lambda: wake_sessions(self._only_channel), *(part.sweep for part in parts)]
            self._sweeps.append(partial(expire_overdue, self._store))
            await self._start_sweeping()
            await self._tasks.start("undecided", self._retry_undecided())
            yield
        finally:
            await self._tasks.stop("undecided")
            self.activity.close()
            await asyncio.gather(
                *(part.close(grace) for part in (self._scheduler, self._outbox_sender, self._cleaner, self._progress))
            )
            await asyncio.gather(self._connections.close(), self._tasks.stop())
            self._terminal.hang_up()

    async def _start_sweeping(self) -> None:
        if self._sweeps:
            await self._tasks.start("sweep", sweep([*self._sweeps, self._scheduler.sweep], self._sweep_now))

    async def adopt(self, config: Config | None = None) -> None:
        """Put the settings in force, after moving the stored data of any channel that they rename."""
        async with self._adopting:
            config = config or self._live_config.current
            if not self._only_channel:
                plan = await renaming.make_plan(self._store, config)
                for name, why in plan.undecided.items() - self._undecided.items():
                    log.warning("%s may be a renamed channel, and connects once its platform has said: %s", name, why)
                async with self._paused(plan.moves) if plan.moves else nullcontext():
                    await renaming.apply(self._store, config, plan)
                    self._live_config.current, self._undecided = config, plan.undecided
            self._live_config.current = config

    @asynccontextmanager
    async def _paused(self, moves: Mapping[str, str]) -> AsyncIterator[None]:
        """Pause the scheduler, the sweep and the renamed channels while their data moves."""
        names = [*moves, *moves.values()]
        await self._tasks.stop("sweep")
        await self._scheduler.close(_SCHEDULER_GRACE)
        try:
            for name in names:
                self.channels.pop(name, None)
            await self._outbox_sender.wait_for_sends(names)
            await self._connections.close(names)
            yield
        finally:
            self._scheduler = Scheduler(self._live_config, self._store, self._only_channel)
            await self._start_sweeping()

    async def _retry_undecided(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            if self._undecided:
                with suppress(DBAPIError):
                    await self.adopt()
                    await self.follow_config()

    async def follow_config(self) -> None:
        if self._only_channel:
            return
        config = self._live_config.current
        decided = {name: settings for name, settings in config.channels.items() if name not in self._undecided}
        await self._connections.follow(config.model_copy(update={"channels": decided}) if self._undecided else config)
        address = (config.web.host, config.web.port) if config.web.enabled else None
        if address != self._serving:
            self._serving = address
            await (self._tasks.start("web", self._serve_web()) if address else self._tasks.stop("web"))
        self._sweep_now.set()

    async def _serve_web(self) -> None:
        server = await asyncio.to_thread(importlib.import_module, "gateway.server.web.server")
        await server.serve(self._web_deps(self.channels[WEB], self._intake.receive, self._connections.health))
