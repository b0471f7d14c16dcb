"""Removes the previews that are no longer needed, apart from the outbox's queue, so that no answer waits for it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta

from channels.errors import SendFailed, TryAgain
from channels.protocol import Channel
from channels.types import Part, Rate
from gateway.sessions.delivery.sender import (
    GIVE_UP_AFTER,
    Interrupted,
    OutboxSender,
    backoff,
    ending_rates,
    next_message,
)
from gateway.store import outbox
from gateway.store.leases import NotLeading
from gateway.store.tables import OutboxRow
from gateway.util.clock import now
from gateway.util.workers import Workers

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


class PreviewCleaner:
    """Deletes each discarded preview from its chat, and then its row. The rows outlast a crash."""

    def __init__(self, sender: OutboxSender) -> None:
        self._sender, self._store = sender, sender.store
        self._previews: Workers[str] = Workers(self._clean)
        self._store.subscribe("preview", self._previews.wake)

    async def sweep(self) -> None:
        rows = await self._store.read(outbox.discarded_previews)
        due = (row for row in rows if row.channel in self._sender.channels and not row.has_to_wait)
        await self._previews.wake_idle(row.delivery_id for row in due)

    async def close(self, grace: float) -> None:
        await self._previews.close(grace)

    async def _clean(self, delivery_id: str) -> None:
        if (row := await self._store.read(outbox.by_delivery_id, delivery_id)) is None:
            return
        # The answer goes first, and a frame that is under way may still bring the preview's id.
        async with self._sender.lock(row.channel, row.chat):
            pass
        async with self._sender.preview_lock(row.address):
            row = await self._store.read(outbox.by_delivery_id, delivery_id)
        if row and (channel := self._sender.channels.get(row.channel)):
            with suppress(NotLeading, Interrupted):
                await self._remove(channel, row)

    async def _remove(self, channel: Channel, row: OutboxRow) -> None:
        try:
            if row.preview_kind != "draft":
                await self._delete(channel, row)
        except SendFailed as failure:
            age = now() - row.created_at
            if isinstance(failure, TryAgain) and age < GIVE_UP_AFTER:
                due_at = now() + timedelta(seconds=failure.after or backoff(row.attempts, age))
                return await self._sender.record(row, attempts=row.attempts + 1, tried_at=now(), due_at=due_at)
            log.info("%s: could not remove a preview from chat %s: %s", row.channel, row.chat, failure)
        await self._store.write_in(outbox.scope(row.address), outbox.forget_preview, row)

    async def _delete(self, channel: Channel, row: OutboxRow) -> None:
        if row.unsure_since and not row.preview_id:
            # Its receipt was lost. A send with its key finds it, where the platform can tell.
            lost = replace(next_message(row), part=Part("…", "…"), preview=True, preview_kind=row.preview_kind)
            async with self._turn(channel, channel.rates(row.address, edit=False)):
                await self._sender.record(row, preview_id=await channel.send(lost), unsure_since=None)
        if row.preview_id:
            async with self._turn(channel, ending_rates(channel, row)):
                await channel.delete(row.address, row.preview_id)

    @asynccontextmanager
    async def _turn(self, channel: Channel, rates: Sequence[Rate]) -> AsyncIterator[None]:
        """Wait for room without joining the queue, where an answer could end up behind it."""
        while not self._sender.rate_limiter.is_free(channel.name, rates):  # noqa: ASYNC110 - it waits for the clock
            await asyncio.sleep(_POLL_SECONDS)
        async with self._sender.turn(channel, rates, preview=True):
            yield
