"""Shows a long batch's progress in one chat message, which is edited in place."""

from datetime import timedelta

from channels.types import Address
from gateway.sessions.delivery.preview import Preview
from gateway.sessions.delivery.sender import OutboxSender
from gateway.sessions.runs.delegation import reports, settle
from gateway.store import outbox, tasks
from gateway.store.database import Db
from gateway.util.clock import now
from gateway.util.workers import Workers

SHOWN_AFTER = timedelta(seconds=10)


def _long_batches(db: Db) -> dict[str, tuple[Address, str]]:
    """The address and progress text of each long batch, by delivery id. Jobs and children show no progress."""
    batches = tasks.batches_open_since(db, now() - SHOWN_AFTER)
    return {
        settle.progress_id(batch): (batch.address, reports.progress(batch, tasks.of_batch(db, batch.id)))
        for batch in batches
        if batch.answers_chat
    }


def _open_draft(db: Db, delivery_id: str) -> bool:
    """Open a draft if the batch is still running. Both are one transaction, so an ending batch finds its draft."""
    batch = _long_batches(db).get(delivery_id)
    return bool(batch and outbox.open_draft(db, delivery_id, batch[0]))


class Progress:
    def __init__(self, outbox_sender: OutboxSender) -> None:
        self._outbox_sender = outbox_sender
        self._wanted: dict[str, tuple[Address, str]] = {}
        self._previews: dict[str, Preview] = {}
        self._writers: Workers[str] = Workers(self._show)

    async def sweep(self) -> None:
        self._wanted = await self._outbox_sender.store.read(_long_batches)
        self._previews = {key: preview for key, preview in self._previews.items() if key in self._wanted}
        for delivery_id in self._wanted:
            self._writers.wake(delivery_id)

    async def close(self, grace: float) -> None:
        await self._writers.close(grace)

    async def _show(self, delivery_id: str) -> None:
        if delivery_id not in self._wanted:
            return
        address, text = self._wanted[delivery_id]
        if delivery_id not in self._previews and await self._outbox_sender.store.write(_open_draft, delivery_id):
            self._previews[delivery_id] = Preview(self._outbox_sender, delivery_id, address)
        if preview := self._previews.get(delivery_id):
            await preview.show(text)
