"""The `Channel` for one Matrix account."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import NoReturn

from nio import Api

from channels.errors import ChannelDown, Refused, SendFailed, TooLarge, TryAgain
from channels.matrix import DIRECT, MatrixSettings, files
from channels.matrix.api import BadToken, Homeserver, Json, Rejected
from channels.matrix.checks import device_of
from channels.matrix.encryption import Encryption
from channels.matrix.inbound import Reader
from channels.matrix.invitations import Invitations
from channels.matrix.outbound import Outbound
from channels.matrix.rooms import Rooms, room_of
from channels.matrix.state import State
from channels.matrix.timeline import Timeline
from channels.protocol import Host
from channels.tasks import TaskSet, in_background
from channels.types import Address, Attachment, Health, Incoming, Outgoing, Part, Quote, Rate

log = logging.getLogger(__name__)

_POLL_SECONDS, _OVERDUE_SECONDS, _FIRST_SYNC_SECONDS = 25, 15, 300
_INVITED_BEFORE_SECONDS = 3600
"""A room that it was invited to before its very first start is read this far back."""
_NOTHING = {"not_types": ["*"]}
_FILTER = {
    "presence": _NOTHING,
    "account_data": _NOTHING,
    "room": {"ephemeral": _NOTHING, "account_data": _NOTHING, "timeline": {"limit": 50}},
}
_FIRST_FILTER = {**_FILTER, "room": {"timeline": {"limit": 1}, "state": _NOTHING}}


@dataclass(frozen=True)
class _Connection:
    rooms: Rooms
    reader: Reader
    outbound: Outbound


class MatrixChannel:
    platform = "matrix"
    largest_file = 50 * 2**20
    """Synapse's default, until the homeserver has named its own."""

    def __init__(self, name: str, settings: MatrixSettings) -> None:
        self.name, self._settings = name, settings
        self._connection: _Connection | None = None
        self._synced_at: float | None = None
        self._down_because = "not connected yet"

    async def run(self, host: Host) -> None:
        settings, state = self._settings, State(host, await host.load_state())
        tasks = TaskSet(lambda error: log.error("%s: a background task failed", self.name, exc_info=error))
        try:
            async with Homeserver(settings.url, settings.token, settings.proxy) as server:
                await self._serve(host, server, state, tasks)
        except (SendFailed, ChannelDown) as error:
            self._down_because = str(error)
            if isinstance(error, ChannelDown):
                raise
            after = error.after if isinstance(error, TryAgain) else None
            raise ChannelDown(str(error), needs_owner=isinstance(error, BadToken | Refused), after=after) from None
        finally:
            self._connection, self._synced_at, state.is_open = None, None, False
            await tasks.cancel()

    async def _serve(self, host: Host, server: Homeserver, state: State, tasks: TaskSet) -> NoReturn:
        me, device = self._settings.user_id, await device_of(server, self._settings)
        if state.get("user") != me:
            floor = str(int((time.time() - _INVITED_BEFORE_SECONDS) * 1000))
            await state.save({**dict.fromkeys(state.under("")), "user": me, "floor": floor})
        encryption = await asyncio.to_thread(Encryption, server, state, me, device)
        await encryption.start()
        with suppress(Refused):
            limits = await server.ask(Api.content_repository_config)
            self.largest_file = limits.get("m.upload.size") or self.largest_file
        rooms = Rooms(server, state, encryption, me)
        reader, invitations = (
            Reader(self.name, server, encryption, rooms),
            Invitations(self.name, host, server, state, rooms),
        )
        timeline = Timeline(host, server, state, encryption, rooms, reader, invitations)
        self._connection = _Connection(rooms, reader, Outbound(server, encryption, rooms, reader))
        wait, upkeep = 0, None  # The first sync returns at once, to prove that it works.
        while True:
            await timeline.take_in(await self._sync(server, state, wait))
            self._synced_at, wait = time.monotonic(), 1 if timeline.awaits_keys else _POLL_SECONDS
            invitations.answer_all(tasks)
            if upkeep is None or upkeep.done():
                upkeep = tasks.start(encryption.keep_up())

    async def _sync(self, server: Homeserver, state: State, wait: int) -> Json:
        since = state.get("since")
        method, path = Api.sync("", since, wait * 1000, _FILTER if since else _FIRST_FILTER)
        try:
            seconds = wait + _OVERDUE_SECONDS if wait else _FIRST_SYNC_SECONDS
            return dict(await server.request(method, path, seconds=seconds))
        except Rejected as error:
            if not (since and error.status == HTTPStatus.BAD_REQUEST):
                raise
            log.warning("%s: the sync position is not valid, so it goes on from now. %s", self.name, error)
            await state.save({"since": None})
            return await self._sync(server, state, 0)

    @property
    def _connected(self) -> _Connection:
        if self._connection is None:
            raise TryAgain(f"Matrix is not connected: {self._down_because}")
        return self._connection

    def health(self) -> Health:
        if self._synced_at is None:
            return Health(False, self._down_because)
        age = time.monotonic() - self._synced_at
        return Health(age < _POLL_SECONDS + _OVERDUE_SECONDS, f"last sync {age:.0f} s ago")

    def split(self, markdown: str) -> list[Part]:
        from channels.matrix.render import split  # Its Markdown libraries are slow to import.

        return split(markdown)

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        # Each homeserver has limits of its own, and names them only by a 429.
        return [Rate(f"room:{room_of(address.chat)}", 3, 1), Rate("account", 10, 1)]

    async def send(self, message: Outgoing) -> str:
        if message.file and len(message.file.content) > self.largest_file:
            raise TooLarge(self.largest_file)
        return await self._connected.outbound.send(message)

    async def edit(self, message_id: str, message: Outgoing) -> None:
        await self._connected.outbound.edit(message_id, message)

    async def delete(self, address: Address, message_id: str) -> None:
        await self._connected.outbound.delete(address, message_id)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await files.download(self._settings, attachment, limit)

    def working(self, address: Address, message_id: str | None) -> AbstractAsyncContextManager[None]:
        connection = self._connection
        return in_background(connection.outbound.show_work, address, message_id) if connection else nullcontext()

    async def thread_history(self, message: Incoming, limit: int) -> list[Quote] | None:
        if root := message.address.thread:
            with suppress(SendFailed):
                room = await self._connected.rooms.get(room_of(message.address.chat))
                return await self._connected.reader.thread_history(room, root, message.message_id, limit)
        return None

    async def direct_address(self, user_id: str) -> Address:
        return Address(self.name, DIRECT + (await self._connected.rooms.direct_with(user_id)).id)
