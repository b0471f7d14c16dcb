"""Shows a reply while it is still being written."""

import asyncio
import logging
import string
import time
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace

from sqlalchemy.exc import DBAPIError

from channels.errors import Refused, SendFailed, TryAgain, Unsupported
from channels.protocol import Channel
from channels.types import MORE_MARK, Address, Part, PreviewKind, PreviewStyle, Question
from gateway.agent.silence import may_become_silence, without_silence
from gateway.config import TERMINAL
from gateway.sessions.delivery.sender import Interrupted, OutboxSender, message_style, next_message, preview_style
from gateway.store import outbox
from gateway.store.database import Db
from gateway.store.leases import NotLeading
from gateway.store.tables import OutboxRow, RunRow

log = logging.getLogger(__name__)

_TOKEN_CHARACTERS = string.ascii_letters + string.digits + string.punctuation
_MAX_CHARS = 4500  # only the first part is shown, so more need not be rendered
_REPEAT_DRAFT_SECONDS = 20  # a draft vanishes after about 30
_ENDS_WITHIN_SECONDS = 5  # of its run. From then on, the request that ended it is counted in its place


def showable(streamed: str) -> str:
    """Hold back what may turn out to be silence, and the last word, which may be the first half of a secret."""
    text = streamed[:_MAX_CHARS].rstrip(_TOKEN_CHARACTERS).rstrip()
    return "" if may_become_silence(streamed) or may_become_silence(text) else without_silence(text) + MORE_MARK


def _seconds_to_next_frame(channel: Channel, address: Address, style: PreviewStyle, frames: int) -> float:
    """Where frames and answers share a limit, slow down (1 s, 3 s, 5 s…) until the frames' half is spread evenly."""
    shared = set(style.update) & set(channel.rates(address, edit=False))
    return min(2 * frames - 1, max((2 * rate.seconds / rate.count for rate in shared), default=0))


class Preview:
    """Keeps one preview or progress message up to date. Posting to the outbox under its delivery id ends it."""

    def __init__(self, sender: OutboxSender, delivery_id: str, address: Address) -> None:
        self._sender = sender
        self._delivery_id = delivery_id
        self._address = address
        self._is_of_run = delivery_id.startswith(outbox.OF_RUN)
        self._question: Question | None = None
        self._streamed = ""
        self._shown = ""
        self._shown_at = 0.0
        self._frames = 0
        self._has_given_up = self._is_withdrawn = False
        self._writing: asyncio.Task[None] | None = None
        self._room_to_end = ExitStack()

    def update(self, streamed: str) -> None:
        """Take the reply's text so far. An empty one withdraws what has been shown."""
        self._is_withdrawn |= bool(self._streamed and not streamed)
        self._streamed = streamed

    async def __aenter__(self) -> "Preview":
        self._task = asyncio.create_task(self._refresh_loop())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        self._has_given_up = True
        asyncio.get_running_loop().call_later(_ENDS_WITHIN_SECONDS, self._room_to_end.close)

    async def _refresh_loop(self) -> None:
        pause = 0.1 if self._address.channel == TERMINAL else self._sender.platform(self._address).preview_seconds
        while True:
            await asyncio.sleep(pause)
            if self._is_withdrawn:
                self._is_withdrawn, self._shown = False, ""
                with suppress(DBAPIError):  # then the run's end removes it
                    scope = outbox.scope(self._address)
                    await self._sender.store.write_in(scope, outbox.post, self._delivery_id, self._address, "")
            if text := showable(self._streamed):
                # Shielded: a send that is cut off would leave a message whose id nobody knows.
                self._writing = asyncio.create_task(self.show(text))
                await asyncio.shield(self._writing)

    async def show(self, text: str) -> None:
        """Start or update the preview, unless the allowance is short. It never waits for room."""
        channel, lock = self._sender.channels.get(self._address.channel), self._sender.preview_lock(self._address)
        if channel is None or self._has_given_up or lock.locked():
            return
        if not self._sender.platform(self._address).capabilities.edit:
            return
        try:
            async with lock:
                with suppress(SendFailed, NotLeading, Interrupted):
                    await self._write(channel, text)
        except Exception:
            log.exception("%s: a preview failed", self._address.channel)

    async def _write(self, channel: Channel, text: str) -> None:
        style = await self._style(channel)
        if style is None or not self._is_due(channel, style, text):
            return
        if not self._has_room(channel, style, starts=not self._shown):
            return
        parts = await self._sender.render(channel, text.removesuffix(MORE_MARK) if style.kind == "stream" else text)
        row = await self._sender.store.write_in(outbox.scope(self._address), self._open_draft, text, style.kind)
        if (
            row is None
            or not parts
            or row.unsure_since
            or not self._has_room(channel, style, starts=not row.preview_id)
        ):
            return
        try:
            await self._send_frame(channel, row, style, parts[0])
        except Unsupported:
            self._has_given_up |= style == preview_style(channel, self._address, self._question)
            return
        except Refused:
            self._has_given_up = True
        except TryAgain as failure:
            self._has_given_up |= bool(failure.after) and self._is_of_run
            raise
        self._shown, self._shown_at, self._frames = text, time.monotonic(), self._frames + 1

    async def _style(self, channel: Channel) -> PreviewStyle | None:
        if not self._is_of_run:
            return message_style(channel, self._address)
        self._question = self._question or await self._sender.store.read(self._read_question)
        return preview_style(channel, self._address, self._question)

    def _read_question(self, db: Db) -> Question | None:
        run = db.get(RunRow, self._delivery_id.removeprefix(outbox.OF_RUN))
        return outbox.question_of(db, run) if run else None

    def _is_due(self, channel: Channel, style: PreviewStyle, text: str) -> bool:
        age = time.monotonic() - self._shown_at
        if text == self._shown:
            return style.kind == "draft" and age >= _REPEAT_DRAFT_SECONDS
        return age >= _seconds_to_next_frame(channel, self._address, style, self._frames)

    def _has_room(self, channel: Channel, style: PreviewStyle, *, starts: bool) -> bool:
        limiter = self._sender.rate_limiter
        if self._has_given_up or not limiter.is_free(
            channel.name, style.start if starts else style.update, preview=True
        ):
            return False
        return not starts or limiter.can_reserve(channel.name, style.end)

    def _open_draft(self, db: Db, text: str, kind: PreviewKind) -> OutboxRow | None:
        """Return the preview's outbox row. None if this text has been sent already, beside a tool call."""
        if not (self._is_of_run or outbox.by_delivery_id(db, self._delivery_id)):
            return None  # a progress message's row is opened with its batch, which has ended since
        sent = outbox.texts_of_run(db, self._delivery_id.removeprefix(outbox.OF_RUN))
        if any(text.removesuffix(MORE_MARK) in row.text for row in sent):
            self._shown, self._shown_at = text, time.monotonic()
            return None
        row = outbox.open_draft(db, self._delivery_id, self._address)
        if row and not (row.preview_id or row.unsure_since):
            row.preview_kind, row.question = kind, self._question
        elif row and row.preview_kind != kind:  # the platform has changed its way, as after a restart
            outbox.discard(db, row)
            return None
        return row

    async def _send_frame(self, channel: Channel, row: OutboxRow, style: PreviewStyle, part: Part) -> None:
        sender = self._sender
        message = replace(next_message(row), part=part, preview=True, preview_kind=style.kind)
        if row.preview_id:
            async with sender.turn(channel, style.update, preview=True), sender.as_leader():
                return await channel.edit(row.preview_id, message)
        if self._is_of_run:
            self._room_to_end.close()
            self._room_to_end.enter_context(sender.rate_limiter.reserved(channel.name, style.end))
        # A draft that is lost does no harm, so nothing is stored between the check for an answer and its send.
        mark = nullcontext() if style.kind == "draft" else sender.marked(row)
        async with sender.turn(channel, style.start, preview=True), mark:
            preview_id = await channel.send(message)
        await sender.record(row, preview_id=preview_id, unsure_since=None)
