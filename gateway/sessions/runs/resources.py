"""What tools keep alive between calls: shells, browsers, connections. Each kind is made when it is first used."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine
from typing import Any, TypeVar, cast

from gateway.backends.resource import Resource
from gateway.config import Config
from gateway.store import releases
from gateway.store.database import Db, Store
from gateway.store.tables import SessionRow
from gateway.util.workers import Workers

log = logging.getLogger(__name__)


R = TypeVar("R", bound=Resource)


class SessionTasks(Resource):
    """A resource of tasks that outlive their run, and end with their session's other work. Subclass it for each use."""

    def __init__(self, _config: Config) -> None:
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}

    def start(self, session_key: str, name: str, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            del self._tasks[session_key, name]
            if not task.cancelled() and (error := task.exception()):
                log.error("%s: a task of %s failed", session_key, type(self).__name__, exc_info=error)

        task = self._tasks[session_key, name] = asyncio.create_task(work)
        task.add_done_callback(ended)

    def cancel(self, session_key: str, name: str) -> None:
        if task := self._tasks.get((session_key, name)):
            task.cancel()

    def session_keys(self) -> Collection[str]:
        return {key for key, _ in self._tasks}

    async def release(self, session_key: str) -> None:
        tasks = [task for (key, _), task in self._tasks.items() if key == session_key]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _archived(db: Db, keys: Collection[str]) -> list[str]:
    return [key for key in keys if (session := db.get(SessionRow, key)) is None or session.is_archived]


class Resources:
    def __init__(self, config: Config, store: Store) -> None:
        self.config = config
        self._store = store
        self._made: dict[object, Resource] = {}
        self._releasing: Workers[str] = Workers(self._release)
        store.subscribe("release", self._releasing.wake)

    def get(self, kind: Callable[[Config], R]) -> R:
        if kind not in self._made:
            self._made[kind] = kind(self.config)
        return cast(R, self._made[kind])

    async def follow(self, config: Config) -> None:
        """Apply a new config: close the resources whose settings have changed, to be made anew at their next use."""
        old, self.config = self.config, config
        stale = [kind for kind, made in self._made.items() if made.settings(old) != made.settings(config)]
        await asyncio.gather(*[self._made.pop(kind).close() for kind in stale])

    async def _release(self, session_key: str) -> None:
        await asyncio.gather(*(resource.release(session_key) for resource in list(self._made.values())))

    def session_keys(self) -> set[str]:
        return {key for resource in self._made.values() for key in resource.session_keys()}

    async def sweep(self) -> None:
        if await self._store.read(releases.waiting):
            await self._store.write(releases.carry_out)
        keys = self.session_keys()
        for key in await self._store.read(_archived, keys) if keys else ():
            self._releasing.wake(key)

    async def close(self) -> None:
        await self._releasing.close(1)
        for failure in await asyncio.gather(*(each.close() for each in self._made.values()), return_exceptions=True):
            if failure:
                log.error("Closing a tool's resources failed", exc_info=failure)
