"""The Web API of the loopback Slack. It refuses what Slack refuses."""

import asyncio
import json
import re
import time
from collections import defaultdict
from decimal import Decimal
from xml.sax.saxutils import escape, unescape

from aiohttp import web

from tests.loopback.platform import Person, Place, Shown

_KINDS = {"public_channel": "channels", "private_channel": "groups", "im": "im", "mpim": "mpim"}
_METHOD_SCOPES = {
    "agents.sessions.setStatus": "chat:write",
    "assistant.threads.setStatus": "chat:write",
    **{f"chat.{verb}": "chat:write" for verb in ("postMessage", "update", "delete")},
    **{f"chat.{verb}Stream": "chat:write" for verb in ("start", "append", "stop")},
    "conversations.open": "im:write",
    "files.completeUploadExternal": "files:write",
    "files.delete": "files:write",
    "files.getUploadURLExternal": "files:write",
    "files.info": "files:read",
    "reactions.add": "reactions:write",
    "reactions.remove": "reactions:write",
    "users.info": "users:read",
}
SCOPES = {
    *_METHOD_SCOPES.values(),
    *(f"{kind}:{right}" for kind in _KINDS.values() for right in ("history", "read")),
    *("app_mentions:read", "commands"),
}
_RECEIPTS = {"chat.postMessage", "chat.startStream", "chat.stopStream", "files.completeUploadExternal"}
_SENDS = {*_RECEIPTS, "chat.update", "chat.appendStream"}
_A_MINUTE = {  # in the whole workspace
    **dict.fromkeys(("chat.startStream", "chat.stopStream", "reactions.remove"), 20),
    **dict.fromkeys(("agents.sessions.setStatus", "chat.update", "chat.delete", "reactions.add"), 50),
    **dict.fromkeys(("conversations.history", "conversations.info", "conversations.replies"), 50),
    **dict.fromkeys(("chat.appendStream", "files.info", "users.info"), 100),
    "assistant.threads.setStatus": 600,
}
_ADDRESS = re.compile(r"https?://[^\s<>()|\"]+")
_IMAGE = re.compile(r"(?<!\\)!\[[^\]]*\]\((https?://[^\s)]+)")
_PING = re.compile(r"<!(?:(here|channel|everyone)|subteam\^(\w+))[^>]*>|<@(\w+)[^>]*>")


class ApiError(Exception):
    def __init__(self, code, *, after=None, malformed=False, **extra):
        self.code, self.after, self.malformed, self.extra = code, after, malformed, extra


def _require(condition, code):
    if not condition:
        raise ApiError(code, malformed=True)


def _units(text):
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _parsed(value):
    return json.loads(value) if isinstance(value, str) else value


class WebApi:
    def __init__(self, slack):
        self.slack = slack
        self.calls = []  # (method, arguments) of every request
        self.history_pauses = []  # (from, until) of each wait that a read of history was told to make
        self.intercept = None  # called with (method, arguments); may raise ApiError
        self.page_size = 100  # Slack may give fewer than were asked for
        self.keeps_metadata = True
        self.reactions = set()  # (chat, ts, name)
        self.statuses = {}  # (chat, thread) -> the status line that shows there
        self.streams = {}  # (chat, ts) -> the Markdown so far of each open stream
        self.fetched = []  # each address that a message made Slack fetch
        self.unknown_methods = set()  # those that this server is too old for
        self.takes_tables = True
        self.upload_seconds = 0
        self._uploads = {}
        self._recent = defaultdict(list)
        self._allowance = {}

    async def handle(self, request):
        slack, method = self.slack, request.match_info["method"]
        body = await request.json() if request.content_type == "application/json" else await request.post()
        arguments = {**request.query, **body}
        self.calls.append((method, arguments))
        if method in _SENDS and slack.fail_sends_with:
            headers = {"Retry-After": "1"} if slack.fail_sends_with == 429 else {}
            return web.Response(
                status=slack.fail_sends_with, text="<h1>No</h1>", content_type="text/html", headers=headers
            )
        try:
            self._admit(method, request.headers.get("Authorization", "").removeprefix("Bearer "))
            if self.intercept:
                self.intercept(method, arguments)
            answer = await getattr(self, "_" + method.replace(".", "_"))(arguments)
        except ApiError as error:
            if error.malformed:
                slack.refusals.append(f"{method}: {error.code}")
            status, headers = (429, {"Retry-After": str(error.after)}) if error.after else (200, {})
            return web.json_response({"ok": False, "error": error.code, **error.extra}, status=status, headers=headers)
        if method in _RECEIPTS and slack.lose_receipts:
            slack.lose_receipts -= 1
            request.transport.abort()
        return web.json_response({"ok": True, **answer}, headers={"x-oauth-scopes": ",".join(sorted(slack.scopes))})

    async def upload(self, request):
        await asyncio.sleep(self.upload_seconds)
        self._uploads[request.match_info["file"]]["content"] = await request.read()
        return web.Response(text="OK")

    def _admit(self, method, token):
        slack = self.slack
        tokens = {slack.bot_token: slack.token_valid, slack.app_token: slack.app_token_valid}
        if not tokens.get(token):
            raise ApiError("invalid_auth" if token else "not_authed")
        if (token == slack.app_token) != (method == "apps.connections.open"):
            raise ApiError("not_allowed_token_type")
        if method in self.unknown_methods:
            raise ApiError("unknown_method")
        _require(hasattr(self, "_" + method.replace(".", "_")), "unknown_method")
        if method in _METHOD_SCOPES:
            self._need(_METHOD_SCOPES[method])
        if slack.enforce_rates and method in _A_MINUTE:
            now = time.monotonic()
            recent = self._recent[method] = [at for at in self._recent[method] if at > now - 59]
            if len(recent) >= _A_MINUTE[method]:
                if method in ("conversations.history", "conversations.replies"):
                    self.history_pauses.append((now, recent[0] + 60))
                raise ApiError("ratelimited", after=int(recent[0] + 60 - now), malformed=True)
            recent.append(now)

    def _count_post(self, chat):
        """One a second, and one in hand for jitter."""
        now = time.monotonic()
        left, then = self._allowance.get(chat, (2, now))
        left = min(2, left + now - then)
        if self.slack.enforce_rates:
            if left < 1:
                raise ApiError("ratelimited", after=1, malformed=True)
            self._allowance[chat] = (left - 1, now)

    def _need(self, scope):
        if scope not in self.slack.scopes:
            raise ApiError("missing_scope", needed=scope)

    def _chat(self, id, right=None):
        if not (chat := self.slack.chats.get(id)):
            raise ApiError("channel_not_found")
        if right:
            self._need(f"{_KINDS[chat['type']]}:{right}")
        if right != "read" and not chat.get("is_member", True):
            raise ApiError("not_in_channel")
        return id

    def _place(self, chat, thread):
        info = self.slack.chats[self._chat(chat)]
        if info.get("is_archived"):
            raise ApiError("is_archived")
        if thread is not None:
            if info.get("is_non_threadable"):
                raise ApiError("restricted_action_non_threadable_channel")
            if not (root := self.slack.find(chat, thread)):
                raise ApiError("invalid_thread_ts")
            _require("thread_ts" not in root, "invalid_thread_ts")
        return Place(chat, thread, direct=self.slack.chats[chat]["is_im"])

    def _own(self, arguments, *, streaming=False):
        chat = self._chat(arguments["channel"])
        if not (message := self.slack.find(chat, arguments["ts"])):
            raise ApiError("message_not_found")
        if message.get("bot_id") != self.slack.bot_id:
            raise ApiError("cant_update_message")
        if ((chat, message["ts"]) in self.streams) != streaming:
            raise ApiError("message_not_in_streaming_state" if streaming else "streaming_state_conflict")
        return message, next(shown for shown in self.slack.shown if (shown.chat, shown.id) == (chat, message["ts"]))

    def _page(self, items, field, arguments):
        start = int(arguments.get("cursor") or 0)
        end = start + min(int(arguments.get("limit", 100)), self.page_size)
        more = end < len(items)
        return {
            field: items[start:end],
            "has_more": more,
            "response_metadata": {"next_cursor": str(end) if more else ""},
        }

    def _message_page(self, chat, messages, arguments, root=None):
        oldest, latest = Decimal(arguments.get("oldest", 0)), Decimal(arguments.get("latest", "Infinity"))
        page = self._page([item for item in messages if oldest < Decimal(item["ts"]) < latest], "messages", arguments)
        # Every page of a thread starts with its root, whatever the range.
        page["messages"] = [self.slack.as_read(chat, item) for item in ([root] if root else []) + page["messages"]]
        if arguments.get("include_all_metadata") not in ("1", "true"):
            for message in page["messages"]:
                message.pop("metadata", None)
        return page

    def _render(self, arguments):
        """Check a message's content, and return its text, whether that is formatted, its buttons and its pings."""
        markdown, text, blocks = (arguments.get(field) for field in ("markdown_text", "text", "blocks"))
        _require(markdown is None or (text is None and blocks is None), "markdown_text_conflict")
        _require(_units(text or "") <= 40000, "msg_too_long")
        blocks = [{"type": "markdown", "text": markdown}] if markdown else _parsed(blocks) or []
        _require(blocks or (text or "").strip(), "no_text")
        _require(len(blocks) <= 50, "invalid_blocks")
        marked_up = "".join(block["text"] for block in blocks if block["type"] == "markdown")
        _require(_units(marked_up) <= 12000, "msg_too_long")
        if marked_up and self.slack.refuse_formatting:
            raise ApiError("invalid_blocks")
        self.fetched += _IMAGE.findall(marked_up)
        buttons = {}
        seen = "\n".join(filter(None, [self._block(block, buttons) for block in blocks])) if blocks else unescape(text)
        live = f"{marked_up} {text or ''}"
        pings = [group or user or "everyone" for _, group, user in _PING.findall(live)]
        if arguments.get("link_names") or arguments.get("parse") == "full":
            pings += ["everyone" for _ in re.findall(r"@(?:here|channel|everyone)\b", live)]
        return seen, bool(marked_up) or (not blocks and arguments.get("mrkdwn") is not False), buttons, pings

    def _block(self, block, buttons):
        match block["type"]:
            case "markdown":
                _require(block["text"].strip(), "invalid_blocks")
                return block["text"]
            case "rich_text":
                return "".join(span["text"] for section in block["elements"] for span in section["elements"])
            case "table":
                return self._table(block)
            case "context":
                _require(all(0 < len(item["text"]) <= 3000 for item in block["elements"]), "invalid_blocks")
                return " ".join(item["text"] for item in block["elements"])
            case "actions":
                elements = block["elements"]
                _require(0 < len({item["action_id"] for item in elements}) == len(elements) <= 25, "invalid_blocks")
                for item in elements:
                    _require(0 < len(item["text"]["text"]) <= 75 and 0 < len(item["value"]) <= 2000, "invalid_blocks")
                    buttons[item["text"]["text"]] = item["value"]
                return None
        raise ApiError("invalid_blocks", malformed=True)

    def _table(self, block):
        if not self.takes_tables or self.slack.refuse_formatting:
            raise ApiError("invalid_blocks")
        rows = [[cell["text"] if "text" in cell else self._block(cell, {}) for cell in row] for row in block["rows"]]
        fits = 0 < len(rows) <= 100 and max(map(len, rows)) <= 20 and len(block.get("column_settings", ())) <= 20
        _require(fits and all(map(all, rows)) and sum(len("".join(row)) for row in rows) <= 10000, "invalid_blocks")
        return "\n".join(" | ".join(row) for row in rows)

    def _stored(self, arguments, text):
        fields = {"text": escape(text), "blocks": _parsed(arguments.get("blocks")) or []}
        if metadata := _parsed(arguments.get("metadata")):
            _require({"event_type", "event_payload"} <= metadata.keys(), "invalid_metadata_schema")
            if self.keeps_metadata:
                fields["metadata"] = metadata
        return fields

    async def _show(self, place, arguments, file=None, **fields):
        text, formatted, buttons, pings = self._render(arguments)
        fields |= self._stored(arguments, text)
        self._count_post(place.chat)
        if self.statuses.get((place.chat, place.thread)) != "processing":
            self.statuses.pop((place.chat, place.thread), None)
        ts = await self.slack.write(place, self.slack.bot, **fields)
        self.slack.shown.append(
            Shown(ts, place.chat, place.thread, text, formatted, buttons, file, [text], pings=pings)
        )
        return ts

    async def _auth_test(self, arguments):
        slack, organisation = self.slack, self.slack.organisation
        where = {"team_id": organisation or slack.team, "is_enterprise_install": bool(organisation)}
        return {"user_id": slack.bot.id, "bot_id": slack.bot_id, **where}

    async def _auth_teams_list(self, arguments):
        teams = {self.slack.team, *(chat["context_team_id"] for chat in self.slack.chats.values())}
        return self._page([{"id": team} for team in sorted(teams)], "teams", arguments)

    async def _apps_connections_open(self, arguments):
        return {"url": self.slack.socket_url()}

    async def _users_info(self, arguments):
        if arguments["user"] not in self.slack.users:
            raise ApiError("user_not_found")
        return {"user": self.slack.users[arguments["user"]]}

    async def _users_conversations(self, arguments):
        types = arguments.get("types", "public_channel").split(",")
        for type in types:
            self._need(f"{_KINDS[type]}:read")
        chats = [chat for chat in self.slack.chats.values() if chat["type"] in types and chat.get("is_member", True)]
        if self.slack.organisation:
            _require("team_id" in arguments, "missing_argument")
            chats = [chat for chat in chats if chat["context_team_id"] == arguments["team_id"]]
        return self._page(chats, "channels", arguments)

    async def _conversations_info(self, arguments):
        return {"channel": self.slack.chats[self._chat(arguments["channel"], "read")]}

    async def _conversations_open(self, arguments):
        if arguments["users"] not in self.slack.users:
            raise ApiError("user_not_found")
        return {"channel": {"id": self.slack.dm(Person(arguments["users"], "")).chat}}

    async def _conversations_history(self, arguments):
        chat = self._chat(arguments["channel"], "history")
        newest_first = reversed(self.slack.history[chat])
        top = [item for item in newest_first if "thread_ts" not in item or item.get("subtype") == "thread_broadcast"]
        return self._message_page(chat, top, arguments)

    async def _conversations_replies(self, arguments):
        chat = self._chat(arguments["channel"], "history")
        if not (root := self.slack.find(chat, arguments["ts"])):
            raise ApiError("thread_not_found")
        replies = [item for item in self.slack.history[chat] if item.get("thread_ts") == root["ts"]]
        return self._message_page(chat, replies, arguments, root)

    async def _chat_postMessage(self, arguments):
        place = self._place(arguments["channel"], arguments.get("thread_ts"))
        ts = await self._show(place, arguments)
        if arguments.get("unfurl_links") is not False or arguments.get("unfurl_media") is not False:
            self.fetched += _ADDRESS.findall(json.dumps(arguments))
        return {"channel": place.chat, "ts": ts}

    async def _chat_update(self, arguments):
        _require(len(arguments.get("text", "").encode()) <= 4000, "msg_too_long")
        return await self._change(*self._own(arguments), arguments)

    async def _change(self, message, shown, arguments, **fields):
        before = dict(message)
        text, shown.formatted, shown.buttons, pings = self._render(arguments)
        message |= self._stored(arguments, text) | fields
        if text != shown.text:
            shown.versions.append(text)
        shown.text = text
        shown.pings += pings
        await self.slack.changed(shown.chat, message, before)
        return {"channel": shown.chat, "ts": shown.id}

    async def _chat_startStream(self, arguments):
        _require(arguments.get("thread_ts") and not {"blocks", "metadata"} & arguments.keys(), "invalid_arguments")
        place, text = self._place(arguments["channel"], arguments["thread_ts"]), arguments.get("markdown_text", "")
        for recipient in () if place.direct else ("recipient_user_id", "recipient_team_id"):
            _require(arguments.get(recipient), f"missing_{recipient}")
        ts = await self._show(place, {"markdown_text": text or "…"}, streaming_state="in_progress")
        self.streams[place.chat, ts] = text
        return {"channel": place.chat, "ts": ts}

    async def _chat_appendStream(self, arguments):
        message, shown = self._own(arguments, streaming=True)
        _require(arguments.get("markdown_text"), "no_text")
        self.streams[shown.chat, shown.id] += arguments["markdown_text"]
        return await self._change(message, shown, {"markdown_text": self.streams[shown.chat, shown.id]})

    async def _chat_stopStream(self, arguments):
        message, shown = self._own(arguments, streaming=True)
        text = self.streams[shown.chat, shown.id] + arguments.get("markdown_text", "")
        blocks = [{"type": "markdown", "text": text or "…"}, *_parsed(arguments.get("blocks", []))]
        whole = {"blocks": blocks, "metadata": arguments.get("metadata")}
        answer = await self._change(message, shown, whole, streaming_state="completed")
        del self.streams[shown.chat, shown.id]
        return answer

    async def _agents_sessions_setStatus(self, arguments):
        _require(arguments["status"] in ("active", "processing", "suspended", "closed"), "invalid_status")
        _require(arguments.get("thread_ts"), "thread_ts_required")
        shown = "processing" if arguments["status"] == "processing" else ""
        return await self._assistant_threads_setStatus(arguments | {"status": shown})

    async def _assistant_threads_setStatus(self, arguments):
        place = self._place(arguments["channel_id"], arguments["thread_ts"])
        self.statuses.pop((place.chat, place.thread), None)
        if arguments["status"]:
            self.statuses[place.chat, place.thread] = arguments["status"]
            self.slack.busy_signs.append((place.chat, place.thread))
        return {}

    async def _chat_delete(self, arguments):
        message, shown = self._own(arguments)
        self.slack.history[shown.chat].remove(message)
        shown.deleted = True
        return {}

    async def _reactions_add(self, arguments):
        chat = self._chat(arguments["channel"])
        if not (message := self.slack.find(chat, arguments["timestamp"])):
            raise ApiError("message_not_found")
        if (reaction := (chat, message["ts"], arguments["name"])) in self.reactions:
            raise ApiError("already_reacted")
        self.reactions.add(reaction)
        self.slack.busy_signs.append((chat, message.get("thread_ts")))
        return {}

    async def _reactions_remove(self, arguments):
        if (reaction := (arguments["channel"], arguments["timestamp"], arguments["name"])) not in self.reactions:
            raise ApiError("no_reaction")
        self.reactions.remove(reaction)
        return {}

    async def _files_getUploadURLExternal(self, arguments):
        _require(arguments.get("filename") and 0 < int(arguments["length"]) <= 2**30, "invalid_arguments")
        id = f"F{len(self._uploads):08d}"
        self._uploads[id] = {"name": arguments["filename"]}
        return {"file_id": id, "upload_url": f"{self.slack.url}/upload/{id}"}

    async def _files_completeUploadExternal(self, arguments):
        [file] = _parsed(arguments["files"])
        upload = self._uploads[file["id"]]
        _require("content" in upload and "ts" not in upload, "file_not_found")
        place = self._place(arguments["channel_id"], arguments.get("thread_ts"))
        files = [{"id": file["id"], "name": upload["name"]}]
        ts = await self._show(place, arguments, (upload["name"], upload["content"]), subtype="file_share", files=files)
        upload |= {"channel": place.chat, "ts": ts}
        return {"files": files}

    async def _files_info(self, arguments):
        if arguments["file"] not in self.slack.files:
            raise ApiError("file_deleted")
        return {"file": self.slack.file_info(arguments["file"])}

    async def _files_delete(self, arguments):
        upload = self._uploads.get(arguments["file"], {})
        if "ts" not in upload or not self.slack.find(upload["channel"], upload["ts"]):
            raise ApiError("file_not_found")
        return await self._chat_delete(upload)
