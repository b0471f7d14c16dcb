"""Sends the outbox: each chat in order, and no chat waiting for another."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from weakref import WeakValueDictionary

from channels.errors import ChatMoved, MessageGone, Refused, SendFailed, TryAgain
from channels.platform import Platform
from channels.protocol import Channel
from channels.types import Address, Button, File, Outgoing, Part
from gateway.config import platforms
from gateway.sessions.delivery import pieces
from gateway.sessions.delivery.rate_limiter import RateLimiter
from gateway.store import leases, outbox, places
from gateway.store.database import Db, Store, is_outage
from gateway.store.tables import OutboxRow
from gateway.util.clock import now
from gateway.util.text import well_formed
from gateway.util.workers import Workers

log = logging.getLogger(__name__)

GIVE_UP_AFTER = timedelta(days=1)
_MAX_ATTEMPT_TIME = timedelta(minutes=3)
_MAX_SEND_WAIT_SECONDS = 20
_RENDER_IN_THREAD_FROM = 1000


class Interrupted(Exception):
    """A message's row was dropped, or its channel removed, while it waited for the rate limit."""


def backoff(attempts: int, failing_for: timedelta) -> float:
    """Return the seconds to the next attempt: few at first, so that replies follow a short outage closely."""
    return float(min(2 ** min(attempts, 6), 8 if failing_for < timedelta(minutes=10) else 60))


def part_key(row: OutboxRow, index: int) -> str:
    return f"{row.key}-{index}"


def _time_failing(row: OutboxRow) -> timedelta:
    """Return how long a row has been tried, leaving out any sleep, stop or clock jump since the last attempt."""
    if row.failing_since is None:
        return timedelta()
    last = row.tried_at or row.due_at
    since_last = min(max(now() - last, timedelta()), row.due_at - last + _MAX_ATTEMPT_TIME)
    return last - row.failing_since + since_last


def _unsure_since(row: OutboxRow) -> datetime | None:
    """Return from when to look for an attempt that may have arrived. It is a guess if the clock was set back."""
    is_in_future = row.unsure_since is not None and row.unsure_since > now()
    return now() - timedelta(hours=1) if is_in_future else row.unsure_since


class OutboxSender:
    """Sends the outbox's rows. With `leased`, it sends and records nothing once another process leads."""

    def __init__(
        self, store: Store, channels: Mapping[str, Channel], redact: Callable[[str], str], *, leased: bool = False
    ) -> None:
        self._leased = leased
        self.store = store
        self.channels = channels
        self.rate_limiter = RateLimiter()
        self._redact = redact
        self._chats: Workers[tuple[str, str]] = Workers(self._drain)
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        store.subscribe("chat", self._wake)

    def _wake(self, chat: tuple[str, str]) -> None:
        # Rows of a channel that is off wait, without using up their day of attempts.
        if chat[0] in self.channels:
            self._chats.wake(chat)

    async def sweep(self) -> None:
        for chat in await self.store.read(outbox.chats_due):
            self._wake(chat)
        self.rate_limiter.forget_idle()

    async def close(self, grace: float) -> None:
        await self._chats.close(grace)

    async def wait_for_sends(self, channels: Collection[str]) -> None:
        """Wait for the sends that are under way on channels that have just been taken out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_SEND_WAIT_SECONDS):
                for lock in [lock for (channel, _), lock in self._locks.items() if channel in channels]:
                    async with lock:
                        pass

    def platform(self, address: Address) -> Platform:
        channel = self.channels.get(address.channel)
        return platforms.get(channel.platform if channel else "")

    def lock(self, channel: str, chat: str) -> asyncio.Lock:
        """Return the chat's lock, held across a send and its record so that a preview and its reply never cross."""
        return self._locks.setdefault((channel, chat), asyncio.Lock())

    async def render(self, channel: Channel, text: str) -> list[Part]:
        if len(text) < _RENDER_IN_THREAD_FROM:
            return channel.split(self._redact(text))
        return await asyncio.to_thread(lambda: channel.split(self._redact(text)))

    async def _drain(self, chat: tuple[str, str]) -> None:
        async with self.lock(*chat):
            while True:
                row, has_more = await self.store.read(outbox.head_of_chat, *chat)
                if row is None or row.has_to_wait or (channel := self.channels.get(row.channel)) is None:
                    return
                try:
                    await self._deliver(channel, row)
                    if not (has_more or self._chats.closing):  # until then, a new row's own notification wakes it
                        return
                except Interrupted:
                    continue
                except ChatMoved as moved:
                    await self.store.write(places.move_chat, row.channel, row.chat, moved.new_chat)
                except SendFailed as failure:
                    await self._postpone(row, failure)
                except leases.NotLeading:
                    return
                except Exception as error:
                    if is_outage(error):
                        raise
                    log.exception("%s: sending outbox row %s failed unexpectedly", row.channel, row.id)
                    await self._postpone(row, TryAgain(type(error).__name__))

    async def _deliver(self, channel: Channel, row: OutboxRow) -> None:
        if row.to_person:
            direct = await channel.direct_address(row.chat)
            return await self.store.write(outbox.readdress, row.channel, row.chat, direct.chat)
        to_send = await self._pieces(channel, row)
        if not to_send or isinstance(to_send[0], File):
            await self._remove_preview(channel, row)
        buttons = row.buttons if self.platform(row.address).capabilities.buttons else ()
        sent: dict[str, Any] = {"state": "sent", "file_content": None, "error": None}
        for index in range(len(row.receipts), len(to_send)):
            last = index == len(to_send) - 1
            receipt = await self._send_piece(channel, row, to_send[index], buttons if last else ())
            receipts, more = (*row.receipts, receipt), sent if last else {}
            await self.record(row, receipts=receipts, unsure_since=None, preview_id=None, sent_at=now(), **more)
        if row.state != "sent":
            await self.record(row, **sent)

    async def _pieces(self, channel: Channel, row: OutboxRow) -> list[Part | File]:
        if row.dropped:
            return []
        parts = await self.render(channel, text := pieces.text_of(self.platform(row.address), row))
        to_send: list[Part | File] = [*parts]
        if len(parts) > pieces.MIN_MESSAGES:
            allowed = await self.store.read(pieces.allowance, row)
            whole = await asyncio.to_thread(self._redact, text)
            to_send = pieces.limited(parts, whole, allowed, 0 if row.file_name else len(row.receipts))
        return to_send if row.file_name is None else [*to_send, File(row.file_name, row.file_content or b"")]

    async def _send_piece(
        self, channel: Channel, row: OutboxRow, piece: Part | File, buttons: tuple[Button, ...]
    ) -> str:
        message = Outgoing(
            row.address, part_key(row, len(row.receipts)), buttons=buttons, unsure_since=_unsure_since(row)
        )
        if isinstance(piece, pieces.WholeText):
            if len(piece.content) <= channel.largest_file:
                with suppress(Refused):
                    return await self.send(channel, row, replace(message, file=piece))
            piece = pieces.in_place_of_file(channel, row)
        message = replace(message, file=piece) if isinstance(piece, File) else replace(message, part=piece)
        return await self._replace_preview(channel, row, message) or await self.send(channel, row, message)

    async def _remove_preview(self, channel: Channel, row: OutboxRow) -> None:
        if row.unsure_since and not (row.preview_id or row.text or row.file_name):
            # A preview's receipt was lost. A send with its key finds it, where the platform can tell.
            lost = Outgoing(
                row.address, part_key(row, 0), Part("…", "…"), unsure_since=_unsure_since(row), preview=True
            )
            with suppress(Refused):
                await self.record(row, preview_id=await self.send(channel, row, lost), unsure_since=None)
        if row.preview_id:
            with suppress(Refused):
                await channel.delete(row.address, row.preview_id)
            await self.record(row, preview_id=None)

    async def _replace_preview(self, channel: Channel, row: OutboxRow, message: Outgoing) -> str | None:
        if row.preview_id is None:
            return None
        try:
            await self.edit(channel, row.preview_id, message)
        except Refused as refusal:
            if not isinstance(refusal, MessageGone):
                with suppress(Refused):
                    await channel.delete(row.address, row.preview_id)
            await self.record(row, preview_id=None)
        return row.preview_id

    async def send(self, channel: Channel, row: OutboxRow, message: Outgoing) -> str:
        """Send one message and return its receipt. The caller records that, and clears `unsure_since` with it."""
        async with self._turn(channel, message, edit=False):
            unsure_before = row.unsure_since
            await self.record(row, unless_dropped=True, unsure_since=unsure_before or now())
            try:
                return await channel.send(message)
            except SendFailed as failure:
                if not (isinstance(failure, TryAgain) and failure.may_have_arrived):
                    await self.record(row, unsure_since=unsure_before)
                raise

    async def edit(self, channel: Channel, message_id: str, message: Outgoing) -> None:
        async with self._turn(channel, message, edit=True):
            if self._leased:  # a late preview must not overwrite what the next leader has put there
                await self.store.read(leases.check, self.store.name)
            await channel.edit(message_id, message)

    @asynccontextmanager
    async def _turn(self, channel: Channel, message: Outgoing, *, edit: bool) -> AsyncIterator[None]:
        rates = channel.rates(message.address, edit=edit)
        async with self.rate_limiter.turn(channel.name, rates):
            if self.channels.get(channel.name) is not channel:
                raise Interrupted
            try:
                yield
            except TryAgain as failure:
                if failure.after:
                    self.rate_limiter.pause(channel.name, rates, failure.after)
                raise

    async def record(self, row: OutboxRow, *, unless_dropped: bool = False, **values: Any) -> None:
        def change(db: Db) -> None:
            if self._leased:
                leases.check(db, self.store.name)
            if unless_dropped and outbox.is_dropped(db, row.id):
                raise Interrupted
            outbox.change(db, row.id, **values)

        await self.store.write(change)
        row.sqlmodel_update(values)

    async def _postpone(self, row: OutboxRow, failure: SendFailed) -> None:
        at, failing_for = now(), _time_failing(row)
        error = self._redact(well_formed(str(failure)))
        if not isinstance(failure, TryAgain) or failing_for > GIVE_UP_AFTER:
            log.error(
                "%s: gave up on a message to chat %s: %s. To try again: baton outbox retry %s",
                *(row.channel, row.chat, error, row.id),
            )
            refused = isinstance(failure, Refused)
            await self.record(row, state="failed", error=error, attempts=row.attempts + 1, refused=refused)
            return
        if not row.attempts:
            log.warning("%s: a message to chat %s has to wait: %s", row.channel, row.chat, error)
        wait = timedelta(seconds=failure.after or backoff(row.attempts, failing_for))
        await self.record(
            row, error=error, attempts=row.attempts + 1, failing_since=at - failing_for, tried_at=at, due_at=at + wait
        )
