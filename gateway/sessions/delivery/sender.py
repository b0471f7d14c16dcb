"""Sends the outbox: each chat in order, and no chat waiting for another."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from weakref import WeakValueDictionary

from channels.errors import ChatMoved, Refused, SendFailed, TryAgain
from channels.platform import Platform
from channels.protocol import Channel, StylesPreviews
from channels.types import Address, Button, File, Outgoing, Part, PreviewStyle, Question, Rate
from gateway.config import platforms
from gateway.sessions.delivery import messages, pieces
from gateway.sessions.delivery.rate_limiter import RateLimiter
from gateway.sessions.delivery.uploads import Uploads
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
_LAST_FRAME_SECONDS = 0.2
_SENT: dict[str, Any] = {"state": "sent", "file_content": None, "error": None, "question": None}


class Interrupted(Exception):
    """A message's row was dropped, or its channel removed, while it waited for the rate limit."""


def backoff(attempts: int, failing_for: timedelta) -> float:
    """Return the seconds to the next attempt: few at first, so that replies follow a short outage closely."""
    return float(min(2 ** min(attempts, 6), 8 if failing_for < timedelta(minutes=10) else 60))


def next_message(row: OutboxRow, buttons: tuple[Button, ...] = ()) -> Outgoing:
    """Return the row's next message, without its content. In a group, the first replies to the question."""
    asked, key = row.question, f"{row.key}-{len(row.receipts)}"
    reply_to = asked.message_id if asked and asked.kind == "group" and not row.receipts else None
    message = Outgoing(row.address, key, buttons=buttons, unsure_since=_unsure_since(row))
    return replace(message, question=asked, reply_to=reply_to)


def message_style(channel: Channel, address: Address) -> PreviewStyle:
    """Return the style of an ordinary message that is edited."""
    edits = channel.rates(address, edit=True)
    return PreviewStyle("message", channel.rates(address, edit=False), update=edits, end=edits)


def preview_style(channel: Channel, address: Address, question: Question | None) -> PreviewStyle | None:
    if isinstance(channel, StylesPreviews):
        return channel.preview_style(address, question)
    return message_style(channel, address)


def ending_rates(channel: Channel, row: OutboxRow) -> Sequence[Rate]:
    """Return the limits that removing or finishing the row's preview counts against."""
    style = preview_style(channel, row.address, row.question)
    return style.end if style else ()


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
        self._uploads = Uploads(self._attempt, self._wake)
        self._locks: WeakValueDictionary[tuple[str, str | Address], asyncio.Lock] = WeakValueDictionary()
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
        deadline = time.monotonic() + grace
        await self._chats.close(grace)
        await self._uploads.close(max(0, deadline - time.monotonic()))

    async def wait_for_sends(self, channels: Collection[str]) -> None:
        """Wait for the sends that are under way on channels that have just been taken out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_SEND_WAIT_SECONDS):
                for lock in [lock for (channel, _), lock in self._locks.items() if channel in channels]:
                    async with lock:
                        pass
                await self._uploads.wait(channels)

    def platform(self, address: Address) -> Platform:
        channel = self.channels.get(address.channel)
        return platforms.get(channel.platform if channel else "")

    def lock(self, channel: str, chat: str) -> asyncio.Lock:
        """Return the chat's lock, which is held while its messages are being sent."""
        return self._locks.setdefault((channel, chat), asyncio.Lock())

    def preview_lock(self, address: Address) -> asyncio.Lock:
        """Return the lock that is held across each request about a preview there, and its record."""
        return self._locks.setdefault((address.channel, address), asyncio.Lock())

    async def render(self, channel: Channel, text: str) -> list[Part]:
        if len(text) < _RENDER_IN_THREAD_FROM:
            return channel.split(self._redact(text))
        return await asyncio.to_thread(lambda: channel.split(self._redact(text)))

    async def _drain(self, chat: tuple[str, str]) -> None:
        async with self.lock(*chat):
            with suppress(leases.NotLeading):
                while True:
                    row, has_more = await self.store.read(outbox.head_of_chat, *chat, self._uploads.in_chat(chat))
                    if row is None or row.has_to_wait or (channel := self.channels.get(row.channel)) is None:
                        return
                    if row.unsure_since and (frame := self.preview_lock(row.address)).locked():
                        async with frame:  # a progress message's first send is about to bring its id
                            continue
                    succeeded = await self._attempt(row, self._deliver(channel, row))
                    if succeeded and not (has_more or self._chats.closing):
                        return  # a new row's own notification wakes the chat

    async def _attempt(self, row: OutboxRow, sending: Awaitable[None]) -> bool:
        """Await a row's sending and deal with its failure. Returns whether it succeeded."""
        try:
            await sending
            return True
        except Interrupted:
            pass
        except ChatMoved as moved:
            await self.store.write(places.move_chat, row.channel, row.chat, moved.new_chat)
        except SendFailed as failure:
            await self._postpone(row, failure)
        except Exception as error:
            if is_outage(error) or isinstance(error, leases.NotLeading):
                raise
            log.exception("%s: sending outbox row %s failed unexpectedly", row.channel, row.id)
            await self._postpone(row, TryAgain(type(error).__name__))
        return False

    async def _deliver(self, channel: Channel, row: OutboxRow) -> None:
        if row.to_person:
            async with self.turn(channel, ()):
                direct = await channel.direct_address(row.chat)
            return await self.store.write(outbox.readdress, row.channel, row.chat, direct.chat)
        left = (await self._pieces(channel, row))[len(row.receipts) :]
        if not left:
            await self._discard_preview(row)
            await self.record(row, **_SENT)
        for number, piece in enumerate(left, 1):
            sending = self._deliver_piece(channel, row, piece, is_last=number == len(left))
            await (self._uploads.run(row, sending) if isinstance(piece, File) and number == len(left) else sending)

    async def _deliver_piece(self, channel: Channel, row: OutboxRow, piece: Part | File, *, is_last: bool) -> None:
        has_buttons = is_last and self.platform(row.address).capabilities.buttons
        receipt = await self._send_piece(channel, row, piece, row.buttons if has_buttons else ())
        if receipt != row.preview_id:
            await self._discard_preview(row)
        receipts, more = (*row.receipts, receipt), _SENT if is_last else {}
        await self.record(row, receipts=receipts, unsure_since=None, preview_id=None, sent_at=now(), **more)

    async def _pieces(self, channel: Channel, row: OutboxRow) -> list[Part | File]:
        if row.dropped:
            return []
        try:
            parts = await self.render(channel, text := pieces.text_of(self.platform(row.address), row))
        except Exception as error:  # rendering is pure, so it would fail each time, and hold up the chat for a day
            log.exception("%s: rendering outbox row %s failed", row.channel, row.id)
            raise Refused(f"its text could not be rendered ({type(error).__name__})") from None
        to_send: list[Part | File] = [*parts]
        if len(parts) > pieces.MIN_MESSAGES:
            allowed = await self.store.read(pieces.allowance, row)
            whole = await asyncio.to_thread(self._redact, text)
            to_send = pieces.limited(parts, whole, allowed, 0 if row.file_name else len(row.receipts))
        return to_send if row.file_name is None else [*to_send, File(row.file_name, row.file_content or b"")]

    async def _send_piece(
        self, channel: Channel, row: OutboxRow, piece: Part | File, buttons: tuple[Button, ...]
    ) -> str:
        message, rates = next_message(row, buttons), channel.rates(row.address, edit=False)
        if isinstance(piece, pieces.WholeText):
            if len(piece.content) <= channel.largest_file:
                with suppress(Refused):
                    return await self._send(channel, row, replace(message, file=piece), rates)
            piece = pieces.in_place_of_file(channel, row)
        message = replace(message, file=piece) if isinstance(piece, File) else replace(message, part=piece)
        return await self._finish_preview(channel, row, message) or await self._send(channel, row, message, rates)

    async def _send(self, channel: Channel, row: OutboxRow, message: Outgoing, rates: Sequence[Rate]) -> str:
        async with self.turn(channel, rates), self.marked(row):
            return await channel.send(message)

    async def _finish_preview(self, channel: Channel, row: OutboxRow, message: Outgoing) -> str | None:
        """Turn a stream or a progress message into this message, and return its id. None if a new one is needed."""
        if row.preview_id is None or row.unsure_since:  # then `send` finds out whether it was finished
            return None
        is_stream = row.preview_kind == "stream"
        rates = ending_rates(channel, row) if is_stream else channel.rates(row.address, edit=True)
        if not await self._has_no_frame_under_way(row.address):
            return None
        if is_stream and not self.rate_limiter.is_free(channel.name, rates):
            return None
        try:
            async with self.turn(channel, rates), self.marked(row) if is_stream else self.as_leader():
                await channel.edit(row.preview_id, replace(message, preview_kind=row.preview_kind))
        except Refused:
            return None
        except TryAgain as failure:
            if failure.may_have_arrived or not is_stream:
                raise
            return None
        return row.preview_id

    async def _has_no_frame_under_way(self, address: Address) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_FRAME_SECONDS), self.preview_lock(address):
                return True
        return False

    async def _discard_preview(self, row: OutboxRow) -> None:
        if row.preview_id:
            await self.store.write_in(outbox.scope(row.address), outbox.discard_preview_of, row)
            row.preview_id = None

    @asynccontextmanager
    async def marked(self, row: OutboxRow) -> AsyncIterator[None]:
        """Mark the row as unsure for a request that must not be repeated. The caller clears that with the receipt."""
        unsure_before = row.unsure_since
        await self.record(row, unless_dropped=True, unsure_since=unsure_before or now())
        try:
            yield
        except SendFailed as failure:
            if not (isinstance(failure, TryAgain) and failure.may_have_arrived):
                await self.record(row, unsure_since=unsure_before)
            raise

    @asynccontextmanager
    async def as_leader(self) -> AsyncIterator[None]:
        """Check the lease before an edit, which must not overwrite what the next leader has put there."""
        if self._leased:
            await self.store.read(leases.check, self.store.name)
        yield

    @asynccontextmanager
    async def turn(self, channel: Channel, rates: Sequence[Rate], *, preview: bool = False) -> AsyncIterator[None]:
        """Wait for room under the rates, and keep any pause that the request inside is told to."""
        async with self.rate_limiter.turn(channel.name, rates, preview=preview):
            if self.channels.get(channel.name) is not channel:
                raise Interrupted
            try:
                yield
            except TryAgain as failure:
                if failure.after and failure.whole_channel:
                    self.rate_limiter.pause_channel(channel.name, failure.after)
                elif failure.after:
                    self.rate_limiter.pause(channel.name, rates, failure.after)
                raise

    async def record(self, row: OutboxRow, *, unless_dropped: bool = False, **values: Any) -> None:
        def change(db: Db) -> None:
            if self._leased:
                leases.check(db, self.store.name)
            if not outbox.change(db, row.id, unless_dropped=unless_dropped, **values) and unless_dropped:
                raise Interrupted
            if row.chat_key and "state" in values and (stored := db.get(OutboxRow, row.id)):
                messages.concluded(db, stored)

        await self.store.write_in(outbox.scope(row.address), change)
        vars(row).update(values)

    async def _postpone(self, row: OutboxRow, failure: SendFailed) -> None:
        at, failing_for = now(), _time_failing(row)
        error = self._redact(well_formed(str(failure)))
        if not isinstance(failure, TryAgain) or failing_for > GIVE_UP_AFTER:
            log.error(
                "%s: gave up on a message to chat %s: %s. To try again: baton outbox retry %s",
                *(row.channel, row.chat, error, row.id),
            )
            refused = isinstance(failure, Refused)
            await self._discard_preview(row)
            await self.record(row, state="failed", error=error, attempts=row.attempts + 1, refused=refused)
            return
        if not row.attempts:
            log.warning("%s: a message to chat %s has to wait: %s", row.channel, row.chat, error)
        wait = timedelta(seconds=failure.after or backoff(row.attempts, failing_for))
        await self.record(
            row, error=error, attempts=row.attempts + 1, failing_since=at - failing_for, tried_at=at, due_at=at + wait
        )
