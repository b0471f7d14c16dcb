"""A Bot API server on 127.0.0.1 that refuses what Telegram refuses."""

import itertools
import math
import re
import time

from aiohttp import web

from tests.loopback.platform import VOICE_SECONDS, Person, Place, files_of
from tests.loopback.telegram_api import BotApi
from tests.loopback.telegram_checks import units

_ids = itertools.count(100_001)  # shared, so that two servers never use one id
ANONYMOUS = Person("1087968824", "Group", is_bot=True)
SERVICE = Person("777000", "Telegram")
NEWS = {"id": -1009, "type": "channel", "title": "News"}


class Telegram(BotApi):
    name = "telegram"
    lacks = frozenset({"history", "thread history", "idempotency"})

    def __init__(self):
        super().__init__()
        number = next(_ids)
        self.token = f"{number}:AAloopback{number}TokenOfNoRealBot_xyz"
        self.me = {"id": number, "is_bot": True, "first_name": "Baton", "username": f"baton{number}_bot"}

    async def __aenter__(self):
        app = web.Application(client_max_size=50_100_000)
        app.router.add_route("*", "/bot{token}/{method}", self._handle)
        app.router.add_get("/file/bot{token}/files/{id}", self._download)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exc):
        await self.drop_connections()
        await self._runner.cleanup()

    def settings(self):
        return {"type": "telegram", "token": self.token, "apiUrl": self.url}

    def adapter(self, name):
        from channels.telegram.channel import TelegramChannel

        return TelegramChannel(name, self.token, self.url)

    @property
    def connected(self):
        return self._poll is not None or time.monotonic() - self._polled_at < 0.2

    # What people do

    def person(self, name, *, is_bot=False, roles=()):
        person = Person(str(next(_ids)), name, is_bot, tuple(roles))
        self._people[self._user(person)["username"].lower()] = person.id
        return person

    def dm(self, person):
        self._chats.setdefault(person.id, {"id": int(person.id), "type": "private", "first_name": person.name})
        return Place(person.id, direct=True)

    def group(self):
        chat = f"-100{next(_ids)}"
        self._chats[chat] = {"id": int(chat), "type": "supergroup", "title": "Team"}
        return Place(chat)

    def channel_messages(self):
        """The supergroup that holds all direct messages to a channel."""
        group = self.group()
        self._chats[group.chat]["is_direct_messages"] = True
        return group

    def topic_of(self, channel_messages, person):
        """Where that subscriber writes to the channel."""
        place = Place(channel_messages.chat, f"direct-{(number := 2**40 + int(person.id))}")
        self._direct_topics[place] = {"topic_id": number, "user": self._user(person)}
        return place

    async def thread(self, group, person, root_text):
        if not group.direct:
            self._chats[group.chat]["is_forum"] = True
        root = self.post(group, person, forum_topic_created={"name": root_text[:128], "icon_color": 7322096})
        root.update(message_thread_id=root["message_id"], is_topic_message=True)
        return Place(group.chat, str(root["message_id"]), direct=group.direct)

    def channel_post(self, group, text):
        """Copy a channel's post into its linked group, and return the Place of its comments."""
        origin = {"type": "channel", "chat": NEWS, "message_id": 1, "date": 1}
        post = self.post(group, SERVICE, text=text, sender_chat=NEWS, forward_origin=origin, is_automatic_forward=True)
        return Place(group.chat, f"post-{post['message_id']}")

    async def edit(self, place, person, message_id, text=None, mention=False, **fields):
        """Change a person's message, as its author does."""
        old = self._messages[place.chat, str(message_id)]
        assert old["from"]["id"] == int(person.id)
        text = f"@{self.me['username']} {text}" if mention else text
        words = {} if text is None else self._words(text, "text" not in old)
        new = {key: value for key, value in old.items() if not (words and key.endswith("entities"))}
        self._messages[place.chat, str(message_id)] = new = {**new, "edit_date": int(time.time()), **words, **fields}
        self.push(edited_message=new)

    async def forward(self, place, person, text, origin="Bo", attach=None):
        """Forward somebody's words, and return the id. A comment is a message of its own, sent before it."""
        media = self.media(*files_of(attach)[0]) if attach else {}
        source = {"type": "hidden_user", "sender_user_name": origin, "date": 1}
        return str(self.post(place, person, forward_origin=source, **media, **self._words(text, media))["message_id"])

    def remove(self, place, message_id):
        """Delete a person's message. Telegram tells no bot."""
        del self._messages[place.chat, str(message_id)]

    async def say(self, place, person, text, *, mention=False, mention_other=None, reply_to=None, attach=None, at=None):
        names = [self.me["username"]] * mention + ([self._user(mention_other)["username"]] if mention_other else [])
        text = " ".join([*(f"@{name}" for name in names), text]).strip()
        files, when = files_of(attach), {} if at is None else {"date": int(at)}
        words = self._words(text, bool(files))
        album = {"media_group_id": str(next(_ids))} if len(files) > 1 else {}
        first, *others = [self.media(*file) for file in files] or [{}]
        message = self.post(place, person, reply_to=reply_to, **first, **words, **album, **when)
        for media in others:
            self.post(place, person, reply_to=reply_to, **media, **album, **when)
        return str(message["message_id"])

    def _words(self, text, is_caption):
        entities = [
            {
                "type": "mention" if found[0][0] == "@" else "bot_command",
                "offset": units(text[: found.start()]),
                "length": units(found[0]),
            }
            for found in re.finditer(r"(?<!\S)(@\w+|/\w+(@\w+)?(?![\w/]))", text)
        ]
        words = {"caption": text, "caption_entities": entities} if is_caption else {"text": text, "entities": entities}
        return {key: value for key, value in words.items() if value}

    def media(self, name, content, media_type):
        """A message's field for this file. A JPEG goes as a photo, which loses its name and gains a thumbnail."""
        file = self._keep(name, content, media_type)
        if media_type == "image/jpeg":
            thumbnail = self._keep(name, b"a thumbnail", media_type)
            return {"photo": [{**thumbnail, "width": 90, "height": 60}, {**file, "width": 1280, "height": 853}]}
        if media_type == "audio/ogg":
            return {"voice": {**file, "mime_type": media_type, "duration": VOICE_SECONDS}}
        file |= {"file_name": name, "mime_type": media_type}
        return {"audio": {**file, "duration": VOICE_SECONDS}} if media_type.startswith("audio/") else {"document": file}

    def _keep(self, name, content, media_type):
        self.files[file_id := f"file{next(_ids)}"] = name, content, media_type
        return {"file_id": file_id, "file_unique_id": file_id, "file_size": len(content)}

    async def command(self, place, person, name, arguments="", attach=None):
        aim = "" if place.direct else f"@{self.me['username']}"
        return await self.say(place, person, f"/{name}{aim} {arguments}", attach=attach)

    async def press(self, shown, person, label):
        self.unanswered_presses.add(query := str(next(_ids)))
        press = {"id": query, "from": self._user(person), "chat_instance": shown.chat, "data": shown.buttons[label]}
        self.push(callback_query={**press, "message": self._messages[shown.chat, shown.id]})

    async def service_events(self, place, person):
        old = self._message(place, self._user(person), text="an old message")
        self.push(edited_message={**old, "link_preview_options": {"url": "https://example.com"}})
        self.post(place, person, pinned_message=old)
        if not place.direct:
            self.post(place, person, new_chat_members=[self._user(person)])
            self.post(place, person, new_chat_title="A new title")
            self.post(place, person, left_chat_member=self._user(person))

    async def drop_connections(self):
        for transport in list(self._transports):
            transport.abort()
        self._polled_at = -math.inf

    def post(self, place, person, **fields):
        """Deliver a message with any fields of the Bot API's, and return it."""
        message = self._message(place, self._user(person), **fields)
        self.push(message=message)
        return message

    def push(self, **update):
        """Deliver any update."""
        if not self._allowed_updates or update.keys() & set(self._allowed_updates):
            self.updates.append({"update_id": next(self._update_ids), **update})
            if self._poll and not self._poll.done():
                self._poll.set_result("updates")

    def migrate(self, group, person):
        """Give a group a new id, as becoming a supergroup does."""
        new = self.group()
        self._moved[group.chat] = int(new.chat)
        self.post(group, person, migrate_to_chat_id=int(new.chat))
        self.post(new, person, migrate_from_chat_id=int(group.chat))
        return new

    def restart_update_ids(self):
        """What an idle week does."""
        self._update_ids = itertools.count(7)

    def _user(self, person):
        username = re.sub(r"\W", "_", person.name, flags=re.ASCII)
        return {"id": int(person.id), "is_bot": person.is_bot, "first_name": person.name, "username": username}

    def _message(self, place, user, reply_to=None, **fields):
        if place.direct:
            self._chats.setdefault(place.chat, {"id": int(place.chat), "type": "private"})
        chat = self._chats.setdefault(place.chat, {"id": int(place.chat), "type": "supergroup", "title": "Team"})
        number = next(self._message_ids[place.chat])
        message = {"message_id": number, "date": int(time.time()), "chat": chat, "from": user}
        post = place.thread[5:] if (place.thread or "").startswith("post-") else None
        # Only in a forum does a topic's message reply to the topic's creation.
        implied = post or (None if place.direct else place.thread)
        if replied := self._messages.get((place.chat, reply_to or implied)):
            message["reply_to_message"] = {key: value for key, value in replied.items() if key != "reply_to_message"}
        if chat.get("is_direct_messages"):
            message["direct_messages_topic"] = self._direct_topics[place]
        elif place.thread and not post:
            message.update(message_thread_id=int(place.thread), is_topic_message=True)
        elif replied and not place.direct:
            message["message_thread_id"] = replied.get("message_thread_id", replied["message_id"])
        message.update(fields)
        self._messages[place.chat, str(number)] = message
        return message
