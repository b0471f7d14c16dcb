"""The `Channel` for one mailbox."""

import asyncio
import logging
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NoReturn

from channels.download import file_id_of
from channels.email import ADDRESS, EmailSettings, mime, outbound, senders, smtp, threads
from channels.email.imap import Inbox, Listing
from channels.email.inbound import WHOLE, Reader
from channels.errors import ChannelDown, NotServed, Refused, TooLarge, TryAgain
from channels.protocol import Channel, Host
from channels.sizes import size_in_words
from channels.types import Address, Attachment, Health, Incoming, Outgoing, Part, Rate

log = logging.getLogger(__name__)

MAX_MAIL_BYTES = 50 * 2**20
_RATE = Rate("account", 5, 1)


class EmailChannel(Channel):
    platform = "email"
    largest_file = 18_000_000  # 25 MB in Base64, which is what most providers take

    def __init__(self, name: str, settings: EmailSettings) -> None:
        self.name, self._settings = name, settings
        self._health = Health(False, "not connected yet")
        self._threads: threads.Threads | None = None

    async def run(self, host: Host) -> None:
        try:
            state = await host.load_state()
            self._threads = threads.Threads(state)
            async with Inbox.opened(self._settings) as inbox:
                await self._watch(host, inbox, state)
        except ChannelDown as down:
            self._health = Health(False, str(down))
            raise
        except Exception as error:
            self._health = Health(False, f"A mail could not be stored ({error}). It stays in the inbox.")
            raise ChannelDown(self._health.detail) from None
        finally:
            self._health = Health(False, "not connected") if self._health.ok else self._health

    def health(self) -> Health:
        return self._health

    async def _watch(self, host: Host, inbox: Inbox, state: dict[str, str]) -> NoReturn:
        now = datetime.now(UTC).replace(microsecond=0)
        until = datetime.fromisoformat(state["read_until"]) if "read_until" in state else now
        if state.get("mailbox") == inbox.identity:
            last = int(state["uid"])
        else:
            address, last = self._settings.address.lower(), inbox.last_uid
            until = await self._catch_up_by_date(host, inbox, until) if state.get("address") == address else now
            position = {"mailbox": inbox.identity, "uid": str(last), "read_until": until.isoformat()}
            await host.save_state({"address": address, **position})
        self._health = Health(True, "watching the inbox")
        while True:
            for uid in await inbox.uids_after(last):
                if listing := await inbox.listing(uid):
                    await self._take(host, inbox, listing)
                    until = max(until, min(listing.arrived_at, datetime.now(UTC)))
                await host.save_state({"uid": str(last := uid), "read_until": until.isoformat()})
            await inbox.wait_for_mail()

    async def _catch_up_by_date(self, host: Host, inbox: Inbox, since: datetime) -> datetime:
        """Take what arrived since then, for when the server has numbered its mail anew. Returns the latest time."""
        until = since
        for uid in await inbox.uids_around(since):
            if (listing := await inbox.listing(uid)) and listing.arrived_at >= since.replace(microsecond=0):
                await self._take(host, inbox, listing)
                until = max(until, min(listing.arrived_at, datetime.now(UTC)))
        return until

    async def _take(self, host: Host, inbox: Inbox, listing: Listing) -> None:
        assert self._threads
        bot, headers = self._settings.address.lower(), await asyncio.to_thread(mime.parse, listing.header)
        try:
            author = await asyncio.to_thread(senders.sender_of, listing.header, bot, self._settings.authserv_id)
        except senders.Ignored as reason:
            level = logging.WARNING if isinstance(reason, senders.NotProven) else logging.INFO
            log.log(level, "%s: ignored a mail from %r: %s", self.name, mime.words(headers["From"])[:100], reason)
            return
        ids = [*threads.ancestors(headers), *threads.ids_in(headers["Message-ID"])[:1]]
        thread = self._threads.find(author.id, ids or [f"{listing.arrived_at} {headers['Subject']}"])
        known = self._threads.get(author.id, thread)
        # Also true when the mail is offered again, after its thread was saved and it was not.
        is_first = known is None or known.references == ids
        address, commands = Address(self.name, author.id, thread), {item.name for item in host.menu}
        reader = Reader(address, author, listing, headers, inbox.identity, bot, commands, is_first)
        if not await host.welcomes(address, "direct", author):
            await host.receive(reader.unread())  # only so that the refusal is on record
        elif message := await self._read(inbox, reader):
            await host.save_state(self._threads.add(author.id, thread, mime.words(headers["Subject"])[:300], ids))
            await host.receive(message)

    async def _read(self, inbox: Inbox, reader: Reader) -> Incoming | None:
        if reader.listing.size > MAX_MAIL_BYTES:
            return reader.unread()
        if (raw := await inbox.content(reader.listing.uid)) is None:
            return None
        try:
            return await asyncio.to_thread(reader.read, raw)
        except Exception as error:  # it would fail each time, and hold up all later mail
            log.warning("%s: a mail from %s is passed on as a file: %r", self.name, reader.author.id, error)
            return reader.unread()

    def split(self, markdown: str) -> list[Part]:
        return outbound.split(markdown)

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        return [_RATE]

    async def send(self, message: Outgoing) -> str:
        address, bot = message.address, self._settings.address
        if message.file and len(message.file.content) > self.largest_file:
            raise Refused(f"{message.file.name} is over the {size_in_words(self.largest_file)} that a mail can carry")
        if not re.fullmatch(ADDRESS, address.chat, re.ASCII):
            raise Refused(f"{address.chat!r} is not a mail address")
        if self._threads is None:
            raise TryAgain("not connected yet")
        message_id, thread = (
            threads.own_message_id(message.key, address, bot),
            self._threads.get(address.chat, address.thread),
        )
        mail = await asyncio.to_thread(outbound.compose, message, bot, message_id, thread)
        await smtp.send(self._settings, address.chat, mail)
        return message_id

    async def edit(self, message_id: str, message: Outgoing) -> None:
        raise Refused("a mail can't be changed")

    async def delete(self, address: Address, message_id: str) -> None:
        raise Refused("a mail can't be taken back")

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        mailbox, uid, part = file_id_of(attachment, limit).rsplit("/", 2)
        try:
            async with Inbox.opened(self._settings) as inbox:
                raw = await inbox.content(int(uid)) if inbox.identity == mailbox else None
        except ChannelDown as down:
            raise TryAgain(str(down)) from None
        if raw is None:
            raise NotServed("its mail is no longer in the inbox")
        content = raw if part == WHOLE else await asyncio.to_thread(mime.file_at, raw, part)
        if len(content) > limit:
            raise TooLarge(limit)
        return content

    async def direct_address(self, user_id: str) -> Address:
        return Address(self.name, user_id.lower())
