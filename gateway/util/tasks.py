"""The long-lived tasks of a part of the gateway."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

log = logging.getLogger(__name__)

SWEEP_SECONDS = 1


class Tasks:
    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def start(self, name: str, job: Coroutine[Any, Any, None]) -> None:
        """In place of one with the same name."""
        await self.stop(name)
        self._tasks[name] = asyncio.create_task(job)
        self._tasks[name].add_done_callback(_report_failure)

    async def stop(self, *names: str, within: float = 2.5) -> None:
        """Without names, all."""
        tasks = [self._tasks.pop(name) for name in names or list(self._tasks) if name in self._tasks]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=within)


def _report_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and task.exception():
        log.error("A part of the gateway stopped", exc_info=task.exception())


async def sweep(parts: Sequence[Callable[[], Awaitable[None]]], nudge: asyncio.Event) -> None:
    """Finds the work that no hint announced: after a start, a failure, or a change by another process."""
    while True:
        nudge.clear()
        for part in parts:
            try:
                await part()
            except Exception:
                log.exception("Looking for waiting work failed")
        timer = asyncio.get_running_loop().call_later(SWEEP_SECONDS, nudge.set)
        await nudge.wait()
        timer.cancel()
