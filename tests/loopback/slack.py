"""A Slack workspace on the loopback interface: the people's side and Socket Mode. The Web API is in slack_api.py."""

import asyncio
import itertools
import json
import time
from contextlib import suppress
from decimal import Decimal
from xml.sax.saxutils import escape

from aiohttp import WSMsgType, web

from tests.loopback.platform import VOICE_SECONDS, Person, Place, Platform, eventually, files_of
from tests.loopback.slack_api import SCOPES, WebApi

EVENTS = {
    *("app_mention", "channel_id_changed", "member_joined_channel"),
    *(f"message.{kind}" for kind in ("channels", "groups", "im", "mpim")),
}
_numbers = itertools.count(1)


def new_id(prefix):
    return f"{prefix}{next(_numbers):08d}"


class Slack(Platform):
    name = "slack"
    lacks = frozenset({"menu"})  # it is in the manifest

    def __init__(self):
        super().__init__()
        self.team, self.bot_id, self.app_id = new_id("T"), new_id("B"), new_id("A")
        self.bot_token, self.app_token = new_id("xoxb-loopback-"), new_id("xapp-1-loopback-")
        self.app_token_valid = True
        self.scopes = set(SCOPES)
        self.events = set(EVENTS)  # those that the app subscribes to
        self.organisation = None  # its id, if the app is installed for a whole one
        self.file_fields = {}  # file id -> what is particular to that file
        self.users = {}  # id -> what users.info answers
        self.chats = {}  # id -> what conversations.info answers
        self.history = {}  # chat -> every message, replies included, oldest first
        self.bot = self.person("baton", is_bot=True)
        self.unacked = {}  # envelope id -> envelope
        self.notices = []  # texts that came with an ack, which only the sender sees
        self.redeliver_after = 3.0
        self.silent = False  # the socket stays open, but nothing comes out of it: no events and no pongs
        self.connections = 0
        self.handshake_seconds = 0
        self.files_url = None  # where files are said to be, if not here
        self.asks_to_sign_in = False
        self.api = WebApi(self)
        self._sockets = {}  # socket -> its transport
        self._tickets = set()
        self._tasks = set()
        self._last_ts = Decimal(0)

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/api/{method}", self.api.handle)
        app.router.add_post("/upload/{file}", self.api.upload)
        app.router.add_get("/files-pri/{id}", self._download)
        app.router.add_get("/link", self._serve_socket)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exc):
        for task in self._tasks:
            task.cancel()
        await self.drop_connections()
        await self._runner.cleanup()

    def settings(self):
        return {"type": "slack", "botToken": self.bot_token, "appToken": self.app_token, "apiUrl": f"{self.url}/api/"}

    def adapter(self, name):
        from channels.slack.channel import SlackChannel

        return SlackChannel(name, self.bot_token, self.app_token, f"{self.url}/api/")

    @property
    def connected(self):
        return bool(self._sockets)

    @property
    def sockets(self):
        return len(self._sockets)

    def person(self, name, *, is_bot=False, roles=(), team=None):
        id = new_id("U")
        profile = {"display_name": name, **({"bot_id": new_id("B"), "api_app_id": new_id("A")} if is_bot else {})}
        self.users[id] = {"id": id, "team_id": team or self.team, "is_bot": is_bot, "profile": profile}
        return Person(id, name, is_bot, tuple(roles))

    def dm(self, person):
        known = next((id for id, chat in self.chats.items() if chat.get("user") == person.id), None)
        return Place(known or self._new_chat("D", "im", user=person.id), space=self.team, direct=True)

    def group(self, type="public_channel", *, member=True, prefix="C", team=None, **fields):
        id = self._new_chat(prefix, type, is_member=member, context_team_id=team or self.team, **fields)
        self.chats[id].setdefault("name", "mpdm-ada--grace-1" if type == "mpim" else f"room-{len(self.chats)}")
        return Place(id, space=team or self.team)

    async def invite(self, group, *, join_message=True):
        """Let the bot in. A workspace can turn join messages off."""
        self.chats[group.chat]["is_member"] = True
        joined = {"type": "member_joined_channel", "user": self.bot.id, "event_ts": self._new_ts(group.chat)}
        await self.event(group.chat, joined)
        if join_message:
            await self.write(group, self.bot, subtype="channel_join")

    async def share(self, group):
        """Share a private channel with another organisation, which gives it a new id."""
        old, new = group.chat, new_id("C")
        self.chats[new], self.history[new] = self.chats.pop(old) | {"id": new}, self.history.pop(old)
        await self.event(new, {"type": "channel_id_changed", "old_channel_id": old, "new_channel_id": new})
        return Place(new, space=group.space)

    async def thread(self, group, person, root_text):
        return Place(group.chat, await self.say(group, person, root_text), self.team, group.direct)

    async def say(self, place, person, text, *, mention=False, mention_other=None, reply_to=None, attach=None, at=None):
        """Slack has no replies outside threads: `reply_to` shares that message."""
        mentions = [f"<@{who.id}>" for who in (self.bot if mention else None, mention_other) if who]
        fields = {"text": " ".join([*mentions, escape(text)]).strip()}
        if reply_to:
            quoted = self.find(place.chat, reply_to)
            name = self.users[quoted["user"]]["profile"]["display_name"]
            share = {"is_share": True, "author_id": quoted["user"], "author_name": name, "text": quoted["text"]}
            share |= {"files": quoted["files"]} if "files" in quoted else {}
            fields["attachments"] = [share | {"ts": reply_to, "from_url": f"{self.url}/archives/{place.chat}"}]
        if attach:
            fields |= {"subtype": "file_share", "files": [self.keep(file) for file in files_of(attach)]}
        return await self.write(place, person, at=at, **fields)

    async def edit(self, place, person, ts, text, mention=False):
        message, now = self.find(place.chat, ts), f"{int(time.time())}.000000"
        before, tag = dict(message), f"<@{self.bot.id}> " if mention else ""
        message |= {"text": tag + escape(text), "edited": {"user": person.id, "ts": now}}
        await self.changed(place.chat, message, before)
        if mention and not place.direct:
            await self.event(place.chat, message | {"type": "app_mention"})

    async def forward(self, place, person, text, origin="Bo", attach=None):
        files = [self.keep(file) for file in files_of(attach)]
        share = {"is_share": True, "author_name": origin, "text": escape(text), "files": files}
        return await self.write(place, person, attachments=[share])

    async def add_link_preview(self, place, ts):
        message = self.find(place.chat, ts)
        before = dict(message)
        message["attachments"] = [{"from_url": "https://a.test/", "title": "A page", "text": "Its first words"}]
        await self.changed(place.chat, message, before)

    async def changed(self, chat, message, before):
        change = {"type": "message", "subtype": "message_changed", "hidden": True, "ts": self._new_ts(chat)}
        await self.event(chat, change | {"message": dict(message), "previous_message": before})

    def keep(self, file, **fields):
        """Store a (name, bytes, media type), and return it as a message describes it."""
        self.files[id := new_id("FILE")] = file
        self.file_fields[id] = fields
        return self.file_info(id)

    def file_info(self, id):
        name, content, media_type = self.files[id]
        voice = {"subtype": "slack_audio", "duration_ms": VOICE_SECONDS * 1000} if media_type == "audio/ogg" else {}
        url = f"{self.files_url or self.url}/files-pri/{id}"
        info = {"id": id, "name": name, "mimetype": media_type, "size": len(content), "url_private": url, **voice}
        return info | self.file_fields.get(id, {})

    async def _download(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.bot_token}" or self.asks_to_sign_in:
            return web.Response(text="<html>Sign in to Slack</html>", content_type="text/html")
        return await self.serve_file(request, request.match_info["id"])

    async def write(self, place, person, *, at=None, **fields):
        """Add a message in Slack's own form, and return its ts. A webhook has no person."""
        message = {"type": "message", "ts": self._new_ts(place.chat, at), "text": ""}
        if person:
            user = self.users[person.id]
            message |= {"user": person.id, "team": user["team_id"]}
            if person.is_bot:
                message |= {"bot_id": user["profile"]["bot_id"], "app_id": user["profile"]["api_app_id"]}
        if person == self.bot:
            message |= {"bot_id": self.bot_id, "app_id": self.app_id}
        if place.thread:
            message |= {"thread_ts": place.thread, "parent_user_id": self.find(place.chat, place.thread).get("user")}
        message |= fields
        self.history[place.chat].append(message)
        self.history[place.chat].sort(key=lambda item: Decimal(item["ts"]))
        await self.event(place.chat, message)
        if f"<@{self.bot.id}>" in message["text"] and not place.direct and message.get("subtype") != "channel_join":
            await self.event(place.chat, message | {"type": "app_mention"})
        return message["ts"]

    async def command(self, place, person, name, arguments="", attach=None):
        if place.thread or attach:
            return await self.say(place, person, f"!{name} {arguments}".strip(), attach=attach)
        return await self.slash(place, person, f"{name} {arguments}".strip())

    async def slash(self, place, person, text, command="/baton"):
        payload = {"command": command, "text": escape(text), "channel_id": place.chat, "user_id": person.id}
        await self.interact("slash_commands", payload | {"team_id": self.team, "trigger_id": new_id("trigger.")})

    async def press(self, shown, person, label):
        message = self.as_read(shown.chat, self.find(shown.chat, shown.id))
        thread = {"thread_ts": message["thread_ts"]} if "thread_ts" in message else {}
        payload = {
            "type": "block_actions",
            "user": {"id": person.id, "team_id": self.users[person.id]["team_id"]},
            "team": {"id": self.team},
            "channel": {"id": shown.chat},
            "container": {"type": "message", "message_ts": shown.id, "channel_id": shown.chat, **thread},
            "message": message,
            "actions": [{"type": "button", "value": shown.buttons[label], "action_ts": self._new_ts(shown.chat)}],
        }
        await self.interact("interactive", payload)

    async def service_events(self, place, person):
        top = Place(place.chat, direct=place.direct)
        await self.write(top, person, subtype="channel_join", text=f"<@{person.id}> has joined the channel")
        await self.write(top, person, subtype="channel_topic", text=f"set the channel topic: ask <@{self.bot.id}>")
        old = {"type": "message", "user": person.id, "ts": self._new_ts(place.chat, time.time() - 86400)}
        old["text"] = f"<@{self.bot.id}> see <https://a.test/>"
        await self.changed(place.chat, old | {"attachments": [{"from_url": "https://a.test/", "text": "A page"}]}, old)
        hidden = {"type": "message", "hidden": True, "ts": self._new_ts(place.chat)}
        await self.event(place.chat, hidden | {"subtype": "message_deleted", "deleted_ts": old["ts"]})
        await self.event(place.chat, {"type": "pin_added", "user": person.id})

    async def drop_connections(self):
        for transport in self._sockets.values():
            transport.abort()
        self._sockets.clear()

    async def disconnect(self, reason):
        for socket in list(self._sockets):
            await socket.send_json({"type": "disconnect", "reason": reason})

    def find(self, chat, ts):
        return next((message for message in self.history[chat] if message["ts"] == ts), None)

    def as_read(self, chat, message):
        """A root says how many replies it has, when the last one came, and up to five of their authors."""
        if not (replies := [item for item in self.history[chat] if item.get("thread_ts") == message["ts"]]):
            return dict(message)
        authors = list(dict.fromkeys(item.get("user") or item["bot_id"] for item in replies))
        return message | {
            "thread_ts": message["ts"],
            "reply_count": len(replies),
            "latest_reply": replies[-1]["ts"],
            "reply_users": authors[:5],
            "reply_users_count": len(authors),
        }

    def socket_url(self):
        self._tickets.add(ticket := new_id("ticket"))
        return f"{self.url.replace('http', 'ws')}/link?ticket={ticket}"

    async def event(self, chat, event):
        """With no socket open the event is dropped, as it is once Slack's retries have run out."""
        if not self._sockets or not self.chats[chat].get("is_member", True):
            return
        if event["type"] in EVENTS - self.events:
            return
        payload = {"type": "event_callback", "team_id": self.chats[chat]["context_team_id"], "event_id": new_id("Ev")}
        envelope = self._envelope("events_api", payload | {"event": event | {"channel": chat}})
        await self._push(envelope | {"retry_attempt": 0})
        task = asyncio.create_task(self._redeliver(envelope))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def interact(self, type, payload):
        """Never redelivered. Whoever finds the bot away tries again once it is back."""
        await eventually(lambda: self._sockets, what="a socket for a slash command or press")
        await self._push(self._envelope(type, payload))

    def _envelope(self, type, payload):
        envelope = {"envelope_id": new_id("envelope"), "type": type, "payload": payload}
        self.unacked[envelope["envelope_id"]] = envelope
        return envelope

    async def _redeliver(self, envelope):
        for attempt in (1, 2, 3):
            await asyncio.sleep(self.redeliver_after)
            if envelope["envelope_id"] not in self.unacked:
                return
            await self._push(envelope | {"retry_attempt": attempt, "retry_reason": "timeout"})

    async def _push(self, envelope):
        if self._sockets and not self.silent:
            with suppress(ConnectionError):
                await next(reversed(self._sockets)).send_json(envelope)

    async def _serve_socket(self, request):
        if request.query.get("ticket") not in self._tickets:
            raise web.HTTPForbidden
        self._tickets.remove(request.query["ticket"])
        await asyncio.sleep(self.handshake_seconds)
        socket = web.WebSocketResponse(autoping=False)
        await socket.prepare(request)
        self._sockets[socket] = request.transport
        self.connections += 1
        try:
            await socket.send_json({"type": "hello", "num_connections": len(self._sockets)})
            async for frame in socket:
                if frame.type == WSMsgType.PING and not self.silent:
                    await socket.pong(frame.data)
                elif frame.type == WSMsgType.TEXT:
                    ack = json.loads(frame.data)
                    self.unacked.pop(ack["envelope_id"], None)
                    if "payload" in ack:
                        self.notices.append(ack["payload"]["text"])
        except ConnectionError:
            pass
        finally:
            self._sockets.pop(socket, None)
        return socket

    def _new_chat(self, prefix, type, **fields):
        id = new_id(prefix)
        self.chats[id] = {"id": id, "type": type, "is_im": type == "im", "is_mpim": type == "mpim"}
        self.chats[id] |= {"is_private": type != "public_channel", "context_team_id": self.team, **fields}
        self.history[id] = []
        return id

    def _new_ts(self, chat, at=None):
        tick = Decimal("0.000001")
        ts = Decimal(f"{at or time.time():.6f}")
        if at is None:
            ts = self._last_ts = max(ts, self._last_ts + tick)
        while self.find(chat, str(ts)):
            ts += tick
        return str(ts)
