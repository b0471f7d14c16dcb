"""Lets a run's model call give way when its request is edited, or a further part of it arrives."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class GaveWay(Exception):
    """A model call was ended or not begun, because its request has changed."""


class Amendments:
    """The inbox rows that amend one run's request. Only a model call is cut short for them, never a tool or a write."""

    def __init__(self) -> None:
        self._unseen: set[int | None] = set()
        self._seen: set[int | None] = set()
        self._waiting: asyncio.Timeout | None = None

    def announce(self, row_id: int) -> None:
        if row_id in self._seen:  # the run was faster than the notification
            return
        self._unseen.add(row_id)
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    def mark_seen(self, row_ids: Iterable[int | None]) -> None:
        self._seen.update(row_ids)
        self._unseen -= self._seen

    async def unless_amended(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do the work, but cancel it and raise `GaveWay` as soon as there is an amendment. Each one does that once."""
        if not self._unseen:
            try:
                async with asyncio.timeout(None) as self._waiting:
                    result = await work()
                if not self._unseen:
                    return result
            except TimeoutError:
                if not self._unseen:
                    raise
            finally:
                self._waiting = None
        self.mark_seen(self._unseen)
        raise GaveWay

    async def wait(self, seconds: float) -> None:
        """Wait for an amendment, but no longer than this."""
        with suppress(GaveWay):
            await self.unless_amended(lambda: asyncio.sleep(seconds))
