"""Runs at most one task per key, started on demand."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)


class Workers(Generic[K]):
    """Runs `work(key)` when a key is woken. A wake-up during the work runs it once more, so none is missed."""

    def __init__(self, work: Callable[[K], Awaitable[None]]) -> None:
        self._work = work
        self._tasks: dict[K, asyncio.Task[None]] = {}
        self._woken: set[K] = set()
        self.closing = False

    def wake(self, key: K) -> None:
        if self.closing:
            return
        self._woken.add(key)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._serve(key))

    async def wake_idle(self, keys: Iterable[K]) -> None:
        for key in keys:
            if key not in self._tasks:
                self.wake(key)

    async def _serve(self, key: K) -> None:
        try:
            while key in self._woken and not self.closing:
                self._woken.remove(key)
                await self._work(key)
        except Exception:
            log.exception("Work on %s failed and will be tried again", key)
        finally:
            del self._tasks[key]

    async def close(self, grace: float) -> None:
        self.closing = True
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=grace)
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
