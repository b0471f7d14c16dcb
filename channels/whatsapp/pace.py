"""Spreads requests over time."""

import asyncio
import time


class Pace:
    """Lets `burst` requests through at once, and then so few that no stretch of `seconds` has more than `count`.

    Using the whole limit at once would leave the channel deaf for the rest of the minute.
    """

    def __init__(self, count: int, seconds: float, burst: int) -> None:
        self._every = 1.02 * seconds / (count - burst)
        self._credit = self._every * (burst - 1)
        self._due = 0.0

    async def wait(self) -> None:
        await asyncio.sleep(self._due - self._credit - time.monotonic())
        self._due = max(self._due, time.monotonic()) + self._every
