"""Thread pools in which each person has a share, so that nobody's slow work holds up another's."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

current_person: ContextVar[str] = ContextVar("current_person", default="")
"""Whose request is being worked on. Children and jobs count as the person who started them."""


class Shares:
    """A semaphore for each person."""

    def __init__(self, each: int) -> None:
        self._each, self._in_use = each, WeakValueDictionary[object, asyncio.Semaphore]()

    def own(self) -> asyncio.Semaphore:
        return self._in_use.setdefault(
            (asyncio.get_running_loop(), current_person.get()), asyncio.Semaphore(self._each)
        )


class SharedThreads:
    """A pool of `total` threads, of which one person's work holds at most `each`."""

    def __init__(self, name: str, *, total: int, each: int) -> None:
        self._threads, self._shares = ThreadPoolExecutor(total, thread_name_prefix=name), Shares(each)

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        loop, share = asyncio.get_running_loop(), self._shares.own()
        await share.acquire()
        job = self._threads.submit(work, *arguments)
        # Not when the caller is cancelled, since the thread goes on.
        job.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(share.release))
        return await asyncio.wrap_future(job)
