"""A Bot API server on 127.0.0.1 that refuses what Telegram refuses."""

import asyncio
import itertools
import json
import math
import re
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress

from aiohttp import web

from tests.loopback.platform import VOICE_SECONDS, Person, Place, Platform, Shown, files_of

_ids = itertools.count(100_001)  # shared, so that two servers never use one id
JITTER = 0.1
ENTITY_TYPES = {"bold", "italic", "underline", "strikethrough", "spoiler", "code", "pre", "text_link", "url"}
ENTITY_TYPES |= {"blockquote", "expandable_blockquote", "mention", "text_mention", "custom_emoji", "date_time"}


class ApiError(Exception):
    """`fault` marks a request that was malformed, too long or too fast."""

    def __init__(self, description, status=400, *, fault=True, **parameters):
        super().__init__(description)
        self.status, self.fault, self.parameters = status, fault, parameters


def units(text):
    return len(text.encode("utf-16-le")) // 2


def check_text(text, entities):
    if not text.strip():
        raise ApiError("Bad Request: message text is empty")
    if units(text) > 4096:
        raise ApiError("Bad Request: message is too long")
    if len(entities) > 100:
        raise ApiError("Bad Request: ENTITIES_TOO_LONG")
    edges = {0, *itertools.accumulate(map(units, text))} if entities else ()
    for entity in entities:
        if entity["type"] not in ENTITY_TYPES:
            raise ApiError("Bad Request: can't parse MessageEntity: Unsupported type specified")
        if entity["length"] <= 0 or entity["offset"] not in edges or entity["offset"] + entity["length"] not in edges:
            raise ApiError(f"Bad Request: can't parse entities: {entity} is out of bounds or inside a UTF-16 symbol")
        if entity["type"] == "text_link" and not re.match(r"(https?|tg|ton)://\S+$", entity.get("url", ""), re.I):
            raise ApiError(f"Bad Request: entity URL '{entity.get('url')}' is invalid: Wrong HTTP URL")


class Telegram(Platform):
    name = "telegram"

    def __init__(self):
        super().__init__()
        number = next(_ids)
        self.token = f"{number}:AAloopback{number}TokenOfNoRealBot_xyz"
        self.me = {"id": number, "is_bot": True, "first_name": "Baton", "username": f"baton{number}_bot"}
        self.privacy_mode = False
        self.webhook = False
        self.hang_polls = False  # a poll that starts now gets no answer, ever
        self.hang_sends = False  # sends take effect and get no answer
        self.blocked = set()  # chat ids
        self.calls = Counter()  # by method
        self.updates = deque()  # not yet acknowledged
        self.unanswered_presses = set()
        self.entities = {}  # (chat, message id) of a Shown -> its entities
        self._chats, self._people, self._moved = {}, {}, {}
        self._direct_topics = {}  # by Place
        self._messages, self._shown = {}, {}  # by (chat, message id)
        self._message_ids = defaultdict(lambda: itertools.count(2))
        self._update_ids = itertools.count(500_000)
        self._allowed_updates = []
        self._sent_at = defaultdict(deque)
        self._transports = set()
        self._poll = None  # the future that the open poll waits on
        self._polled_at = -math.inf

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

    def adapter(self, name, **timeouts):
        from channels.telegram.channel import TelegramChannel

        return TelegramChannel(name, self.token, self.url, **timeouts)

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
        self._chats[group.chat]["is_forum"] = True
        root = self.post(group, person, forum_topic_created={"name": root_text[:128], "icon_color": 7322096})
        root.update(message_thread_id=root["message_id"], is_topic_message=True)
        return Place(group.chat, str(root["message_id"]))

    async def say(self, place, person, text, *, mention=False, mention_other=None, reply_to=None, attach=None, at=None):
        names = [self.me["username"]] * mention + ([self._user(mention_other)["username"]] if mention_other else [])
        text = " ".join([*(f"@{name}" for name in names), text]).strip()
        entities = [
            {
                "type": "mention" if found[0][0] == "@" else "bot_command",
                "offset": units(text[: found.start()]),
                "length": units(found[0]),
            }
            for found in re.finditer(r"(?<!\S)(@\w+|/\w+(@\w+)?(?![\w/]))", text)
        ]
        files, when = files_of(attach), {} if at is None else {"date": int(at)}
        words = {"caption": text, "caption_entities": entities} if files else {"text": text, "entities": entities}
        words = {key: value for key, value in words.items() if value}
        album = {"media_group_id": str(next(_ids))} if len(files) > 1 else {}
        first, *others = [self.media(*file) for file in files] or [{}]
        message = self.post(place, person, reply_to=reply_to, **first, **words, **album, **when)
        for media in others:
            self.post(place, person, reply_to=reply_to, **media, **album, **when)
        return str(message["message_id"])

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
        mention = f"@{self.me['username']}"
        entities = [{"type": "mention", "offset": 0, "length": len(mention)}]
        self.push(edited_message={**old, "text": f"{mention} edited", "entities": entities, "edit_date": old["date"]})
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
        if replied := self._messages.get((place.chat, reply_to or place.thread)):
            message["reply_to_message"] = {key: value for key, value in replied.items() if key != "reply_to_message"}
        if chat.get("is_direct_messages"):
            message["direct_messages_topic"] = self._direct_topics[place]
        elif place.thread:
            message.update(message_thread_id=int(place.thread), is_topic_message=True)
        elif reply_to and not place.direct:
            message["message_thread_id"] = int(reply_to)
        message.update(fields)
        self._messages[place.chat, str(number)] = message
        return message

    # The Bot API

    async def _handle(self, request):
        method, transport = request.match_info["method"], request.transport
        self.calls[method] += 1
        form = {**request.query, **await request.post()}
        try:
            if request.match_info["token"] != self.token or not self.token_valid:
                raise ApiError("Unauthorized", 401, fault=False)
            if not hasattr(self, f"_api_{method}"):
                raise ApiError("Not Found", 404)
            sends = method in ("sendMessage", "sendDocument")
            if self.fail_sends_with and (sends or method == "editMessageText"):
                if self.fail_sends_with == 429:
                    raise ApiError("Too Many Requests: retry after 1", 429, fault=False, retry_after=1)
                return web.Response(status=self.fail_sends_with, text="<html>nginx</html>", content_type="text/html")
            if method == "getUpdates":
                self._transports.add(transport)
            result = await getattr(self, f"_api_{method}")(form)
        except ApiError as error:
            if error.fault:
                self.refusals.append(f"{method}: {error}")
            body = {"ok": False, "error_code": error.status, "description": str(error)}
            extra = {"parameters": error.parameters} if error.parameters else {}
            return web.json_response(body | extra, status=error.status)
        finally:
            self._transports.discard(transport)
        if sends and self.hang_sends:
            await asyncio.Future()
        if sends and self.lose_receipts:
            self.lose_receipts -= 1
            transport.abort()
        return web.json_response({"ok": True, "result": result})

    async def _download(self, request):
        if request.match_info["token"] != self.token:
            raise web.HTTPNotFound
        return await self.serve_file(request, request.match_info["id"])

    async def _api_getFile(self, form):
        if (file_id := form["file_id"]) not in self.files:
            raise ApiError("Bad Request: invalid file_id", fault=False)
        if len(self.files[file_id][1]) > 20 * 2**20:
            raise ApiError("Bad Request: file is too big", fault=False)
        return {"file_id": file_id, "file_unique_id": file_id, "file_path": f"files/{file_id}"}

    async def _api_getMe(self, form):
        return {**self.me, "can_join_groups": True, "can_read_all_group_messages": not self.privacy_mode}

    async def _api_getWebhookInfo(self, form):
        url = "https://hooks.example/secret-path" if self.webhook else ""
        return {"url": url, "has_custom_certificate": False, "pending_update_count": len(self.updates)}

    async def _api_setMyCommands(self, form):
        commands = json.loads(form["commands"])
        if len(commands) > 100 or not all(
            re.fullmatch(r"[a-z0-9_]{1,32}", item["command"]) and 1 <= len(item["description"]) <= 256
            for item in commands
        ):
            raise ApiError("Bad Request: BOT_COMMAND_INVALID")
        self.menu = [item["command"] for item in commands]
        return True

    async def _api_getUpdates(self, form):
        if self.webhook:
            raise ApiError("Conflict: can't use getUpdates method while webhook is active", 409, fault=False)
        if self.hang_polls:
            await asyncio.Future()
        if "allowed_updates" in form:
            self._allowed_updates = json.loads(form["allowed_updates"])
        if self._poll and not self._poll.done():
            self._poll.set_result("conflict")
        offset = int(form.get("offset", 0))
        self._forget_before(offset)
        if not self.updates and (seconds := int(form.get("timeout", 0))):
            await self._wait_for_updates(seconds)
            self._forget_before(offset)
        self._polled_at = time.monotonic()
        return list(itertools.islice(self.updates, min(int(form.get("limit", 100)), 100)))

    def _forget_before(self, offset):
        while self.updates and self.updates[0]["update_id"] < offset:
            self.updates.popleft()

    async def _wait_for_updates(self, seconds):
        self._poll = poll = asyncio.get_running_loop().create_future()
        try:
            with suppress(TimeoutError):
                if await asyncio.wait_for(poll, seconds) == "conflict":
                    raise ApiError("Conflict: terminated by other getUpdates request", 409, fault=False)
        finally:
            if self._poll is poll:
                self._poll = None

    async def _api_sendMessage(self, form):
        place, (text, entities), buttons = self._destination(form), self._text(form), self._buttons(form)
        return self._show(place, text, entities, buttons, None, text=text)

    async def _api_sendDocument(self, form):
        place, buttons, caption = self._destination(form), self._buttons(form), form.get("caption", "")
        with form["document"].file as upload:
            file = form["document"].filename, upload.read()
        if not file[1]:
            raise ApiError("Bad Request: file must be non-empty")
        if units(caption) > 1024:
            raise ApiError("Bad Request: message caption is too long")
        document = {"file_id": "file", "file_unique_id": "file", "file_name": file[0]}
        return self._show(place, caption, [], buttons, file, document=document)

    async def _api_editMessageText(self, form):
        key = self._place(form).chat, form["message_id"]
        shown = self._shown.get(key)
        if shown is None or shown.deleted:
            raise ApiError("Bad Request: message to edit not found", fault=False)
        if shown.file:
            raise ApiError("Bad Request: there is no text in the message to edit")
        (text, entities), buttons = self._text(form), self._buttons(form)
        if (text, entities, buttons) == (shown.text, self.entities[key], shown.buttons):
            raise ApiError("Bad Request: message is not modified: content and reply markup are the same", fault=False)
        self._count_against_rates(shown.chat)
        self._write(shown, text, entities, buttons)
        self._messages[key]["text"] = text
        return self._messages[key]

    async def _api_deleteMessage(self, form):
        shown = self._shown.get((self._place(form).chat, form["message_id"]))
        if shown is None or shown.deleted:
            raise ApiError("Bad Request: message to delete not found", fault=False)
        shown.deleted = True
        return True

    async def _api_sendChatAction(self, form):
        general = form.get("message_thread_id") == "1"
        place = self._place({"chat_id": form["chat_id"]} if general else form)
        if self._chats[place.chat].get("is_direct_messages"):
            raise ApiError("Bad Request: chat actions can't be sent to channel direct messages chats")
        if place.thread or general or not self._chats[place.chat].get("is_forum"):
            self.busy_signs.append((place.chat, place.thread))
        return True

    async def _api_answerCallbackQuery(self, form):
        if form["callback_query_id"] not in self.unanswered_presses:
            raise ApiError("Bad Request: query is too old and response timeout expired", fault=False)
        self.unanswered_presses.remove(form["callback_query_id"])
        return True

    def _place(self, form):
        chat, thread = form["chat_id"], form.get("message_thread_id")
        if chat in self._moved:
            moved = "Bad Request: group chat was upgraded to a supergroup chat"
            raise ApiError(moved, fault=False, migrate_to_chat_id=self._moved[chat])
        if chat in self.blocked:
            raise ApiError("Forbidden: bot was blocked by the user", 403, fault=False)
        if chat not in self._chats:
            raise ApiError("Bad Request: chat not found", fault=False)
        if thread and "forum_topic_created" not in self._messages.get((chat, thread), ()):
            raise ApiError("Bad Request: message thread not found")
        return Place(chat, thread, direct=self._chats[chat]["type"] == "private")

    def _destination(self, form):
        place = self._place(form)
        if not self._chats[place.chat].get("is_direct_messages"):
            return place
        if "direct_messages_topic_id" not in form:
            raise ApiError("Bad Request: channel direct messages topic must be specified")
        if (topic := Place(place.chat, f"direct-{form['direct_messages_topic_id']}")) not in self._direct_topics:
            raise ApiError("Bad Request: topic not found")
        return topic

    def _text(self, form):
        text, entities = form.get("text", ""), json.loads(form.get("entities", "[]"))
        if self.refuse_formatting and (entities or "parse_mode" in form):
            raise ApiError("Bad Request: can't parse entities", fault=False)
        check_text(text, entities)
        return text, entities

    def _buttons(self, form):
        rows = json.loads(form.get("reply_markup", "{}")).get("inline_keyboard", [])
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        if not all(1 <= len(data.encode()) <= 64 for data in buttons.values()):
            raise ApiError("Bad Request: BUTTON_DATA_INVALID")
        return buttons

    def _count_against_rates(self, chat):
        if not self.enforce_rates:
            return
        now = time.monotonic()
        limits = [("bot", 30, 1), (chat, 1, 1), *([(chat, 20, 60)] if chat.startswith("-") else [])]
        for limit in limits:
            times, (_, count, seconds) = self._sent_at[limit], limit
            while times and times[0] <= now - seconds + JITTER:
                times.popleft()
            if len(times) >= count:
                pause = math.ceil(times[0] + seconds - now)
                raise ApiError(f"Too Many Requests: retry after {pause}", 429, retry_after=pause)
        for limit in limits:
            self._sent_at[limit].append(now)

    def _show(self, place, words, entities, buttons, file, **fields):
        self._count_against_rates(place.chat)
        message = self._message(place, self.me, **fields)
        shown = Shown(str(message["message_id"]), place.chat, place.thread, words, file=file)
        self._write(shown, words, entities, buttons)
        self._shown[place.chat, shown.id] = shown
        self.shown.append(shown)
        return message

    def _write(self, shown, text, entities, buttons):
        shown.text, shown.formatted, shown.buttons = text, bool(entities), buttons
        shown.versions.append(text)
        self.entities[shown.chat, shown.id] = entities
        shown.pings = [
            self._people[name] for name in re.findall(r"(?<!\w)@(\w+)", text.lower()) if name in self._people
        ]
        shown.pings += re.findall(r"tg://user\?id=(\d+)", " ".join(entity.get("url", "") for entity in entities))
