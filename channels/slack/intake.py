"""Hands one connection's messages to the host in order: first those that were missed, then the live ones.

A chat's gap is the part of its history that has not been read since the socket opened.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain

from channels.protocol import Host
from channels.slack.api import Identity, Json
from channels.slack.cursors import Cursors, is_channel
from channels.slack.directory import Directory
from channels.slack.history import History
from channels.slack.inbound import Translator, edit_event, is_written, thread_of
from channels.tasks import TaskSet
from channels.types import Incoming

log = logging.getLogger(__name__)

# How long a chat's or thread's live messages wait for its missed ones. After that, those follow when they can.
LIVE_WAIT_SECONDS = 3.0
COMMAND_WAIT_SECONDS = 1.0
# How long one slow chat or thread may keep the others waiting.
READ_WAIT_SECONDS = 2.0


@dataclass
class _Chat:
    id: str
    floor: Decimal
    unread: set[str | None] = field(default_factory=lambda: {None})
    """The gap: threads still to read, and None for the top level."""
    readings: dict[str | None, asyncio.Task[None]] = field(default_factory=dict)
    missed: set[str] = field(default_factory=set)
    """Found in history and not offered yet."""
    done: set[str] = field(default_factory=set)
    """Offered, and not yet part of the cursor."""
    live: int = 0
    held_until: dict[str | None, float] = field(default_factory=dict)
    """When the live messages of each part of the gap stop waiting for it."""
    arrivals: asyncio.Lock = field(default_factory=asyncio.Lock)
    offering: asyncio.Lock = field(default_factory=asyncio.Lock)


class Intake:
    def __init__(
        self,
        host: Host,
        me: Identity,
        cursors: Cursors,
        history: History,
        directory: Directory,
        translator: Translator,
        tasks: TaskSet,
    ) -> None:
        self._host = host
        self._me = me
        self._cursors = cursors
        self._history = history
        self._directory = directory
        self._translator = translator
        self._tasks = tasks
        self._chats: dict[str, _Chat] = {}
        self._listed: set[str] | None = None

    def catch_up(self) -> None:
        """Start over with every chat unread, because events may have been missed."""
        self._tasks.stop()
        self._chats, self._listed = {}, None
        self._tasks.start(self._read_all())

    async def _read_all(self) -> None:
        def urgency(chat: str) -> tuple[Decimal, bool]:
            return self._cursors.last_active(chat), not is_channel(chat)

        asked_at = time.time()
        self._listed = set(chats := await self._history.chats())
        self._cursors.note_listed([*chats, *self._chats], asked_at)
        await self._cursors.save()
        for id in sorted(chats, key=urgency, reverse=True):
            if None not in self._chat(id).readings:
                await self._history.wait_for_background_slot("conversations_history")
                await asyncio.wait([self._reading(self._chat(id), None)], timeout=READ_WAIT_SECONDS)

    async def live_message(self, id: str, message: Json) -> None:
        """Store a live message or an edit, after the chat's older ones. Returns once the host has committed it."""
        chat, ts = self._chat(id), Decimal(message["ts"])
        self._enter(chat, ts)
        thread = thread_of(message.get("message", message))
        deadline = time.monotonic() + LIVE_WAIT_SECONDS
        if chat.unread:
            deadline = chat.held_until.setdefault(thread, deadline)
        chat.live += 1
        async with chat.arrivals:
            await self._wait_for_gap(chat, thread, deadline)
            while time.monotonic() < deadline and any(Decimal(missed) < ts for missed in chat.missed):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await self._offer(chat, message)
        chat.live -= 1
        await self._save(chat)

    def _enter(self, chat: _Chat, first: Decimal) -> None:
        """If the bot got into the chat while connected, start at its first event: nothing there was missed."""
        if chat.readings or self._listed is None or chat.id in self._listed:
            return
        if is_channel(chat.id):
            chat.floor = max(chat.floor, first - Decimal("0.000001"))
            self._cursors.skip_to(chat.id, chat.floor)
        else:
            chat.readings[None] = self._tasks.start(self._read_later(chat))
            chat.held_until[None] = 0

    async def _read_later(self, chat: _Chat) -> None:
        await self._history.wait_for_background_slot("conversations_history")
        await self._read_chat(chat)

    async def joined(self, id: str, ts: str) -> None:
        """Leave alone what was written in a channel before the bot joined it."""
        chat = self._chat(id)
        chat.floor = max(chat.floor, Decimal(ts))
        self._cursors.skip_to(id, chat.floor)
        await self._cursors.save()

    async def moved(self, old: str, new: str) -> None:
        """Follow a channel to its new id, and read what came in between from there."""
        is_news = self._cursors.first_id(new) != old
        await self._move(old, new)
        if is_news:
            self.catch_up()

    async def _move(self, old: str, new: str) -> None:
        await self._until_stored(f"the new id of {old}", lambda: self._host.chat_moved(old, new))
        self._cursors.move(old, new)
        await self._cursors.save()

    async def live_command(self, command: Incoming) -> None:
        """Store a slash command or a press. Slack never redelivers these, so they don't wait for a backlog."""
        chat = self._chat(command.address.chat)
        self._enter(chat, Decimal(f"{command.sent_at.timestamp():.6f}"))
        await self._wait_for_gap(chat, command.address.thread, time.monotonic() + COMMAND_WAIT_SECONDS)
        async with chat.offering:
            await self._commit(command)

    def _chat(self, id: str) -> _Chat:
        if id not in self._chats:
            self._chats[id] = _Chat(id, self._cursors.floor(id))
        return self._chats[id]

    async def _wait_for_gap(self, chat: _Chat, thread: str | None, deadline: float) -> None:
        for place in (None, thread):
            if place in chat.unread:
                await asyncio.wait([self._reading(chat, place)], timeout=max(deadline - time.monotonic(), 0))

    def _reading(self, chat: _Chat, thread: str | None) -> asyncio.Task[None]:
        if thread not in chat.readings:
            reading = self._read_thread(chat, thread) if thread else self._read_chat(chat)
            chat.readings[thread] = self._tasks.start(reading)
        return chat.readings[thread]

    async def _read_chat(self, chat: _Chat) -> None:
        messages, joined = await self._history.top_level(chat.id, chat.floor, self._me.user)
        # Slack tells of a new id only once, and only an app that is connected and subscribes to it.
        old = self._cursors.earlier_reader(chat.id, [message["ts"] for message in messages])
        if old and not await self._history.exists(old):
            await self._move(old, chat.id)
            chat.floor = self._cursors.floor(chat.id)
            messages, joined = await self._history.top_level(chat.id, chat.floor, self._me.user)
        chat.floor = max(chat.floor, joined)
        active = self._stalest_first(chat, self._threads_with_news(chat, messages))
        listed = {message["ts"] for message in messages}
        threads = active + self._stalest_first(
            chat, (each for each in self._cursors.threads(chat.id) if each not in listed)
        )
        read: dict[str | None, list[Json]] = {None: self._note_missed(chat, messages)}
        with suppress(TimeoutError):
            async with asyncio.timeout(READ_WAIT_SECONDS):
                for thread in active:
                    read[thread] = await self._missed_replies(chat, thread)
        chat.unread.update(threads)
        await self._close_gap(chat, read)
        self._tasks.start(self._read_other_threads(chat, threads))

    def _thread_floor(self, chat: _Chat, thread: str) -> Decimal:
        return max(chat.floor, self._cursors.read_up_to(chat.id, thread))

    def _threads_with_news(self, chat: _Chat, roots: list[Json]) -> Iterator[str]:
        """The threads with unread replies. One where only the bot replied is just tracked, to save a request."""
        for root in roots:
            if Decimal(root.get("latest_reply", 0)) <= self._thread_floor(chat, root["ts"]):
                continue
            if root.get("reply_users") in ([self._me.user], [self._me.bot]):
                self._cursors.track(chat.id, root["ts"], root["latest_reply"], ours=True)
            else:
                yield root["ts"]

    def _stalest_first(self, chat: _Chat, threads: Iterable[str]) -> list[str]:
        """Sort threads by when they were last read, so that all are reached even if restarts are frequent."""
        return sorted(threads, key=lambda thread: self._cursors.read_at(chat.id, thread))

    async def _read_other_threads(self, chat: _Chat, threads: list[str]) -> None:
        for thread in threads:
            if thread in chat.unread:
                await self._history.wait_for_background_slot("conversations_replies")
                await asyncio.wait([self._reading(chat, thread)], timeout=READ_WAIT_SECONDS)

    async def _read_thread(self, chat: _Chat, thread: str) -> None:
        await self._close_gap(chat, {thread: await self._missed_replies(chat, thread)})

    async def _missed_replies(self, chat: _Chat, thread: str) -> list[Json]:
        return self._note_missed(chat, await self._history.replies(chat.id, thread, self._thread_floor(chat, thread)))

    def _note_missed(self, chat: _Chat, messages: list[Json]) -> list[Json]:
        """The messages above the floor, and the edits made since to those that were read before."""

        def is_new(message: Json) -> bool:
            return Decimal(message["ts"]) > chat.floor and not self._is_done(chat, message["ts"])

        edits = [edit_event(message) for message in messages if "edited" in message and not is_new(message)]
        above = [*(message for message in messages if Decimal(message["ts"]) > chat.floor), *filter(is_new, edits)]
        chat.missed.update(message["ts"] for message in filter(is_new, above))
        return above

    async def _close_gap(self, chat: _Chat, read: dict[str | None, list[Json]]) -> None:
        for message in sorted(chain(*read.values()), key=lambda message: Decimal(message["ts"])):
            await self._offer(chat, message)
            chat.missed.discard(message["ts"])
        for thread in filter(None, read):
            reached = max([self._thread_floor(chat, thread), *(Decimal(reply["ts"]) for reply in read[thread])])
            self._cursors.note_read(chat.id, thread, reached)
        chat.unread -= read.keys()
        await self._save(chat)

    def _is_done(self, chat: _Chat, ts: str) -> bool:
        return ts in chat.done or self._cursors.is_done(chat.id, ts)

    async def _offer(self, chat: _Chat, message: Json) -> None:
        ts = message["ts"]
        async with chat.offering:
            if self._is_done(chat, ts) and "message" not in message:  # two edits can have the same time
                return
            try:
                incoming = await self._translator.message(chat.id, message)
            except (AttributeError, LookupError, TypeError, ValueError):
                # Reading it again would fail again, and hold up the chat for good.
                log.exception("Skipped the Slack message %s in %s, which has an unknown form", ts, chat.id)
                incoming = None
            if incoming:
                await self._commit(incoming)
            chat.done.add(ts)
            ours = self._me.wrote(message) or bool(incoming and (incoming.mentions_bot or incoming.kind == "direct"))
            thread = thread_of(message) or (incoming.new_thread if incoming and ours else None)
            if thread and (incoming or is_written(message)):
                self._cursors.track(chat.id, thread, ts, ours=ours)

    async def _commit(self, incoming: Incoming) -> None:
        async def store() -> None:
            if await self._directory.is_ignored(incoming.address.chat):
                log.info("Ignored the Slack message %s, as groupDms is false", incoming.id)
            else:
                await self._host.receive(incoming)

        await self._until_stored(f"the Slack message {incoming.id}", store)

    async def _until_stored(self, what: str, store: Callable[[], Awaitable[None]]) -> None:
        """Retry until it works, so that the chat's later messages stay behind."""
        pause = 0.25
        while True:
            try:
                return await store()
            except Exception as error:
                log.warning("Could not store %s (%s); next try in %g s", what, error, pause)
            await asyncio.sleep(pause)
            pause = min(pause * 2, 30)

    async def _save(self, chat: _Chat) -> None:
        if chat.done and not chat.unread and not chat.live and chat is self._chats.get(chat.id):
            self._cursors.advance(chat.id, chat.done)
            chat.done.clear()
        await self._cursors.save()
