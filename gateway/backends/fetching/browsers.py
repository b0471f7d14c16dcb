"""One Chromium for the gateway and a context for each session, kept only while they are in use."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from playwright.async_api import Browser, Error

from gateway.agent.prompt import as_data
from gateway.agent.tool import ToolError
from gateway.backends.fetching.chromium import START_SECONDS, launch
from gateway.backends.fetching.tabs import Tabs, reason_for
from gateway.backends.resource import Resource
from gateway.config import Config

log = logging.getLogger(__name__)

MAX_CONTEXTS = 8
IDLE_SECONDS = 300.0
CALL_SECONDS = 45.0

T = TypeVar("T")


@dataclass
class _SessionBrowser:
    tabs: Tabs = field(default_factory=Tabs)
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    idle: asyncio.TimerHandle | None = None


class Browsers(Resource):
    def __init__(self, config: Config) -> None:
        self._rule = config.tools.web_fetch.rule
        self._home = config.state_dir / "chromium"
        self._browser: Browser | None = None
        self._stack = AsyncExitStack()
        self._sessions: dict[str, _SessionBrowser] = {}
        self._changing = asyncio.Lock()
        self._changes: set[asyncio.Task[Any]] = set()

    @asynccontextmanager
    async def tabs(self, key: str, *, start: bool) -> AsyncIterator[Tabs]:
        """The session's tabs, for one call at a time."""
        if session := self._sessions.get(key):
            self._close_when_idle(key, session)
        if start:
            session = await asyncio.shield(self._change(self._enter(key)))
        if session is None:
            raise ToolError(f"No page is open. Open a URL first; it closes after {IDLE_SECONDS / 60:g} idle minutes.")
        async with session.turn:
            if session.idle:
                session.idle.cancel()
            try:
                async with asyncio.timeout(CALL_SECONDS):
                    yield session.tabs
            except ToolError:
                raise
            except Exception as error:
                raise await self._failure(key, session, error) from None
            finally:
                self._close_when_idle(key, session)

    @staticmethod
    def settings(config: Config) -> object:
        return config.tools.web_fetch

    def session_keys(self) -> Collection[str]:
        return list(self._sessions)

    async def release(self, session_key: str) -> None:
        await asyncio.shield(self._change(self._leave(session_key)))

    async def close(self) -> None:
        await asyncio.shield(self._change(self._stop()))

    async def _failure(self, key: str, session: _SessionBrowser, error: Exception) -> ToolError:
        if isinstance(error, Error) and self._is_running and await session.tabs.is_responsive():
            details = "\n".join([*session.tabs.take_notes(), reason_for(error)])
            return ToolError(f"That did not work.\n{as_data('browser', details)}")
        log.warning("A browser context hung or crashed: %r", error)
        if self._sessions.get(key) is session:
            await self.release(key)
        return ToolError("The page hung or crashed, and was closed. Open a URL to start again.")

    @property
    def _is_running(self) -> bool:
        return self._browser is not None and self._browser.is_connected()

    def _change(self, change: Coroutine[None, None, T]) -> asyncio.Task[T]:
        """Run a start or stop in a task, one at a time. It outlasts a cancelled call, so no process is orphaned."""

        async def in_turn() -> T:
            async with self._changing:
                return await change

        task = asyncio.create_task(in_turn())
        self._changes.add(task)
        task.add_done_callback(self._changes.discard)
        return task

    def _close_when_idle(self, key: str, session: _SessionBrowser) -> None:
        if session.idle:
            session.idle.cancel()
        if self._sessions.get(key) is session:
            session.idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, lambda: self._change(self._leave(key)))

    async def _enter(self, key: str) -> _SessionBrowser:
        if not self._is_running:
            await self._stop()
        if key in self._sessions:
            return self._sessions[key]
        if len(self._sessions) >= MAX_CONTEXTS:
            raise ToolError(f"{MAX_CONTEXTS} sessions have the browser open, which is the limit. Try again later.")
        session = self._sessions[key] = _SessionBrowser()
        try:
            self._browser = self._browser or await launch(self._home, self._stack)
            await asyncio.wait_for(session.tabs.start(self._browser, self._rule, session.stack), START_SECONDS)
        except Exception as error:
            await self._stop()
            if isinstance(error, ToolError):
                raise
            log.warning("Chromium gave no new context: %r", error)
            raise ToolError("The browser failed and was closed. Open the URL again.") from None
        self._close_when_idle(key, session)
        return session

    async def _leave(self, key: str) -> None:
        if session := self._sessions.pop(key, None):
            if session.idle:
                session.idle.cancel()
            await session.stack.aclose()
        if not self._sessions:
            self._browser = None
            await self._stack.aclose()

    async def _stop(self) -> None:
        for key in list(self._sessions):
            await self._leave(key)
