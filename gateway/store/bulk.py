"""Work that grows with the store or with somebody's input, done so that other chats hardly notice.

A long read gets a connection of its own. A long write is many short transactions, with room between them.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from gateway.store.database import Db, Store
from gateway.store.scopes import Scope
from gateway.util.shares import SharedThreads

P = ParamSpec("P")
T = TypeVar("T")

BATCH_CHARS = 12_000
"""The most text that one transaction of a long write indexes or removes, unless one item has more."""
COMMAND_BATCH_CHARS = 24_000
"""The same for a command, which has to rest for longer between its transactions."""
ITEM_CHARS = 200
"""What each item counts for beside its text."""

_PAUSE_FACTOR = 4
"""While others use the store, a long write rests up to this many times as long as it works."""
_BUSY_SECONDS = 0.05
"""How long after another's transaction more are expected."""
_MIN_PAUSE, _MAX_PAUSE = 0.015, 0.25
"""A writer that finds SQLite locked looks again at growing intervals, so a shorter pause might not let it in."""
_SCANS = SharedThreads("scan", total=6, each=2)


async def scan(store: Store, query: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `store.read`, but no other transaction waits for it."""

    def read() -> T:
        with store.transaction(write=False) as db:
            return query(db, *args, **kwargs)

    return await _SCANS.run(read)


def batches(
    items: Iterable[T], chars_of: Callable[[T], int] = lambda _: 0, most: int = BATCH_CHARS
) -> Iterator[list[T]]:
    """Group items into batches that each take a few milliseconds to write."""
    batch, size = list[T](), 0
    for item in items:
        if (size := size + (own := ITEM_CHARS + chars_of(item))) > most and batch:
            yield batch
            batch, size = [], own
        batch.append(item)
    if batch:
        yield batch


class Pace:
    """Spaces out one task's many transactions in the gateway. Alone, it goes at full speed."""

    def __init__(self, store: Store) -> None:
        self._store, self._expected = store, store.submitted
        self._busy_until = self._last_took = 0.0

    @asynccontextmanager
    async def step(self) -> AsyncIterator[None]:
        """Wait while others are at work, for a block that makes one transaction."""
        if self._store.submitted > self._expected:
            self._busy_until = time.monotonic() + _BUSY_SECONDS
        if time.monotonic() < self._busy_until:
            await asyncio.sleep(min(_PAUSE_FACTOR * self._last_took, _BUSY_SECONDS / 2))
        self._expected, started = self._store.submitted + 1, time.monotonic()
        yield
        self._last_took = time.monotonic() - started

    async def write_each(
        self, items: Iterator[T], change: Callable[[Db, T], object], scope: Scope | None = None
    ) -> None:
        """Give each item a transaction. The items are made in a thread, one at a time."""
        while True:
            async with self.step():
                if (item := await asyncio.to_thread(next, items, None)) is None:
                    return
                await self._store.write_in(scope, change, item)


class Steps:
    """Spaces out a command's many transactions, if a gateway uses the store from another process."""

    def __init__(self, store: Store, *, is_shared: bool) -> None:
        self.store, self.is_shared = store, is_shared
        self._ended_at, self._pause = 0.0, _MIN_PAUSE

    @contextmanager
    def write(self) -> Iterator[Db]:
        if self.is_shared:
            self._give_way()
        with self.store.transaction() as db:
            started = time.monotonic()
            yield db
        self._ended_at = time.monotonic()
        self._pause = min(max(self._ended_at - started, _MIN_PAUSE), _MAX_PAUSE)

    def _give_way(self) -> None:
        """Rest, and on SQLite for longer while others commit, so that a whole turn gets through."""
        seen, latest = self.store.outside_commits(), self._ended_at + _PAUSE_FACTOR * self._pause
        time.sleep(max(0, self._ended_at + self._pause - time.monotonic()))
        while seen != (seen := self.store.outside_commits()) and time.monotonic() < latest:
            time.sleep(self._pause)
