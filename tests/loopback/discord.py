"""Discord as its users see it: one guild, with channels, threads and DMs. The wire is in the two files beside this."""

import re
import secrets
import time
from dataclasses import replace
from datetime import UTC, datetime

from aiohttp import web

from tests.loopback.discord_gateway import Gateway
from tests.loopback.discord_rest import RestApi
from tests.loopback.platform import VOICE_SECONDS, Person, Place, Platform, eventually, files_of

EPOCH_MS = 1420070400000
TEXT, DM, PUBLIC_THREAD, PRIVATE_THREAD, FORUM = 0, 1, 11, 12, 15
TEXT_OPTION, FILE_OPTION = 3, 11
VIEW, SEND, READ_HISTORY = 1 << 10, 1 << 11, 1 << 16


def iso(at=None):
    return datetime.fromtimestamp(at or time.time(), UTC).isoformat()


class Discord(Platform):
    name = "discord"

    def __init__(self):
        super().__init__()
        self.token = f"loopback.{secrets.token_hex(16)}"
        self.intent_approved = True
        self.can_read_history = True
        self.can_react = self.can_send_voice = True
        self.reactions = set()  # (message id, emoji) of the bot's
        self.now = time.time  # the clock that makes ids
        self.last_id = 0
        self._signature = secrets.token_hex(4)
        self.people = {}
        self.channels = {}  # id -> payload
        self.history = {}  # channel id -> message id -> payload
        self.interactions = {}  # id -> token, type, when it began, and the bot's answer
        self.guild, self.bot_role, self.category = self.new_id(), self.new_id(), self.new_id()
        self.bot = self.person("Baton", is_bot=True, roles=(self.bot_role,))
        self.joined_at = iso()
        self.gateway = Gateway(self)
        self.rest = RestApi(self)

    async def __aenter__(self):
        app = web.Application(client_max_size=30 << 20)
        app.router.add_get("/gateway", self.gateway.serve)
        app.router.add_get("/attachments/{id}", self._download)
        app.add_subapp("/api/v10", self.rest.app())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.origin = f"127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exc):
        await self.drop_connections()
        await self._runner.cleanup()

    def settings(self):
        return {"type": "discord", "token": self.token, "apiUrl": f"http://{self.origin}/api/v10"}

    def adapter(self, name):
        from channels.discord.channel import DiscordChannel

        return DiscordChannel(name, self.token, self.settings()["apiUrl"])

    @property
    def connected(self):
        return any(session.attached for session in self.gateway.sessions.values())

    def person(self, name, *, is_bot=False, roles=()):
        person = Person(self.new_id(), name, is_bot, tuple(roles))
        self.people[person.id] = person
        return person

    def dm(self, person):
        user = self.user(person)
        channel = next((channel for channel in self.channels.values() if channel.get("recipients") == [user]), None)
        return Place((channel or self._add_channel(DM, recipients=[user]))["id"], direct=True)

    def group(self, kind=TEXT, name=None):
        fields = {"name": name or f"room-{len(self.channels)}", "position": 0, "permission_overwrites": []}
        channel = self._add_channel(kind, guild_id=self.guild, parent_id=self.category, **fields)
        self.gateway.dispatch("CHANNEL_CREATE", channel)
        return Place(channel["id"], space=self.guild)

    async def thread(self, group, person, root_text, *, private=False, with_bot=True):
        inside = private or self.channels[group.chat]["type"] == FORUM
        id_ = self.new_id() if inside else await self.say(group, person, root_text)
        thread = self._add_channel(
            PRIVATE_THREAD if private else PUBLIC_THREAD,
            id=id_,
            guild_id=self.guild,
            parent_id=group.chat,
            owner_id=person.id,
            name=root_text[:100],
            message_count=0,
            member_count=1,
            thread_metadata={"archived": False, "auto_archive_duration": 60, "archive_timestamp": iso()},
        )
        if with_bot:
            self.gateway.dispatch("THREAD_CREATE", {**thread, "newly_created": True})
        else:
            thread["member"] = None
        if inside:
            self.post(id_, person, root_text, id=self.new_id() if private else id_)
        else:
            self.post(id_, person, "", type=21, referenced_message=self.history[group.chat][id_])
        return Place(group.chat, id_, self.guild)

    def can_see(self, room):
        channel = self.channels[room]
        if "thread_metadata" in channel:
            return self.can_see(channel["parent_id"]) and channel.get("member", True)
        allowed = {self.bot.id, *self.bot.roles}
        overwrites = channel.get("permission_overwrites")
        return not overwrites or any(each["id"] in allowed for each in overwrites)

    def restrict(self, place, *, to=None):
        """Hide a channel from everybody but one role or person. A bot is still told that it exists."""
        overwrites = [{"id": self.guild, "type": 0, "allow": "0", "deny": str(VIEW)}]
        overwrites += [{"id": to, "type": int(to in self.people), "allow": str(VIEW), "deny": "0"}] if to else []
        self.channels[place.chat]["permission_overwrites"] = overwrites
        self.gateway.dispatch("CHANNEL_UPDATE", self.channels[place.chat])

    def give_bot_role(self, role):
        self.people[self.bot.id] = self.bot = replace(self.bot, roles=(*self.bot.roles, role))
        self.gateway.dispatch("GUILD_MEMBER_UPDATE", self.member(self.bot) | {"guild_id": self.guild})

    def add_bot_to(self, thread, at=None):
        member = {"id": thread.thread, "user_id": self.bot.id, "join_timestamp": iso(at), "flags": 0}
        self.channels[thread.thread]["member"] = member
        self.gateway.dispatch("THREAD_CREATE", self.channels[thread.thread])

    def set_archived(self, thread_id, archived):
        self.channels[thread_id]["thread_metadata"].update(archived=archived, archive_timestamp=iso())
        self.gateway.dispatch("THREAD_UPDATE", self.channels[thread_id])

    async def say(self, place, person, text, *, mention=False, mention_other=None, reply_to=None, attach=None, at=None):
        room = place.thread or place.chat
        words = [mention and f"<@{self.bot.id}>", mention_other and f"<@{mention_other.id}>", text]
        fields = {"timestamp": iso(at), "attachments": [self.attachment(*file) for file in files_of(attach)]}
        if reply_to:
            original = self.history[room].get(reply_to) or self.history[place.chat].get(reply_to)
            fields |= {"type": 19, "message_reference": {"message_id": reply_to}, "referenced_message": original}
        return self.post(room, person, " ".join(filter(None, words)), **fields)["id"]

    async def edit(self, place, person, message_id, text, mention=False):
        new = self.message(place.thread or place.chat, person, f"<@{self.bot.id}> " * mention + text)
        changes = {key: new[key] for key in ("content", "mentions", "mention_roles")}
        self.update(place, message_id, edited_timestamp=iso(), **changes)

    def update(self, place, message_id, **fields):
        """Any change to a message, such as a link's preview or a pin. The event has the whole message."""
        message = self.history[place.thread or place.chat][message_id]
        message.update(fields)
        self.gateway.dispatch("MESSAGE_UPDATE", self._live(message))

    async def forward(self, place, person, text, origin="Name", attach=None):
        """A forward names the channel that it is from, which here is called `origin`, and never its author."""
        source = self.group(name=origin).chat
        original = self.message(source, person, text, attachments=[self.attachment(*f) for f in files_of(attach)])
        kept = ("type", "content", "embeds", "attachments", "timestamp", "mentions", "mention_roles", "components")
        fields = {
            "flags": 1 << 14,
            "message_reference": {"type": 1, "channel_id": source, "message_id": original["id"]},
            "message_snapshots": [{"message": {key: original[key] for key in kept}}],
        }
        return self.post(place.thread or place.chat, person, "", **fields)["id"]

    async def command(self, place, person, name, arguments="", attach=None):
        await eventually(lambda: self.menu, what="the bot's commands")
        command = next((command for command in self.rest.commands if command["name"] == name), None)
        options = {option["type"]: option["name"] for option in (command or {}).get("options", ())}
        if not command or (arguments and TEXT_OPTION not in options) or (attach and FILE_OPTION not in options):
            await self.say(place, person, f"/{name} {arguments}".strip(), attach=attach)
            return
        data, values = {"id": command["id"], "name": name, "type": 1}, {TEXT_OPTION: arguments} if arguments else {}
        if attach:
            [file] = [self.attachment(*file) for file in files_of(attach)]
            data["resolved"], values[FILE_OPTION] = {"attachments": {file["id"]: file}}, file["id"]
        if values:
            data["options"] = [{"name": options[kind], "type": kind, "value": value} for kind, value in values.items()]
        self._interact(place.thread or place.chat, person, 2, data)

    async def press(self, shown, person, label):
        self._interact(shown.thread or shown.chat, person, 3, {"custom_id": shown.buttons[label], "component_type": 2})

    async def service_events(self, place, person):
        room = place.thread or place.chat
        written = [message for message in self.history[room].values() if message["author"]["id"] == person.id]
        if written:
            self.update(place, written[-1]["id"], embeds=[{"type": "link", "title": "a preview"}], pinned=True)
        for kind, content in ((7, ""), (6, ""), (18, "a new thread"), (4, "a new name")):
            self.post(room, person, content, type=kind, mentions=[self.user(self.bot)])

    async def drop_connections(self):
        self.gateway.drop()

    def new_id(self):
        self.last_id = max(self.last_id + 1, (int(self.now() * 1000) - EPOCH_MS) << 22)
        return str(self.last_id)

    def user(self, person):
        names = {"username": person.name, "global_name": person.name, "discriminator": "0"}
        return {"id": person.id, "avatar": None, "bot": person.is_bot, **names}

    def member(self, person):
        return {"user": self.user(person), "roles": list(person.roles), "joined_at": self.joined_at, "flags": 0}

    def attachment(self, name, content, media_type):
        self.files[id_ := self.new_id()] = name, content, media_type
        voice = {"duration_secs": VOICE_SECONDS} if media_type == "audio/ogg" else {}
        file = {"id": id_, "filename": name, "size": len(content), "content_type": media_type}
        return file | voice | {"url": self._link(id_)}

    def expire_links(self):
        """What a day does. Reading a message again gives new ones."""
        self._signature = secrets.token_hex(4)
        for messages in self.history.values():
            for message in messages.values():
                for each in (message, *(snapshot["message"] for snapshot in message.get("message_snapshots", ()))):
                    each["attachments"] = [file | {"url": self._link(file["id"])} for file in each["attachments"]]

    def _link(self, file_id):
        return f"http://{self.origin}/attachments/{file_id}?hm={self._signature}"

    async def _download(self, request):
        if request.query.get("hm") != self._signature:
            raise web.HTTPNotFound
        return await self.serve_file(request, request.match_info["id"])

    def message(self, room, person, content, **fields):
        """A message as history gives it: with no guild_id, member or nonce."""
        mentioned = [self.people[id_] for id_ in re.findall(r"<@!?(\d+)>", content) if id_ in self.people]
        return {
            "id": self.new_id(),
            "channel_id": room,
            "type": 0,
            "author": self.user(person),
            "content": content.strip(),
            "timestamp": iso(),
            "edited_timestamp": None,
            "mentions": [self.user(other) for other in mentioned],
            "mention_roles": re.findall(r"<@&(\d+)>", content),
            "mention_everyone": False,
            "attachments": [],
            "embeds": [],
            "components": [],
            "pinned": False,
            "tts": False,
        } | fields

    def post(self, room, person, content, **fields):
        message = self.message(room, person, content, **fields)
        self.history[room][message["id"]] = message
        self.channels[room]["last_message_id"] = message["id"]
        if self.is_archived(room):
            self.set_archived(room, False)
        self.gateway.dispatch("MESSAGE_CREATE", self._live(message))
        return message

    def is_archived(self, room):
        return self.channels[room].get("thread_metadata", {}).get("archived", False)

    def guild_payload(self):
        permissions = VIEW | SEND | (READ_HISTORY if self.can_read_history else 0)
        role_ids = {role for person in self.people.values() for role in person.roles if role.isdigit()}
        roles = {id_: {"id": id_, "name": f"role-{id_}", "permissions": "0"} for id_ in role_ids}
        roles[self.guild] = {"id": self.guild, "name": "@everyone", "permissions": str(permissions)}
        roles[self.bot_role] |= {"name": self.bot.name, "managed": True, "tags": {"bot_id": self.bot.id}}
        rooms = [room for id_, room in self.channels.items() if "guild_id" in room and not self.is_archived(id_)]
        category = {"id": self.category, "type": 4, "name": "Text", "position": 0, "permission_overwrites": []}
        return {
            "id": self.guild,
            "name": "Loopback",
            "unavailable": False,
            "member_count": len(self.people),
            "roles": list(roles.values()),
            "members": [self.member(self.bot)],
            "channels": [category, *(room for room in rooms if "thread_metadata" not in room)],
            "threads": [room for room in rooms if "thread_metadata" in room and self.can_see(room["id"])],
        }

    def _add_channel(self, kind, **fields):
        channel = {"id": self.new_id(), "type": kind, "last_message_id": None} | fields
        self.channels[channel["id"]], self.history[channel["id"]] = channel, {}
        return channel

    def _live(self, message):
        if "guild_id" not in self.channels[message["channel_id"]]:
            return message
        member = {} if "webhook_id" in message else {"member": self.member(self.people[message["author"]["id"]])}
        return {**message, "guild_id": self.guild, **member}

    def _interact(self, room, person, kind, data):
        id_, token, channel = self.new_id(), secrets.token_hex(16), self.channels[room]
        self.interactions[id_] = {"token": token, "type": kind, "began": time.monotonic(), "answer": None}
        self.interactions[id_]["room"] = room
        who = {"guild_id": self.guild, "member": self.member(person)}
        event = {"id": id_, "token": token, "type": kind, "data": data, "channel_id": room, "channel": channel}
        self.gateway.dispatch(
            "INTERACTION_CREATE", event | (who if "guild_id" in channel else {"user": self.user(person)})
        )
