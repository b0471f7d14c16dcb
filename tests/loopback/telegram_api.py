"""The Bot API's methods, as the loopback Telegram serves them."""

import asyncio
import itertools
import json
import math
import re
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress

from aiohttp import web

from tests.loopback.platform import Place, Platform, Shown
from tests.loopback.telegram_checks import ApiError, check_photo, check_text, read_rich, units

JITTER = 0.1
SENDS = {"sendMessage", "sendRichMessage", "sendDocument", "sendPhoto", "sendVoice", "sendAudio"}
FILE = {"file_id": "file", "file_unique_id": "file"}
REACTIONS = {"👍", "👎", "❤", "🔥", "🤔", "👀", "👌", "⚡"}  # some of the fixed list, which lacks ✅


class BotApi(Platform):
    """The bot's side of the server. `Telegram` adds what people do."""

    def __init__(self):
        super().__init__()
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
        self.lacking = set()  # methods that the server is too old for
        self.errors = defaultdict(list)  # method -> an ApiError for each of its next calls
        self.called_at = defaultdict(list)  # by method
        self.drafts = []  # (Place, draft id, text) of each frame
        self.reactions = {}  # (chat, message id) -> emoji
        self.fetched = []  # addresses that Telegram would fetch, for a link's preview or as media
        self.sent = {}  # (chat, message id) of a Shown -> the Bot API's message
        self.silent = []  # each Shown that rang no phone
        self.tables = []  # each native table, as rows of texts

    async def _handle(self, request):
        method, transport = request.match_info["method"], request.transport
        self.calls[method] += 1
        self.called_at[method].append(time.monotonic())
        form = {**request.query, **await request.post()}
        try:
            if request.match_info["token"] != self.token or not self.token_valid:
                raise ApiError("Unauthorized", 401, fault=False)
            if method in self.lacking or not hasattr(self, f"_api_{method}"):
                raise ApiError("Not Found: method not found", 404, fault=method not in self.lacking)
            if self.errors[method]:
                raise self.errors[method].pop(0)
            sends = method in SENDS
            if self.fail_sends_with and (sends or method in ("editMessageText", "sendMessageDraft")):
                if self.fail_sends_with == 429:
                    raise ApiError("Too Many Requests: retry after 1", 429, fault=False, retry_after=1)
                if self.fail_sends_with == 403:
                    raise ApiError("Forbidden: bot was blocked by the user", 403, fault=False)
                return web.Response(status=self.fail_sends_with, text="<html>nginx</html>", content_type="text/html")
            if method == "getUpdates":
                self._transports.add(transport)
            result = await getattr(self, f"_api_{method}")(form)
        except ApiError as error:
            if error.fault:
                self.refusals.append(f"{method}: {error}")
            body = {"ok": False, "error_code": error.status, "description": str(error)}
            extra = {"parameters": error.parameters} if error.parameters else {}
            headers = {"Retry-After": str(pause)} if (pause := error.parameters.get("retry_after")) else {}
            return web.json_response(body | extra, status=error.status, headers=headers)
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
        text, entities = self._text(form)
        self._preview_links(form, text, entities)
        return self._show(form, text, entities, text=text)

    async def _api_sendMessageDraft(self, form):
        place, (text, _) = self._place(form), self._text(form)
        if not place.direct:
            raise ApiError("Bad Request: TEXTDRAFT_PEER_INVALID")
        if not int(form["draft_id"]):
            raise ApiError("Bad Request: RANDOM_ID_INVALID")
        self.drafts.append((place, int(form["draft_id"]), text))
        return True

    async def _api_sendRichMessage(self, form):
        if self.refuse_formatting:
            raise ApiError("Bad Request: can't parse InputRichBlock", fault=False)
        text, tables, fetched = read_rich(rich := json.loads(form["rich_message"]))
        message = self._show(form, text, [], rich_message={"blocks": rich.get("blocks", [])})
        self.shown[-1].formatted = True
        self.tables += tables
        self.fetched += fetched
        return message

    async def _api_sendDocument(self, form):
        file = self._upload(form, "document")
        return self._show(form, form.get("caption", ""), [], file, document={**FILE, "file_name": file[0]})

    async def _api_sendPhoto(self, form):
        check_photo((file := self._upload(form, "photo"))[1])
        return self._show(form, form.get("caption", ""), [], file, photo=[{**FILE, "width": 1, "height": 1}])

    async def _api_sendVoice(self, form):
        return self._show(form, form.get("caption", ""), [], self._upload(form, "voice"), voice={**FILE, "duration": 1})

    async def _api_sendAudio(self, form):
        return self._show(form, form.get("caption", ""), [], self._upload(form, "audio"), audio={**FILE, "duration": 1})

    async def _api_setMessageReaction(self, form):
        key = self._place(form).chat, form["message_id"]
        emoji = [each["emoji"] for each in json.loads(form.get("reaction", "[]"))]
        if key not in self._messages:
            raise ApiError("Bad Request: message to react not found", fault=False)
        if len(emoji) > 1 or not set(emoji) <= REACTIONS:
            raise ApiError("Bad Request: REACTION_INVALID")
        self.reactions.pop(key, None)
        if emoji:
            self.reactions[key] = emoji[0]
        return True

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
        self._preview_links(form, text, entities)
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
        if self._chats[chat]["type"] != "private" and not self._chats[chat].get("is_forum"):
            thread = None  # ignored, so only a reply lands under a post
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

    def _reply(self, form, place):
        """The id of the message that is replied to, and the place that the reply then shows in."""
        reply = json.loads(form.get("reply_parameters", "{}"))
        replied = self._messages.get((place.chat, str(reply.get("message_id"))))
        if replied is None:
            if reply and not reply.get("allow_sending_without_reply"):
                raise ApiError("Bad Request: message to be replied not found", fault=False)
            return None, place
        root = str(replied.get("message_thread_id", replied["message_id"]))
        is_post = self._messages.get((place.chat, root), {}).get("is_automatic_forward")
        return str(replied["message_id"]), Place(place.chat, f"post-{root}") if is_post else place

    def _upload(self, form, field):
        with form[field].file as upload:
            file = form[field].filename, upload.read()
        if not file[1]:
            raise ApiError("Bad Request: file must be non-empty")
        if units(form.get("caption", "")) > 1024:
            raise ApiError("Bad Request: message caption is too long")
        return file

    def _preview_links(self, form, text, entities):
        if not json.loads(form.get("link_preview_options", "{}")).get("is_disabled"):
            self.fetched += re.findall(r"https?://\S+", " ".join([text, *(each.get("url", "") for each in entities)]))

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

    def _show(self, form, words, entities, file=None, **fields):
        (reply_to, place), buttons = self._reply(form, self._destination(form)), self._buttons(form)
        self._count_against_rates(place.chat)
        message = self._message(place, self.me, reply_to, **fields)
        shown = Shown(str(message["message_id"]), place.chat, place.thread, words, file=file)
        self._write(shown, words, entities, buttons)
        self._shown[place.chat, shown.id] = shown
        self.sent[place.chat, shown.id] = message
        self.shown.append(shown)
        if form.get("disable_notification", "").lower() == "true":
            self.silent.append(shown)
        return message

    def _write(self, shown, text, entities, buttons):
        shown.text, shown.formatted, shown.buttons = text, bool(entities), buttons
        shown.versions.append(text)
        self.entities[shown.chat, shown.id] = entities
        shown.pings = [
            self._people[name] for name in re.findall(r"(?<!\w)@(\w+)", text.lower()) if name in self._people
        ]
        shown.pings += re.findall(r"tg://user\?id=(\d+)", " ".join(entity.get("url", "") for entity in entities))
