"""Keeps sends within a platform's rate limits."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from channels.types import Rate

_PREVIEW_SHARE = 0.5
_SOON_SECONDS = 5  # a limit that is over this soon needs no room kept in it


@dataclass
class _Slot:
    at: float
    is_preview: bool


class _Window:
    """A sliding window of the recent sends under one rate limit."""

    def __init__(self, rate: Rate) -> None:
        self.rate = rate
        self.slots: deque[_Slot] = deque()
        self.queue = asyncio.Lock()
        self.users = 0
        self.reserved = 0
        self.paused_until = 0.0

    def wait_needed(self, *, preview: bool = False) -> float:
        """Return the seconds until there is room. A preview has half of the limit, and the rest is for answers."""
        now = time.monotonic()
        self.slots = deque(slot for slot in self.slots if slot.at + self.rate.seconds > now)
        if preview:
            full = len(self.slots) >= max(1, self.rate.count * _PREVIEW_SHARE)
        else:
            forgiven = self.rate.burst and min(self.rate.burst, sum(slot.is_preview for slot in self.slots))
            full = len(self.slots) - forgiven >= max(1, self.rate.count)
        frees_at = min(slot.at for slot in self.slots) + self.rate.seconds if full else now
        return max(frees_at, self.paused_until) - now

    def is_free(self, *, preview: bool) -> bool:
        return not self.queue.locked() and self.wait_needed(preview=preview) <= 0

    async def take(self, *, preview: bool) -> _Slot:
        async with self.queue:
            while (wait := self.wait_needed()) > 0:  # noqa: ASYNC110 - it waits for the clock, not for an event
                await asyncio.sleep(wait)
            self.slots.append(slot := _Slot(time.monotonic(), preview))
            return slot


class RateLimiter:
    def __init__(self) -> None:
        self._windows: dict[tuple[str, Rate], _Window] = {}
        self._paused_until: dict[str, float] = {}

    def _pause_left(self, channel: str) -> float:
        return self._paused_until.get(channel, 0) - time.monotonic()

    def _windows_of(self, channel: str, rates: Sequence[Rate]) -> list[_Window]:
        # The tightest first: a chat waits for its own limit before it takes a place in a shared one.
        ordered = sorted(rates, key=lambda rate: rate.count)
        return [self._windows.setdefault((channel, rate), _Window(rate)) for rate in ordered]

    @asynccontextmanager
    async def turn(self, channel: str, rates: Sequence[Rate], *, preview: bool = False) -> AsyncIterator[None]:
        """Wait until every rate allows a request, and count the one made inside."""
        while (wait := self._pause_left(channel)) > 0:  # noqa: ASYNC110
            await asyncio.sleep(wait)
        windows = self._windows_of(channel, rates)
        slots: list[_Slot] = []
        for window in windows:
            window.users += 1
        try:
            for window in windows:
                slots.append(await window.take(preview=preview))
            yield
        finally:
            # The platform counts from when the request reached it, which is no later than now.
            for slot in slots:
                slot.at = time.monotonic()
            for window in windows:
                window.users -= 1

    def is_free(self, channel: str, rates: Sequence[Rate], *, preview: bool = False) -> bool:
        """Whether a request could be made now, without waiting."""
        windows = self._windows_of(channel, rates)
        return self._pause_left(channel) <= 0 and all(window.is_free(preview=preview) for window in windows)

    def can_reserve(self, channel: str, rates: Sequence[Rate]) -> bool:
        """Whether the previews' share has room to end one more preview, beside those that are showing."""
        return all(
            window.is_free(preview=True) and len(window.slots) + window.reserved < window.rate.count * _PREVIEW_SHARE
            for window in self._windows_of(channel, rates)
            if window.rate.seconds > _SOON_SECONDS
        )

    @contextmanager
    def reserved(self, channel: str, rates: Sequence[Rate]) -> Iterator[None]:
        """Count a preview as showing, and so as one that has yet to be ended."""
        windows = self._windows_of(channel, rates)
        for window in windows:
            window.reserved += 1
        try:
            yield
        finally:
            for window in windows:
                window.reserved -= 1

    def pause(self, channel: str, rates: Sequence[Rate], seconds: float) -> None:
        """Stop sending under the tightest rate for as long as the platform asked."""
        for window in self._windows_of(channel, rates)[:1]:
            window.paused_until = time.monotonic() + seconds

    def pause_channel(self, channel: str, seconds: float) -> None:
        """Stop every request of a channel, those that are waiting for their turn too."""
        self._paused_until[channel] = until = max(time.monotonic() + seconds, self._paused_until.get(channel, 0))
        for (name, _), window in self._windows.items():
            if name == channel:
                window.paused_until = max(window.paused_until, until)

    def forget_idle(self) -> None:
        for key, window in list(self._windows.items()):
            if not (window.users or window.reserved) and window.wait_needed() <= 0 and not window.slots:
                del self._windows[key]
