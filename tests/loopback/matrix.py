"""Matrix on a real Synapse. The bot reaches it through a relay, which notes what it sends and can break things."""

import asyncio
import html
import json
import re
import secrets
from urllib.parse import quote

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from yarl import URL

import channels.matrix
from tests.loopback.platform import VOICE_SECONDS, Person, Place, Platform, Shown, files_of
from tests.loopback.synapse import synapse

_SEND = re.compile(r"/_matrix/client/v3/rooms/([^/]+)/(send|redact|receipt)/([^/]+)/([^/]+)")


def room_of(place):
    return place.chat.removeprefix(channels.matrix.DIRECT)


def _error(status, code, **more):
    return web.json_response({"errcode": code, "error": "Refused by the relay", **more}, status=status)


class Matrix(Platform):
    name = "matrix"
    capabilities = channels.matrix.Matrix.capabilities
    lacks = frozenset({"menu"})
    marks = pytest.mark.long

    def __init__(self):
        super().__init__()
        self.contents = {}  # event id -> what the bot sent, as the homeserver saw it
        self.hold_keys = False  # to-device messages are kept from the bot, and handed over once this is off
        self.backdated = set()  # the ids of events that a sync dates in 1970, as a bridge can
        self._accounts, self._dms, self._joined, self._uploads = {}, {}, set(), {}
        self._polls, self._held, self._attached = set(), [], set()

    async def __aenter__(self):
        self.synapse = await asyncio.to_thread(synapse)
        self.bot = self.person("Baton")
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._relay)
        self._server, self._http = TestServer(app), aiohttp.ClientSession()
        await self._server.start_server()
        return self

    async def __aexit__(self, *exc):
        await self.drop_connections()
        await self._server.close()
        await self._http.close()

    def settings(self):
        url, token = str(self._server.make_url("")), self.account(self.bot)["access_token"]
        return {"type": self.name, "homeserver": url, "userId": self.bot.id, "token": token}

    def adapter(self, name):
        given = self.settings()
        settings = channels.matrix.MatrixSettings(**given, user_id=given["userId"])
        return channels.matrix.Matrix(self.name).connect(name, settings)

    @property
    def connected(self):
        return bool(self._polls)

    async def drop_connections(self):
        for transport in self._polls:
            transport.abort()

    # What people do

    def account(self, person):
        return self._accounts[person.id]

    def log_in_again(self, person):
        self._accounts[person.id] = self.synapse.log_in(person.id)

    def call(self, person, method, path, body=None):
        return self.synapse.call(self.account(person)["access_token"], method, path, body)

    def person(self, name, *, is_bot=False, roles=()):
        account = self.synapse.register(name)
        self._accounts[account["user_id"]] = account
        return Person(account["user_id"], name, is_bot)

    def invite_to_new_room(self, person, *others, direct=False, encrypted=False, **more):
        """The Place of a room that the bot has yet to join."""
        state = [{"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}] * encrypted
        asked = {"is_direct": direct, "invite": [each.id for each in (self.bot, *others)], "initial_state": state}
        room = self.call(person, "POST", "createRoom", asked | more)["room_id"]
        self._joined.add((room, person.id))
        return Place(channels.matrix.DIRECT * direct + room, direct=direct)

    def membership(self, place, asker):
        """The content of the bot's member event."""
        return self.call(asker, "GET", f"rooms/{room_of(place)}/state/m.room.member/{self.bot.id}")

    def join(self, place, person):
        if (key := (room_of(place), person.id)) not in self._joined:
            self.call(person, "POST", f"join/{room_of(place)}", {})
            self._joined.add(key)

    def dm(self, person):
        if person.id not in self._dms:
            self._dms[person.id] = self.invite_to_new_room(person, direct=True)
            self.join(self._dms[person.id], self.bot)
        return self._dms[person.id]

    def group(self):
        return Place(self.call(self.bot, "POST", "createRoom", {"preset": "public_chat"})["room_id"])

    async def thread(self, group, person, root_text):
        return Place(group.chat, await self.say(group, person, root_text))

    async def post(self, place, person, content, kind="m.room.message"):
        await asyncio.to_thread(self.join, place, person)
        path = f"rooms/{room_of(place)}/send/{kind}/{secrets.token_hex(8)}"
        return (await asyncio.to_thread(self.call, person, "PUT", path, content))["event_id"]

    async def say(self, place, person, text, *, mention=False, mention_other=None, reply_to=None, attach=None, at=None):
        files = [self._upload(person, *each) for each in files_of(attach)]
        content = {"msgtype": "m.notice" if person.is_bot else "m.text", **self.words(text, mention, mention_other)}
        if len(files) > 1:
            items = [{"itemtype": each.pop("msgtype"), "body": each.pop("filename"), **each} for each in files]
            content |= {"msgtype": "dm.filament.gallery", "itemtypes": items}
        elif files:
            content |= files[0] | {"body": content["body"] or files[0]["filename"]}
        relation = {"m.in_reply_to": {"event_id": reply_to or place.thread}} if reply_to or place.thread else {}
        if place.thread:
            relation |= {"rel_type": "m.thread", "event_id": place.thread, "is_falling_back": not reply_to}
        return await self.post(place, person, content | ({"m.relates_to": relation} if relation else {}))

    def words(self, text, mention=False, other=None):
        """A text as Element sends it, with a pill in front for a mention."""
        if not (named := self.bot if mention else other):
            return {"body": text, "m.mentions": {}}
        return {
            "body": f"{named.name}: {text}",
            "format": "org.matrix.custom.html",
            "formatted_body": f'<a href="https://matrix.to/#/{quote(named.id)}">{named.name}</a>: {html.escape(text)}',
            "m.mentions": {"user_ids": [named.id]},
        }

    def _upload(self, person, name, content, media_type):
        headers = {"Authorization": f"Bearer {self.account(person)['access_token']}", "Content-Type": media_type}
        url = self.synapse.http.post("/_matrix/media/v3/upload", content=content, headers=headers).json()["content_uri"]
        self._attached.add(id := url.rpartition("/")[2])
        self.files[id] = name, content, media_type
        kind, info = media_type.partition("/")[0], {"mimetype": media_type, "size": len(content)}
        file = {"msgtype": f"m.{kind if kind in ('image', 'audio') else 'file'}", "filename": name, "url": url}
        if name.endswith(".ogg"):
            return file | {"info": info | {"duration": VOICE_SECONDS * 1000}, "org.matrix.msc3245.voice": {}}
        return file | {"info": info}

    async def command(self, place, person, name, arguments="", attach=None):
        await self.say(place, person, f"!{name} {arguments}".strip(), attach=attach)

    async def service_events(self, place, person):
        id = await self.post(place, person, {}, "m.room.message.like")
        reaction = {"m.relates_to": {"rel_type": "m.annotation", "event_id": id, "key": "👍"}}
        await self.post(place, person, reaction, "m.reaction")
        self.call(person, "PUT", f"rooms/{room_of(place)}/redact/{quote(id)}/{secrets.token_hex(8)}", {})
        member = {"membership": "join", "displayname": person.name, "avatar_url": "mxc://example.test/face"}
        self.call(person, "PUT", f"rooms/{room_of(place)}/state/m.room.member/{person.id}", member)

    # The relay

    async def _relay(self, request):
        body = await request.read()
        if not self.token_valid:
            return await self._forward(request, body, token="Bearer syt_revoked")
        if request.path.endswith("/sync"):
            return await self._sync(request)
        if "/media/download/" in request.path:
            id = request.path.rpartition("/")[2]
            is_gone = id in self._attached and id not in self.files
            if self.fail_downloads or self.redirect_downloads_to or self.endless_downloads or is_gone:
                return await self.serve_file(request, id)
            self.downloads.append(request.headers)
        if found := _SEND.fullmatch(request.path):
            return await asyncio.shield(self._send(request, body, *found.groups()))
        response = await self._forward(request, body)
        if request.path.endswith("/media/v3/upload") and response.status == 200:
            self._uploads[json.loads(response.body)["content_uri"]] = body
        return response

    async def _forward(self, request, body, token=None):
        headers = {"Authorization": token or request.headers["Authorization"], "Content-Type": request.content_type}
        url = URL(self.synapse.url + request.rel_url.raw_path_qs, encoded=True)
        async with self._http.request(request.method, url, data=body or None, headers=headers) as answer:
            return web.Response(body=await answer.read(), status=answer.status, content_type=answer.content_type)

    async def _sync(self, request):
        transport = request.transport
        if int(request.query.get("timeout", 0)):
            self._polls.add(transport)
        try:
            response = await self._forward(request, b"")
        finally:
            self._polls.discard(transport)
        if response.status != 200 or not (self.hold_keys or self._held or self.backdated):
            return response
        sync = json.loads(response.body)
        for room in sync.get("rooms", {}).get("join", {}).values():
            for event in room["timeline"]["events"]:
                event["origin_server_ts"] *= event["event_id"] not in self.backdated
        self._held += sync.pop("to_device", {}).get("events", [])
        if not self.hold_keys:
            sync["to_device"], self._held = {"events": self._held}, []
        return web.json_response(sync)

    async def _send(self, request, body, room, verb, subject, _):
        content = json.loads(body)
        chat = next((place.chat for place in self._dms.values() if room_of(place) == room), room)
        if verb == "receipt":
            self.busy_signs.append((chat, None if content["thread_id"] == "main" else content["thread_id"]))
        elif self.fail_sends_with == 429:
            return _error(429, "M_LIMIT_EXCEEDED", retry_after_ms=700)
        elif self.fail_sends_with:
            return web.Response(status=self.fail_sends_with, text="<html>Bad Gateway</html>")
        elif self.refuse_formatting and b"formatted_body" in body:
            return _error(413, "M_TOO_LARGE")
        response = await self._forward(request, body)
        if response.status != 200:
            self.refusals.append(response.body.decode())
        elif verb == "redact":
            next(each for each in self.shown if each.id == subject).deleted = True
        elif verb == "send":
            self._note(json.loads(response.body)["event_id"], chat, content)
            if self.lose_receipts and request.transport:
                self.lose_receipts -= 1
                request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n")
                request.transport.close()
        return response

    def _note(self, id, chat, content):
        if id in self.contents:  # Synapse has recognised the transaction id.
            return
        self.contents[id], relation = content, content.get("m.relates_to", {})
        if relation.get("rel_type") == "m.replace":
            shown = next(each for each in self.shown if each.id == relation["event_id"])
        else:
            shown = Shown(id, chat, relation.get("event_id"), "")
        new = content.get("m.new_content", content)
        shown.text, shown.formatted = new.get("body", ""), "formatted_body" in new
        shown.versions.append(shown.text)
        mentions = content.get("m.mentions", {"room": "@room" in shown.text})
        shown.pings += ["everyone"] * mentions.get("room", False) + mentions.get("user_ids", [])
        if "url" in new:
            shown.file = new["filename"], self._uploads[new["url"]]
        if shown.id == id:
            self.shown.append(shown)
