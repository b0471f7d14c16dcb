"""Shows a reply while it is still being written."""

import asyncio
import logging
import string
from contextlib import suppress

from channels.errors import Refused, SendFailed
from channels.types import Address, Outgoing
from gateway.agent.silence import may_become_silence, without_silence
from gateway.config import TERMINAL
from gateway.sessions.delivery.sender import Interrupted, OutboxSender, part_key
from gateway.store import outbox
from gateway.store.database import Db
from gateway.store.leases import NotLeading
from gateway.store.tables import OutboxRow

log = logging.getLogger(__name__)

_TOKEN_CHARACTERS = string.ascii_letters + string.digits + string.punctuation
_MORE = " …"
_MAX_CHARS = 4500  # only the first part is shown, so more need not be rendered


def showable(streamed: str) -> str:
    """Hold back what may turn out to be silence, and the last word, which may be the first half of a secret."""
    text = streamed[:_MAX_CHARS].rstrip(_TOKEN_CHARACTERS).rstrip()
    return "" if may_become_silence(streamed) or may_become_silence(text) else without_silence(text) + _MORE


class Preview:
    """Keeps one platform message up to date. Posting to the outbox under the same delivery id replaces it."""

    def __init__(self, sender: OutboxSender, delivery_id: str, address: Address) -> None:
        self._sender = sender
        self._delivery_id = delivery_id
        self._address = address
        self._streamed = ""
        self._shown = ""
        self._refused = False
        self._writing: asyncio.Task[None] | None = None

    def update(self, streamed: str) -> None:
        self._streamed = streamed

    async def __aenter__(self) -> "Preview":
        self._task = asyncio.create_task(self._refresh_loop())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()

    async def _refresh_loop(self) -> None:
        pause = 0.1 if self._address.channel == TERMINAL else self._sender.platform(self._address).preview_seconds
        while True:
            await asyncio.sleep(pause)
            if text := showable(self._streamed):
                # Shielded: a send that is cut off would leave a message whose id nobody knows.
                self._writing = asyncio.create_task(self.show(text))
                await asyncio.shield(self._writing)

    async def show(self, text: str) -> None:
        """Send or edit the preview, unless that would hold up a real message."""
        if text == self._shown or self._refused or self._address.channel not in self._sender.channels:
            return
        if not self._sender.platform(self._address).capabilities.edit:
            return
        lock = self._sender.lock(self._address.channel, self._address.chat)
        if lock.locked():
            return
        try:
            async with lock:
                with suppress(SendFailed, NotLeading, Interrupted):
                    await self._write(text)
        except Exception:
            log.exception("%s: a preview failed", self._address.channel)

    def _open_draft(self, db: Db, text: str) -> OutboxRow | None:
        """Return the preview's outbox row. None if this text has been sent already, beside a tool call."""
        sent = outbox.texts_of_run(db, self._delivery_id.removeprefix(outbox.OF_RUN))
        if any(text.removesuffix(_MORE) in row.text for row in sent):
            self._shown = text
            return None
        return outbox.open_draft(db, self._delivery_id, self._address)

    async def _write(self, text: str) -> None:
        sender, channel = self._sender, self._sender.channels[self._address.channel]
        if not sender.rate_limiter.has_spare(channel.name, channel.rates(self._address, edit=bool(self._shown))):
            return
        row = await sender.store.write(self._open_draft, text)
        parts = await sender.render(channel, text)
        if row is None or not parts or row.unsure_since:
            return
        message = Outgoing(row.address, part_key(row, 0), parts[0], preview=True)
        try:
            if row.preview_id:
                await sender.edit(channel, row.preview_id, message)
            else:
                await sender.record(row, preview_id=await sender.send(channel, row, message), unsure_since=None)
        except Refused:
            self._refused = True
        self._shown = text
