"""A person's own Matrix client: matrix-nio as it comes, with its own key store, talking straight to Synapse."""

import asyncio
import io
from contextlib import suppress

import nio
from nio.crypto.attachments import decrypt_attachment

from tests.loopback.matrix import room_of
from tests.loopback.platform import eventually


class Client:
    def __init__(self, matrix, person, folder):
        """Each one is a new device."""
        self.seen = []  # (room, event) of each of the bot's messages, decrypted if that worked
        self._bot, account = matrix.bot.id, matrix.synapse.log_in(person.id)
        self._turn = asyncio.Lock()
        self.nio = nio.AsyncClient(matrix.synapse.url, store_path=str(folder))
        self.nio.restore_login(person.id, account["device_id"], account["access_token"])
        self.nio.add_event_callback(self._note, (nio.RoomMessage, nio.RoomEncryptedMedia, nio.MegolmEvent))

    async def __aenter__(self):
        await self.nio.keys_upload()
        await self.nio.sync()
        self._syncing = asyncio.create_task(self._keep_syncing())
        return self

    async def __aexit__(self, *exc):
        self._syncing.cancel()
        with suppress(asyncio.CancelledError):
            await self._syncing
        await self.nio.close()

    async def _keep_syncing(self):
        while True:
            await self.nio.sync(10_000)
            async with self._turn:
                if self.nio.should_query_keys:
                    await self.nio.keys_query()

    async def _note(self, room, event):
        if event.sender == self._bot:
            self.seen.append((room.room_id, event))

    async def say(self, place, text="", **content):
        room = room_of(place)
        await eventually(lambda: room in self.nio.rooms)
        content = {"msgtype": "m.text", "body": text, **content}
        async with self._turn:
            self.nio.olm.users_for_key_query.add(self._bot)  # as Element does for one who is only invited
            await self.nio.keys_query()
            return (await self.nio.room_send(room, "m.room.message", content, ignore_unverified_devices=True)).event_id

    async def attach(self, place, name, data):
        uploaded, keys = await self.nio.upload(io.BytesIO(data), encrypt=True, filesize=len(data))
        return await self.say(place, name, msgtype="m.file", file={**keys, "url": uploaded.content_uri})

    async def download(self, event):
        sealed = (await self.nio.download(event.url)).body
        return decrypt_attachment(sealed, event.key["k"], event.hashes["sha256"], event.iv)

    def texts(self, place):
        return [getattr(event, "body", "(unreadable)") for room, event in self.seen if room == room_of(place)]

    async def wait_for(self, place, words, timeout=40):
        """The first of the bot's messages there that holds these words. It must have come encrypted."""

        def find():
            here = (event for room, event in self.seen if room == room_of(place))
            return next((event for event in here if words in getattr(event, "body", "")), None)

        event = await eventually(find, timeout, lambda: f"{words!r}; seen: {self.texts(place)}")
        assert event.decrypted
        return event
