"""WhatsApp's Agent Platform, as other clients describe it: one log of updates, five calls, and a limit on each."""

import asyncio
import itertools
import re
import secrets
import time
import uuid
from collections import defaultdict
from contextlib import suppress

from aiohttp import web
from aiohttp.test_utils import TestServer

from channels.whatsapp import WhatsApp as Description
from channels.whatsapp import WhatsAppSettings
from channels.whatsapp.channel import WhatsAppChannel
from tests.loopback.platform import Person, Place, Platform, Shown, files_of

_OFFICE = "application/vnd.openxmlformats-officedocument"
_DOCUMENTS = [f"{_OFFICE}.{each}" for each in ("wordprocessingml.document", "spreadsheetml.sheet")]
_TYPES = {
    "image": ["image/jpeg", "image/png"],
    "audio": ["audio/ogg", "audio/mpeg", "audio/mp4", "audio/aac", "audio/amr"],
    "video": ["video/mp4", "video/3gpp"],
    "document": ["application/pdf", "text/plain", "application/octet-stream", *_DOCUMENTS],
}


class Problem(Exception):
    pass


class WhatsApp(Platform):
    name = "whatsapp"
    capabilities = Description.capabilities
    lacks = frozenset({"groups", "other people", "quotes", "albums", "menu", "durations", "sizes"})
    lacks |= {"refused formatting", "idempotency"}

    def __init__(self):
        super().__init__()
        self.token = f"WAA{secrets.token_hex(24)}"
        self.minute = 60
        self.creator = None  # if set, the only person who can be written to
        self.log = []  # ("messages" or "statuses", the entry, its contact)
        self.read = []  # the ids that were marked read
        self.sent = []  # the body of each message that was taken
        self.polls = []  # the offset of each poll
        self.fail_statuses_with = None  # a status, a code and its details
        self._uploads, self._requests = {}, defaultdict(list)
        self._numbers, self._poll, self._news = itertools.count(1), None, asyncio.Event()

    async def __aenter__(self):
        app = web.Application(middlewares=[self._guard], client_max_size=20 * 2**20)
        app.router.add_get("/agent/v1/updates", self._updates)
        app.router.add_post("/agent/v1/messages", self._messages)
        app.router.add_post("/agent/v1/statuses", self._statuses)
        app.router.add_post("/agent/v1/media", self._upload)
        app.router.add_get("/agent/v1/media/{id}", self._media)
        app.router.add_get("/content/{id}", self._content)
        self._server = TestServer(app)
        await self._server.start_server()
        return self

    async def __aexit__(self, *exc):
        await self.drop_connections()
        await self._server.close()

    def settings(self):
        return {"type": self.name, "token": self.token, "apiUrl": str(self._server.make_url("/agent/v1"))}

    def adapter(self, name):
        """Both sides then count a second as a minute."""
        self.minute = 1
        return WhatsAppChannel(name, WhatsAppSettings(token=self.token, api_url=self.settings()["apiUrl"]), minute=1)

    @property
    def connected(self):
        return self._poll is not None

    # What people do

    def person(self, name, *, is_bot=False, roles=()):
        return Person(f"user:{50912345678900 + next(self._numbers)}", name)

    def dm(self, person):
        return Place(person.id, direct=True)

    async def say(self, place, person, text, *, mention=False, mention_other=None, reply_to=None, attach=None, at=None):
        more = {"context": {"id": reply_to, "from": person.id}} if reply_to else {}
        if not attach:
            return self.add(person, "text", {"body": text}, at, **more)
        ids = []
        for name, content, media_type in files_of(attach):  # each file is a message, and the first has the caption
            self.files[media_id := str(uuid.uuid4())] = name, content, media_type
            media = {"id": media_id, "mime_type": media_type} | ({"caption": text} if text and not ids else {})
            if name.endswith(".ogg") and not text:
                kind, media = "audio", media | {"mime_type": "audio/ogg; codecs=opus", "voice": True}
            elif name == "photo.jpg":
                kind = "image"
            else:
                kind, media = "document", media | {"filename": name}
            ids.append(self.add(person, kind, media, at, **more))
        return ids[0]

    def add(self, person, kind, content, at=None, **more):
        message = {"from": person.id, "id": self._id(), "timestamp": str(int(at or time.time())), "type": kind}
        self._append(
            "messages", message | {kind: content} | more, {"wa_id": person.id, "profile": {"name": person.name}}
        )
        return message["id"]

    async def command(self, place, person, name, arguments="", attach=None):
        await self.say(place, person, f"/{name} {arguments}".strip(), attach=attach)

    async def service_events(self, place, person):
        self.add(person, "reaction", {"message_id": self._id(), "emoji": "👍"})

    async def drop_connections(self):
        if self._poll and self._poll.transport:
            self._poll.transport.abort()

    def _id(self):
        return f"wamid.HBg{secrets.token_urlsafe(18)}=="

    def _append(self, *entry):
        self.log.append(entry)
        self._wake()

    def _wake(self):
        self._news.set()
        self._news = asyncio.Event()

    # The API

    @web.middleware
    async def _guard(self, request, handler):
        try:
            if not request.headers.get("Authorization", "").startswith("Bearer "):
                raise Problem(401, 190, "Authentication Error")
            if request.headers["Authorization"] != f"Bearer {self.token}" or not self.token_valid:
                raise Problem(400, 100, "Invalid parameter")
            if handler != self._content:
                self._count(request.method, request.match_info.route.resource.canonical)
            return await handler(request)
        except Problem as problem:
            status, code, details = problem.args
            if code in (131009, 131053, 130429):
                self.refusals.append(details)
            error = {
                "code": code,
                "type": "OAuthException",
                "message": f"(#{code})",
                "error_data": {"details": details},
            }
            return web.json_response({"error": error}, status=status)

    def _count(self, method, path):
        now = time.monotonic()
        recent = self._requests[method, path] = [at for at in self._requests[method, path] if at > now - self.minute]
        if self.enforce_rates and len(recent) >= (15 if path.endswith("updates") else 12):
            raise Problem(429, 130429, f"too many requests to {path}")
        recent.append(now)

    async def _updates(self, request):
        offset = int(request.query.get("offset", len(self.log)))
        self.polls.append(offset)
        self._poll = request
        self._wake()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(int(request.query.get("timeout", 15)), 25) + 0.01):
                    while len(self.log) <= offset and self._poll is request:
                        await self._news.wait()
            if self._poll is not request:
                raise Problem(409, 1752041, "A newer poll replaced this one")
        finally:
            self._poll = None if self._poll is request else self._poll
        if not (page := self.log[offset : offset + min(int(request.query.get("limit", 50)), 100)]):
            return web.Response(status=204)
        value = {"contacts": list({each["wa_id"]: each for *_, each in page if each}.values())}
        for name in ("messages", "statuses"):
            value[name] = [each for kind, each, _ in page if kind == name and each["id"] not in self.read]
        entry = [{"id": "123456789", "changes": [{"field": "messages", "value": value}]}]
        return web.json_response(
            {"object": "whatsapp_agent_platform", "entry": entry, "next_offset": offset + len(page)}
        )

    async def _body(self, request):
        body = await (request.json() if request.content_type == "application/json" else request.post())
        if body.get("messaging_product") != "whatsapp":
            raise Problem(400, 131009, "messaging_product is missing")
        return body

    async def _messages(self, request):
        body = await self._body(request)
        if status := self.fail_sends_with:
            raise Problem(status, {429: 130429, 503: 131016}.get(status, 2), "not now")
        to, kind, file = body["to"], body["type"], None
        if not to.startswith("user:"):
            raise Problem(400, 131009, "`to` is not a WhatsApp user")
        if self.creator and to != self.creator.id:
            raise Problem(403, 131005, "The recipient is not the agent's creator")
        if "context" in body and not any(each["id"] == body["context"]["message_id"] for _, each, _ in self.log):
            raise Problem(400, 131009, "`context.message_id` is not a message id issued by this platform")
        text = body[kind]["body"] if kind == "text" else body[kind].get("caption", "")
        if len(text) > (4096 if kind == "text" else 1024):
            self.refusals.append("too long")
            raise Problem(400, 100, "body")
        if kind != "text":
            content, media_type = self._uploads.get(body[kind]["id"], (None, None))
            if media_type not in _TYPES[kind] or (text and kind == "audio"):
                raise Problem(400, 131009, "Media of this content type cannot be sent as the requested message type")
            file = body[kind].get("filename", kind), content
        formatted = bool(re.search(r"(?<!\w)([*_~`])\S.*\1(?!\w)", text))
        self.sent.append(body)
        self.shown.append(Shown(message_id := self._id(), to, None, text, formatted, file=file, versions=[text]))
        for status in ("delivered", "read"):
            self._append("statuses", {"id": message_id, "status": status, "recipient_id": to}, None)
        if self.lose_receipts:
            self.lose_receipts -= 1
            request.transport and request.transport.abort()
        return web.json_response({"messages": [{"id": message_id}]})

    async def _statuses(self, request):
        body = await self._body(request)
        if self.fail_statuses_with:
            raise Problem(*self.fail_statuses_with)
        received = {each["id"]: each["from"] for kind, each, _ in self.log if kind == "messages"}
        if body["status"] != "read" or body["message_id"] not in received:
            raise Problem(400, 131009, "message_id must be a message this agent received")
        self.read.append(body["message_id"])
        if body.get("typing_indicator") == {"type": "text"}:
            self.busy_signs.append((received[body["message_id"]], None))
        return web.json_response({"success": True})

    async def _upload(self, request):
        form = await self._body(request)
        media_type, content = form["type"], form["file"].file.read()
        if not any(media_type in types for types in _TYPES.values()):
            raise Problem(400, 131053, f"{media_type} is not a supported media type")
        if not 0 < len(content) <= (5 if media_type.startswith("image/") else 16) * 2**20:
            raise Problem(400, 131053, f"Media is {len(content)} bytes, outside the limit for {media_type}")
        self._uploads[media_id := str(uuid.uuid4())] = content, media_type
        return web.json_response({"id": media_id})

    async def _media(self, request):
        if (media_id := request.match_info["id"]) not in self.files:
            raise Problem(400, 100, "No media found for this id.")
        _, content, media_type = self.files[media_id]
        url = str(self._server.make_url(f"/content/{media_id}"))
        return web.json_response({"url": url, "mime_type": media_type, "file_size": len(content)})

    async def _content(self, request):
        return await self.serve_file(request, request.match_info["id"])
