"""Lets a chat's texts pass a file whose upload is slow."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from typing import Any

from gateway.store.leases import NotLeading
from gateway.store.tables import OutboxRow

Chat = tuple[str, str]

_HEAD_START_SECONDS = 3


class Uploads:
    """Runs uploads. A slow one goes on in the background, where `attempt` deals with its failure."""

    def __init__(
        self, attempt: Callable[[OutboxRow, Awaitable[None]], Awaitable[object]], wake: Callable[[Chat], None]
    ) -> None:
        self._attempt, self._wake = attempt, wake
        self._slow: dict[asyncio.Task[None], OutboxRow] = {}

    def in_chat(self, chat: Chat) -> list[int]:
        """Return the ids of the chat's rows that are uploading in the background."""
        return [row.id or 0 for row in self._slow.values() if (row.channel, row.chat) == chat]

    async def run(self, row: OutboxRow, sending: Coroutine[Any, Any, None]) -> None:
        """Wait for an upload, but only for its head start, which keeps a quick one in its place among the texts."""
        upload = asyncio.create_task(sending)
        try:
            await asyncio.wait([upload], timeout=_HEAD_START_SECONDS)
        except asyncio.CancelledError:
            upload.cancel()
            raise
        if upload.done():
            return upload.result()
        self._slow[finishing := asyncio.create_task(self._finish(row, upload))] = row
        finishing.add_done_callback(self._ended)

    async def _finish(self, row: OutboxRow, upload: asyncio.Task[None]) -> None:
        with suppress(NotLeading):
            await self._attempt(row, upload)

    def _ended(self, finishing: asyncio.Task[None]) -> None:
        row = self._slow.pop(finishing)
        self._wake((row.channel, row.chat))

    async def wait(self, channels: Collection[str]) -> None:
        if under_way := [task for task, row in self._slow.items() if row.channel in channels]:
            await asyncio.wait(under_way)

    async def close(self, grace: float) -> None:
        if self._slow:
            await asyncio.wait(self._slow, timeout=grace)
        for task in self._slow:
            task.cancel()
        await asyncio.gather(*self._slow, return_exceptions=True)
