"""The server of a made-up fourth platform, whose plug-in is in lattice_site. Its ids have colons, and it can't edit."""

import asyncio
import base64
import itertools
import secrets
import sys
import time
from pathlib import Path
from unittest import mock

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.loopback.platform import VOICE_SECONDS, Person, Place, Platform, Shown, files_of

SITE = str(Path(__file__).with_name("lattice_site"))

with mock.patch.object(sys, "path", [*sys.path, SITE]):  # only a process that asks for it finds its entry points
    import lattice_chat


class Lattice(Platform):
    name = "lattice"
    capabilities = lattice_chat.Lattice.capabilities

    def __init__(self):
        super().__init__()
        self.token = f"lat_{secrets.token_hex(12)}"
        self.asked_to_react = []
        self._events, self._sent, self._polls, self._numbers = [], {}, set(), itertools.count(1)
        self._news = asyncio.Event()

    async def __aenter__(self):
        app = web.Application()
        app.add_routes([web.post("/{method}", self._answer), web.get("/files/{id}", self._file)])
        self._server = TestServer(app)
        await self._server.start_server()
        return self

    async def __aexit__(self, *exc):
        await self.drop_connections()
        await self._server.close()

    def settings(self):
        return {"type": self.name, "accessToken": self.token, "apiUrl": str(self._server.make_url(""))}

    def adapter(self, name):
        settings = lattice_chat.LatticeSettings(access_token=self.token, api_url=self.settings()["apiUrl"])
        return lattice_chat.Lattice(self.name).connect(name, settings)

    @property
    def connected(self):
        return bool(self._polls)

    # What people do

    def person(self, name, *, is_bot=False, roles=()):
        return Person(f"@{name.lower()}:example.org", name, is_bot)

    def dm(self, person):
        return Place(f"!with.{person.id[1:]}", direct=True)

    def group(self):
        return Place(f"!room{next(self._numbers)}:example.org")

    async def thread(self, group, person, root_text):
        return Place(group.chat, await self.say(group, person, root_text))

    async def say(self, place, person, text, *, mention=False, mention_other=None, reply_to=None, attach=None, at=None):
        files = []
        for name, content, media_type in files_of(attach):
            self.files[file_id := str(next(self._numbers))] = name, content, media_type
            claims = {"size": len(content), "seconds": VOICE_SECONDS if name.endswith(".ogg") else None}
            files.append({"name": name, "file_id": file_id, "media_type": media_type} | claims)
        quoted = next((event for event in self._events if event["id"] == reply_to), None)
        return self._add(
            "message",
            place,
            f"@{mention_other.name} {text}" if mention_other else text,
            person.name,
            sender=person.id,
            bot=person.is_bot,
            at=at or time.time(),
            files=files,
            quote=quoted and [quoted["name"], quoted["text"]],
            mentions_you=mention or bool(quoted and quoted["type"] == "own"),
            mentions_others=bool(mention_other),
        )

    async def command(self, place, person, name, arguments="", attach=None):
        await self.say(place, person, f"/{name} {arguments}".strip(), attach=attach)

    async def press(self, shown, person, label):
        raise AssertionError("there are no buttons")

    async def service_events(self, place, person):
        self._add("joined", place, "", person.name)

    async def drop_connections(self):
        for transport in list(self._polls):
            transport.abort()

    def _add(self, kind, place, text, name, **more):
        where = {"room": place.chat, "thread": place.thread, "direct": place.direct}
        ids = {"id": f"$e{len(self._events)}:example.org", "position": str(len(self._events) + 1)}
        self._events.append({"type": kind, "text": text, "name": name} | where | ids | more)
        self._news.set()
        self._news = asyncio.Event()
        return ids["id"]

    # The API

    async def _file(self, request):
        return await self.serve_file(request, request.match_info["id"])

    async def _answer(self, request):
        if request.headers["Authorization"] != f"Bearer {self.token}" or not self.token_valid:
            raise web.HTTPUnauthorized
        asked, answer = await request.json(), None
        match request.match_info["method"]:
            case "whoami":
                answer = {"id": "@baton:example.org", "position": str(len(self._events))}
            case "menu":
                self.menu = asked["names"]
            case "sync":
                answer = await self._sync(request, int(asked["since"]))
            case "send" if self.fail_sends_with:
                return web.Response(status=self.fail_sends_with)
            case "send":
                answer = self._send(request, **asked)
            case "typing":
                self.busy_signs.append((asked["room"], asked["thread"]))
                self.asked_to_react += filter(None, [asked["about"]])
            case "direct":
                answer = self.dm(Person(asked["user"], "")).chat
            case "thread":
                before = itertools.takewhile(lambda event: event["id"] != asked["before"], self._events)
                answer = [[e["name"], e["text"]] for e in before if asked["thread"] in (e["id"], e["thread"])]
        return web.json_response(answer)

    async def _sync(self, request, since):
        self._polls.add(transport := request.transport)
        try:
            if len(self._events) <= since:
                await self._news.wait()
            return self._events[since:]
        finally:
            self._polls.discard(transport)

    def _send(self, request, room, thread, key, text="", formatted=False, file=None):
        if not room.startswith("!") or len(text) > 3000 or (formatted and self.refuse_formatting):
            self.refusals.append(f"can't send that to {room}")
            raise web.HTTPBadRequest
        if key not in self._sent:
            self._sent[key] = self._add("own", Place(room, thread), text, "Baton")
            content = file and (file[0], base64.b64decode(file[1]))
            self.shown.append(Shown(self._sent[key], room, thread, text, formatted, file=content, versions=[text]))
        if self.lose_receipts:
            self.lose_receipts -= 1
            request.transport.abort()
        return self._sent[key]
