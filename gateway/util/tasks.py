"""Named background tasks, and the loop that looks for waiting work."""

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
        """Start a task, after stopping any that has the same name."""
        await self.stop(name)
        self._tasks[name] = asyncio.create_task(job)
        self._tasks[name].add_done_callback(_report_failure)

    async def stop(self, *names: str, within: float = 2.5) -> None:
        """Cancel the named tasks, or all if none is named, and wait up to `within` seconds for them."""
        tasks = [self._tasks.pop(name) for name in names or list(self._tasks) if name in self._tasks]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=within)


def _report_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and task.exception():
        log.error("A part of the gateway stopped", exc_info=task.exception())


async def sweep(parts: Sequence[Callable[[], Awaitable[None]]], nudge: asyncio.Event) -> None:
    """Call `parts` each second, to find work left by a restart, a failure or another process."""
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
