"""Keeps sends within a platform's rate limits."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from channels.types import Rate


@dataclass
class _Slot:
    at: float


class _Window:
    """A sliding window of the recent sends under one rate limit."""

    def __init__(self, rate: Rate) -> None:
        self.rate = rate
        self.slots: deque[_Slot] = deque()
        self.queue = asyncio.Lock()
        self.users = 0
        self.paused_until = 0.0

    def wait_needed(self, share: float = 1) -> float:
        now = time.monotonic()
        self.slots = deque(slot for slot in self.slots if slot.at + self.rate.seconds > now)
        full = len(self.slots) >= max(1, self.rate.count * share)
        frees_at = min(slot.at for slot in self.slots) + self.rate.seconds if full else now
        return max(frees_at, self.paused_until) - now

    async def take(self) -> _Slot:
        async with self.queue:
            while (wait := self.wait_needed()) > 0:  # noqa: ASYNC110 - it waits for the clock, not for an event
                await asyncio.sleep(wait)
            self.slots.append(slot := _Slot(time.monotonic()))
            return slot


class RateLimiter:
    def __init__(self) -> None:
        self._windows: dict[tuple[str, Rate], _Window] = {}

    def _windows_of(self, channel: str, rates: Sequence[Rate]) -> list[_Window]:
        # The tightest first: a chat waits for its own limit before it takes a place in a shared one.
        ordered = sorted(rates, key=lambda rate: rate.count)
        return [self._windows.setdefault((channel, rate), _Window(rate)) for rate in ordered]

    @asynccontextmanager
    async def turn(self, channel: str, rates: Sequence[Rate]) -> AsyncIterator[None]:
        """Wait until every rate allows a request, and count the one made inside."""
        windows = self._windows_of(channel, rates)
        slots: list[_Slot] = []
        for window in windows:
            window.users += 1
        try:
            for window in windows:
                slots.append(await window.take())
            yield
        finally:
            # The platform counts from when the request reached it, which is no later than now.
            for slot in slots:
                slot.at = time.monotonic()
            for window in windows:
                window.users -= 1

    def has_spare(self, channel: str, rates: Sequence[Rate]) -> bool:
        """Whether a preview may be sent now. Half of every limit is kept for real messages."""
        windows = self._windows_of(channel, rates)
        return all(not window.queue.locked() and window.wait_needed(share=0.5) <= 0 for window in windows)

    def pause(self, channel: str, rates: Sequence[Rate], seconds: float) -> None:
        """Stop sending under the tightest rate for as long as the platform asked."""
        for window in self._windows_of(channel, rates)[:1]:
            window.paused_until = time.monotonic() + seconds

    def forget_idle(self) -> None:
        for key, window in list(self._windows.items()):
            if not window.users and window.wait_needed() <= 0 and not window.slots:
                del self._windows[key]
