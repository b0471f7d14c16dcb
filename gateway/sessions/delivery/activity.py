"""Shows a chat that a run is at work: typing or a reaction, and the preview of its reply."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple, Protocol

from sqlalchemy.exc import DBAPIError

from channels.protocol import Channel, LimitsWorking
from channels.types import Address
from gateway.agent.models.protocol import OnText
from gateway.sessions.delivery.preview import Preview
from gateway.sessions.delivery.sender import OutboxSender
from gateway.store.database import Store, notify

_HEARTBEAT_SECONDS = 0.5
_TIMEOUT_SECONDS = 3
_MAX_TEXT_BYTES = 5000


class ReplyTarget(NamedTuple):
    """Identifies the reply that a typing indicator or preview belongs to. Plain fields, to be sent as JSON."""

    delivery_id: str
    channel: str
    chat: str
    thread: str | None
    message_id: str | None
    streaming: bool


class Activity(Protocol):
    def showing(self, target: ReplyTarget) -> AbstractAsyncContextManager[OnText]: ...


class LocalActivity:
    """Shows activity through this process's channels, also that which other processes report."""

    def __init__(self, outbox_sender: OutboxSender) -> None:
        self._outbox_sender = outbox_sender
        self._relayed: dict[ReplyTarget, tuple[asyncio.Queue[str | None], asyncio.Task[None]]] = {}
        self._is_closed = False
        outbox_sender.store.subscribe("activity", self._on_heartbeat)

    @asynccontextmanager
    async def showing(self, target: ReplyTarget) -> AsyncIterator[OnText]:
        address = Address(target.channel, target.chat, target.thread)
        preview = Preview(self._outbox_sender, target.delivery_id, address)
        async with AsyncExitStack() as activity:
            if target.streaming:
                await activity.enter_async_context(preview)
            channel = self._outbox_sender.channels.get(target.channel)
            if channel and await self._takes_turn_to_work(channel, address):
                reacts = self._outbox_sender.platform(address).capabilities.reactions
                await activity.enter_async_context(channel.working(address, target.message_id if reacts else None))
            yield preview.update

    async def _takes_turn_to_work(self, channel: Channel, address: Address) -> bool:
        """Count a status or a reaction against its limits. Returns False, without waiting, if they have no room."""
        if not isinstance(channel, LimitsWorking):
            return True
        limiter, rates = self._outbox_sender.rate_limiter, channel.working_rates(address)
        if not limiter.is_free(channel.name, rates):
            return False
        async with limiter.turn(channel.name, rates, preview=True):
            return True

    def _on_heartbeat(self, beat: tuple[str | None, ...]) -> None:
        target, text = ReplyTarget._make(beat[:-1]), beat[-1]
        if target not in self._relayed and text is not None and not self._is_closed:
            texts: asyncio.Queue[str | None] = asyncio.Queue()
            self._relayed[target] = texts, asyncio.create_task(self._relay(target, texts))
        if target in self._relayed:
            self._relayed[target][0].put_nowait(text)

    async def _relay(self, target: ReplyTarget, texts: asyncio.Queue[str | None]) -> None:
        try:
            with suppress(TimeoutError):
                async with self.showing(target) as on_text:
                    while (text := await asyncio.wait_for(texts.get(), _TIMEOUT_SECONDS)) is not None:
                        on_text(text)
        finally:
            del self._relayed[target]

    def close(self) -> None:
        self._is_closed = True
        for _, task in self._relayed.values():
            task.cancel()


class RemoteActivity:
    """Reports activity to the leader in heartbeats, for a process that may not hold the channels."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @asynccontextmanager
    async def showing(self, target: ReplyTarget) -> AsyncIterator[OnText]:
        latest, has_reported = "", False

        def on_text(text: str) -> None:
            nonlocal latest
            latest = text

        async def beat() -> None:
            nonlocal has_reported
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                has_reported = True
                await self._report(target, latest[:_MAX_TEXT_BYTES].encode()[:_MAX_TEXT_BYTES].decode(errors="ignore"))

        beating = asyncio.create_task(beat())
        try:
            yield on_text
        finally:
            beating.cancel()
            if has_reported:
                await self._report(target, None)

    async def _report(self, target: ReplyTarget, text: str | None) -> None:
        with suppress(DBAPIError):
            await self._store.read(notify, "activity", (*target, text))
