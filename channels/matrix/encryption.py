"""End-to-end encryption, on nio's Olm machine. A changed key is stored before anything that relies on it is sent."""

import asyncio
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote
from uuid import uuid4

from nio import Api, KeysClaimResponse, KeysQueryResponse, KeysUploadResponse, MegolmEvent, OlmEvent
from nio.crypto import Olm, OlmDevice
from nio.event_builders import DummyMessage

from channels.errors import ChannelDown, SendFailed, TryAgain
from channels.matrix.api import Homeserver, Json
from channels.matrix.key_store import KeyStore
from channels.matrix.state import State

T = TypeVar("T")

ENCRYPTED = "m.room.encrypted"
OTHER_KEYS = (
    "This token's device already has encryption keys, which Baton does not hold. Log in again, as docs/matrix.md "
    "shows, and use the new token only here."
)
_ONE_TIME_KEY = "signed_curve25519"
_ASK_AGAIN_SECONDS = 60
_MEND_EVERY_SECONDS = 3600
_THREAD = ThreadPoolExecutor(1, "matrix-keys")  # one, because the machine is not thread-safe


async def published_key(server: Homeserver, user: str, device: str) -> str | None:
    """The signing key that the homeserver has for a device."""
    devices = (await server.ask(Api.keys_query, [user])).get("device_keys", {}).get(user, {})
    key: str | None = devices.get(device, {}).get("keys", {}).get(f"ed25519:{device}")
    return key


def mark_path(user: str, device: str) -> str:
    """The account data which notes that a device's keys are Baton's, for a check that has no store at hand."""
    return f"/_matrix/client/v3/user/{quote(user, safe='')}/account_data/baton.device.{quote(device, safe='')}"


class Encryption:
    def __init__(self, server: Homeserver, state: State, user: str, device: str) -> None:
        """Blocks while it loads the keys."""
        self._server, self._state, self._store = server, state, KeyStore(state, device)
        self._olm = Olm(user, device, self._store)
        self._turn = asyncio.Lock()
        self._room_turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._known_until: dict[str, float] = {}  # by user, for the list of their devices
        self._readers: dict[str, set[str]] = {}  # by room, the devices that its present key was made for
        self._broken: set[tuple[str, str]] = set()  # the user and key of each device that we could not understand
        self._mended_at: dict[str, float] = {}
        self._keys_left = math.inf

    async def _use(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run a step of the machine off the event loop, and store what it changed."""
        async with self._turn:
            result = await asyncio.get_running_loop().run_in_executor(_THREAD, work, *arguments)
            await self._state.save(self._store.changes)
            self._store.changes = {}
            return result

    # Our own device

    async def start(self) -> None:
        """Publish the device's keys. Raises `ChannelDown` if it has others, since nothing could be decrypted."""
        olm = self._olm
        ours, published = olm.account.identity_keys["ed25519"], await published_key(self._server, *self._names)
        if published not in (None, ours):
            raise ChannelDown(OTHER_KEYS, needs_owner=True)
        if published is None or not olm.account.shared:
            olm.account.shared = False
            await self._server.request("PUT", mark_path(*self._names), json.dumps({"ed25519": ours}))
            await self._upload(0)
        if (restored := self._state.get("restored")) != self._state.get("renewed"):
            await self._withdraw_one_time_keys()
            await self._state.save({"renewed": restored})

    @property
    def _names(self) -> tuple[str, str]:
        return self._olm.user_id, self._olm.device_id

    async def _upload(self, left: int) -> None:
        def make_keys() -> Json:
            self._olm.uploaded_key_count = left
            keys: Json = self._olm.share_keys()
            self._olm.save_account()
            return keys

        counts = (await self._server.ask(Api.keys_upload, await self._use(make_keys)))["one_time_key_counts"]
        self._keys_left = counts.get(_ONE_TIME_KEY, 0)
        await self._use(self._olm.handle_response, KeysUploadResponse(0, self._keys_left))

    async def _withdraw_one_time_keys(self) -> None:
        """Use up the published ones, because a backup lacks the private halves of those made after it."""
        user, device = self._names
        while (await self._server.ask(Api.keys_claim, {user: [device]}))["one_time_keys"].get(user, {}).get(device):
            pass
        await self._upload(0)

    async def keep_up(self) -> None:
        """Top up the one-time keys, and start a new session with each device that we could not understand."""
        with suppress(SendFailed):  # It is called again after the next sync.
            await self._keep_up()

    async def _keep_up(self) -> None:
        if self._keys_left < self._olm.account.max_one_time_keys / 2:
            await self._upload(int(self._keys_left))
        for user, key in list(self._broken):
            if time.monotonic() - self._mended_at.get(key, -math.inf) > _MEND_EVERY_SECONDS:
                devices = [each for each in await self.devices_of([user]) if each.curve25519 == key]
                await self._use(self._olm.wedged_devices.extend, devices)
                await self._claim(devices)
                self._mended_at[key] = time.monotonic()
            self._broken.discard((user, key))
        while self._olm.outgoing_to_device_messages:
            if isinstance(message := self._olm.outgoing_to_device_messages.pop(0), DummyMessage):
                await self._server.ask(Api.to_device, message.type, message.as_dict(), uuid4())

    # Receiving

    async def take_in(self, sync: Json) -> None:
        """Store the keys that a sync brings. The homeserver deletes them at the next one."""
        lists = sync.get("device_lists", {})
        for user in (*lists.get("changed", ()), *lists.get("left", ())):
            self._known_until.pop(user, None)
        self._keys_left = sync.get("device_one_time_keys_count", {}).get(_ONE_TIME_KEY, 0)
        if events := [each for each in sync.get("to_device", {}).get("events", ()) if each.get("type") == ENCRYPTED]:
            self._broken |= await self._use(self._open_all, events)

    def _open_all(self, events: list[Json]) -> set[tuple[str, str]]:
        broken = set()
        for source in events:
            if isinstance(event := OlmEvent.from_dict(source), OlmEvent):
                opened = None
                with suppress(Exception):  # Anybody can send one, and nio lets the errors of bad ones through.
                    opened = self._olm.decrypt_event(event)
                if opened is None:
                    broken.add((event.sender, event.sender_key))
        return broken

    async def decrypt(self, room: str, event: Json) -> Json:
        """The event in the clear, or as it was if there is no key for it."""
        return await self._use(self._decrypt, room, event) if event.get("type") == ENCRYPTED else event

    def _decrypt(self, room: str, event: Json) -> Json:
        with suppress(Exception):  # as above
            clear = self._olm.decrypt_megolm_event(MegolmEvent.from_dict(event), room).source
            # The relation that the homeserver sees is the one that counts.
            relation = {"m.relates_to": event["content"].get("m.relates_to")}
            return {**event, "type": clear["type"], "content": clear["content"] | relation}
        return event

    # Sending

    async def devices_of(self, users: Collection[str]) -> list[OlmDevice]:
        if stale := [user for user in users if self._known_until.get(user, 0) < time.monotonic()]:
            self._known_until |= dict.fromkeys(stale, 0)  # A change that is announced meanwhile takes this out.
            answer = await self._server.ask(Api.keys_query, stale)
            found, failures = answer.get("device_keys", {}), answer.get("failures", {})
            await self._use(self._hand_over, [KeysQueryResponse({user: found[user]}, {}) for user in found])
            for user in self._known_until.keys() & stale:
                is_missing = user.partition(":")[2] in failures
                self._known_until[user] = time.monotonic() + _ASK_AGAIN_SECONDS if is_missing else math.inf
        devices = self._olm.device_store.active_user_devices
        return await self._use(lambda: [device for user in users for device in devices(user)])

    async def encrypt(self, room: str, members: Collection[str], kind: str, content: Json) -> Json:
        """Encrypt an event for the members' devices. Any change to those makes a new key."""
        async with self._room_turns[room]:
            devices = await self.devices_of(members)
            others = [user for user in members if user != self._olm.user_id]
            if others and not devices and all(self._known_until.get(user) != math.inf for user in others):
                raise TryAgain("The members' homeserver did not give out their keys.")
            readers = {device.curve25519 for device in devices}
            if readers != self._readers.get(room) or self._olm.should_share_group_session(room):
                self._readers.pop(room, None)
                if await self._share(room, members, devices):
                    self._readers[room] = readers
            sealed: Json = await self._use(self._olm.group_encrypt, room, {"type": kind, "content": content})
        return sealed | {key: content[key] for key in ("m.relates_to",) if key in content}

    async def _share(self, room: str, members: Collection[str], devices: list[OlmDevice]) -> bool:
        """Send a new room key to the devices. False if a homeserver was away, so that it is tried again."""
        olm, restored = self._olm, float(self._state.get("restored") or 0)

        def lack_sessions() -> list[OlmDevice]:
            sessions = ((device, olm.session_store.get(device.curve25519)) for device in devices)
            return [device for device, each in sessions if not each or each.creation_time.timestamp() < restored]

        def seal() -> list[Json]:
            olm.create_outbound_group_session(room)
            return [batch for _, batch in olm.share_group_session_parallel(room, list(members))]

        away = await self._claim(await self._use(lack_sessions))
        if away and len(await self._use(lack_sessions)) == len(devices):
            raise TryAgain("The members' homeserver did not give out their keys.")
        for batch in await self._use(seal):
            await self._server.ask(Api.to_device, ENCRYPTED, batch, uuid4())
        olm.outbound_group_sessions[room].mark_as_shared()
        return not away

    async def _claim(self, devices: Iterable[OlmDevice]) -> Collection[str]:
        """Start a session with each device. Returns the homeservers that did not answer."""
        wanted = defaultdict(list)
        for device in devices:
            wanted[device.user_id].append(device.id)
        answer = await self._server.ask(Api.keys_claim, wanted) if wanted else {}
        claimed = ({user: {id: keys[id]}} for user, keys in answer.get("one_time_keys", {}).items() for id in keys)
        await self._use(self._hand_over, [KeysClaimResponse(each, {}) for each in claimed])
        return list(answer.get("failures", ()))

    def _hand_over(self, responses: Iterable[object]) -> None:
        for response in responses:
            with suppress(Exception):  # One member's malformed key must not silence the room.
                self._olm.handle_response(response)
