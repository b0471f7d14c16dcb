"""The `Channel` for one WhatsApp agent."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from typing import NoReturn

from channels.download import file_id_of
from channels.errors import ChannelDown, Refused, SendFailed, TryAgain
from channels.protocol import Channel, Host
from channels.tasks import in_background
from channels.types import Address, Attachment, Health, Incoming, Outgoing, Part, Quote, Rate
from channels.whatsapp import WhatsAppSettings, inbound, outbound
from channels.whatsapp.pace import Pace
from channels.whatsapp.signs import Signs
from channels.whatsapp.wire import BadKey, Json, Replaced, Throttled, Wire

log = logging.getLogger(__name__)

_POLL_SECONDS = 25
_FIRST_START_SECONDS = 3600
_NOT_STORED = Quote("somebody", "[an earlier message, which is not stored]")


class WhatsAppChannel(Channel):
    platform = "whatsapp"
    largest_file = 16 * 2**20

    def __init__(self, name: str, settings: WhatsAppSettings, *, minute: float = 60) -> None:
        """`minute` is the seconds over which WhatsApp counts requests."""
        self.name = name
        self._minute = minute
        self._key = hashlib.sha256(settings.token.encode()).hexdigest()[:16]
        self._wire = Wire(settings, minute)
        self._signs = Signs(self._wire, minute)
        self._polls = Pace(15, minute, burst=5)
        self._names: dict[str, str] = {}
        self._health = Health(False, "not connected yet")

    async def run(self, host: Host) -> None:
        detail = "not connected"
        try:
            async with in_background(self._signs.run):
                await self._poll(host)
        except SendFailed as failure:
            if isinstance(failure, Replaced):
                await host.save_state({"rival_seen_at": str(time.time())})
            after = failure.after if isinstance(failure, TryAgain) else None
            raise ChannelDown(detail := str(failure), needs_owner=isinstance(failure, BadKey), after=after) from None
        finally:
            self._health = Health(False, detail)

    def health(self) -> Health:
        return self._health

    async def _poll(self, host: Host) -> NoReturn:
        state = await host.load_state()
        # An offset means nothing to another agent, and a key doesn't say whose it is.
        if state.get("key") != self._key:
            since = max(state.get("latest", "0"), state.get("since", "0"), key=float)
            since = since if float(since) else str(time.time() - _FIRST_START_SECONDS)
            state = {"key": self._key, "offset": "0", "since": since}
            await host.save_state(state)
        offset, wait = state["offset"], 0  # The first poll returns at once, to prove that polling works.
        while True:
            await self._polls.wait()
            page = await self._wire.updates(offset, wait)
            self._health, wait = Health(True, "polling"), _POLL_SECONDS
            if page:
                offset = str(page["next_offset"])
                try:
                    await self._store(host, page, float(state["since"]))
                except Exception as error:
                    reason = f"A message could not be stored ({type(error).__name__}). WhatsApp keeps it for 30 days."
                    raise ChannelDown(reason) from None

    async def _store(self, host: Host, page: Json, since: float) -> None:
        last = None
        for value in inbound.values_in(page):
            self._names |= inbound.names_in(value)
            for raw in inbound.objects_in(value, "messages"):
                if (message := self._read(raw)) is None or message.sent_at.timestamp() < since:
                    continue
                if replied_to := (raw.get("context") or {}).get("id"):
                    message = replace(message, quote=await host.quoted(message.address, replied_to) or _NOT_STORED)
                await host.receive(last := message)
        latest = {"latest": str(last.sent_at.timestamp())} if last else {}
        await host.save_state({"offset": str(page["next_offset"]), **latest})
        if last:
            self._signs.stored(last.id)

    def _read(self, raw: Json) -> Incoming | None:
        try:
            return inbound.read(self.name, raw, self._names)
        except (LookupError, AttributeError, TypeError, ValueError, OverflowError) as error:
            log.error("%s: skipped the unreadable message %s (%r)", self.name, raw.get("id"), error)
            return None

    def split(self, markdown: str) -> list[Part]:
        from channels.whatsapp.render import split  # Its Markdown libraries are slow to import.

        return split(markdown)

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        return [Rate("messages", 12, self._minute)]

    async def send(self, message: Outgoing) -> str:
        if message.file and len(message.file.content) > self.largest_file:
            raise Refused(f"{message.file.name} is over the 16 MiB that WhatsApp takes from an agent")
        return await outbound.send(self._wire, message)

    async def edit(self, message_id: str, message: Outgoing) -> None:
        raise Refused("WhatsApp lets an agent edit no message")

    async def delete(self, address: Address, message_id: str) -> None:
        raise Refused("WhatsApp lets an agent delete no message")

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        media_id = file_id_of(attachment, limit)
        for _ in range(6):  # A dozen photos use up the limit, and the next must wait out the minute.
            with suppress(Throttled):
                return await self._wire.download(media_id, limit)
            await asyncio.sleep(self._minute / 6)
        return await self._wire.download(media_id, limit)

    def working(self, address: Address, message_id: str | None) -> AbstractAsyncContextManager[None]:
        return in_background(self._signs.keep_typing)
