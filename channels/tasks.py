"""Background tasks that end with their owner."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any


class TaskSet:
    """Keeps tasks alive until they end. Unlike in a `TaskGroup`, one that fails does not cancel the others."""

    def __init__(self, on_failure: Callable[[BaseException], None] | None = None) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._on_failure = on_failure

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._on_done)
        return task

    def stop(self) -> None:
        """Cancel the tasks that are running now, without waiting for them."""
        for task in self._tasks:
            task.cancel()

    async def cancel(self) -> None:
        """Cancel every task, also those that start meanwhile, and wait for them to end."""
        while self._tasks:
            self.stop()
            await asyncio.wait(self._tasks)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if self._on_failure and not task.cancelled() and (error := task.exception()):
            self._on_failure(error)


@asynccontextmanager
async def in_background(work: Callable[..., Coroutine[Any, Any, None]], *arguments: object) -> AsyncIterator[None]:
    """Run `work(*arguments)` for as long as the block runs."""
    task = asyncio.create_task(work(*arguments))
    try:
        yield
    finally:
        task.cancel()
