"""The loopback Discord's REST API, which refuses what the real one refuses."""

import asyncio
import json
import math
import re
import time

from aiohttp import web

from tests.loopback.platform import Shown, media_type_of

RATE, RATE_SECONDS, JITTER = 5, 5, 0.25
MAX_FILE = 10 << 20
SILENT, VOICE = 1 << 12, 1 << 13
MARKUP = re.compile(r"(?<!\\)[*`]|(?<![\\\w])_|~~|^#{1,3} |^> ", re.MULTILINE)


class ApiError(Exception):
    def __init__(self, status, code, message, headers=None, **extra):
        self.response = reply({"code": code, "message": message, **extra}, status, headers)


def reply(data, status=200, headers=None):
    # The SDK reads JSON only under this exact content type, with no charset.
    return web.Response(body=json.dumps(data).encode(), status=status, headers=headers, content_type="application/json")


def pings(body):
    allowed, content = body.get("allowed_mentions"), body.get("content") or ""
    allowed = {"parse": ["everyone", "users", "roles"]} if allowed is None else allowed
    parse = allowed.get("parse", [])
    found = ["everyone"] if "everyone" in parse and re.search("@(everyone|here)", content) else []
    for kind, pattern in (("users", r"<@!?(\d+)>"), ("roles", r"<@&(\d+)>")):
        found += [id_ for id_ in re.findall(pattern, content) if kind in parse or id_ in allowed.get(kind, ())]
    return found


def buttons_of(body):
    return [button for row in body.get("components") or () for button in row["components"]]


class RestApi:
    def __init__(self, discord):
        self.discord = discord
        self.requests = []  # (method, path, authorization)
        self.commands = []
        self.nonces = {}  # nonce -> (when it is forgotten, message); clear it to let the minutes pass
        self.windows = {}  # (method, channel) -> [when it ends, requests in it]
        self.fail_history_with = None
        self.identifies_left = 1000
        self.opened_dms = []  # the recipient of each request
        self.throttle_dms = 0  # this many of them get a 429
        self.is_invited = True
        self.interactions_url = None
        self.errors = []  # an ApiError for each of the next sends
        self.limited_until = 0  # the end of a global limit, by time.monotonic()
        self.upload_seconds = 0
        self.history_seconds = 0
        self.bodies = {}  # message id -> the request that made it

    def app(self):
        app = web.Application(middlewares=[self._guard])
        messages = "/channels/{room}/messages"
        app.add_routes(
            [
                web.get("/users/@me", self._me),
                web.get("/users/@me/guilds", self._guilds),
                web.get("/oauth2/applications/@me", self._application),
                web.post("/users/@me/channels", self._open_dm),
                web.get("/gateway/bot", self._gateway),
                web.get("/applications/{app}/commands", self._commands),
                web.put("/applications/{app}/commands", self._commands),
                web.post("/interactions/{id}/{token}/callback", self._callback),
                web.post("/webhooks/{app}/{token}", self._follow_up),
                web.patch("/webhooks/{app}/{token}/messages/{id}", self._edit_follow_up),
                web.put(messages + "/{id}/reactions/{emoji}/@me", self._react),
                web.delete(messages + "/{id}/reactions/{emoji}/@me", self._react),
                web.get("/guilds/{guild}/members/{id}", self._member),
                web.get("/channels/{room}", self._channel),
                web.get("/channels/{room}/threads/archived/public", self._archived),
                web.get("/channels/{room}/users/@me/threads/archived/private", self._archived_private),
                web.post("/channels/{room}/typing", self._typing),
                web.get(messages, self._history),
                web.post(messages, self._send),
                web.get(messages + "/{id}", self._one),
                web.patch(messages + "/{id}", self._edit),
                web.delete(messages + "/{id}", self._delete),
            ]
        )
        return app

    @web.middleware
    async def _guard(self, request, handler):
        discord, authorization = self.discord, request.headers.get("Authorization")
        self.requests.append((request.method, request.path.removeprefix("/api/v10"), authorization))
        try:
            known = authorization == f"Bot {discord.token}" and discord.token_valid
            if not known and "token" not in request.match_info:
                raise ApiError(401, 0, "401: Unauthorized")
            if (wait := self.limited_until - time.monotonic()) > 0 and "token" not in request.match_info:
                discord.refusals.append(f"globally limited: {request.method} {request.path}")
                headers = {"Retry-After": str(math.ceil(wait)), "X-RateLimit-Global": "true", "Via": "1.1 google"}
                raise ApiError(429, 0, "You are being rate limited.", headers, retry_after=wait, **{"global": True})
            if (room := request.match_info.get("room")) and room not in discord.channels:
                raise ApiError(404, 10003, "Unknown Channel")
            if room and not discord.can_see(room):
                raise ApiError(403, 50001, "Missing Access")
            headers = self._count(request.method, room) if is_send_or_edit(request) else {}
            result = await handler(request)
        except ApiError as error:
            return error.response
        return web.Response(status=204) if result is None else reply(result, headers=headers)

    def _count(self, method, room):
        if self.errors:
            raise self.errors.pop(0)
        if self.discord.fail_sends_with:
            status = self.discord.fail_sends_with
            raise self._too_fast(1) if status == 429 else ApiError(status, 50013 if status == 403 else 0, "Failed")
        limit = RATE if self.discord.enforce_rates else 10_000
        now, window = time.monotonic(), self.windows.get((method, room))
        if not window or now >= window[0] - JITTER:
            window = self.windows[method, room] = [now + RATE_SECONDS, 0]
        if window[1] >= limit:
            self.discord.refusals.append(f"too fast: {method} in {room}")
            raise self._too_fast(window[0] - now)
        window[1] += 1
        return {
            "X-RateLimit-Bucket": method,
            "X-RateLimit-Limit": str(limit),
            "X-RateLimit-Remaining": str(limit - window[1]),
            "X-RateLimit-Reset-After": f"{window[0] - now:.3f}",
        }

    def _too_fast(self, wait):
        headers = {"Retry-After": str(math.ceil(wait)), "Via": "1.1 google"}
        return ApiError(429, 0, "You are being rate limited.", headers, retry_after=wait)

    def _require(self, condition, why, status=400, code=50035):
        if not condition:
            self.discord.refusals.append(why)
            raise ApiError(status, code, why)

    def _check(self, body, has_file):
        content, rows, buttons = body.get("content") or "", body.get("components") or [], buttons_of(body)
        self._require(len(content.encode("utf-16-le", "surrogatepass")) <= 4000, "content over 2000 characters")
        self._require(content.strip() or has_file or rows, "Cannot send an empty message", code=50006)
        self._require(len(str(body.get("nonce", ""))) <= 25, "nonce over 25 characters")
        self._require(len(rows) <= 5 and all(1 <= len(row["components"]) <= 5 for row in rows), "too many buttons")
        self._require(all(1 <= len(button["custom_id"]) <= 100 for button in buttons), "custom_id over 100 characters")
        self._require(all(1 <= len(button["label"]) <= 80 for button in buttons), "label over 80 characters")
        self._require(len({button["custom_id"] for button in buttons}) == len(buttons), "custom_id is duplicated")
        if self.discord.refuse_formatting and MARKUP.search(content):
            raise ApiError(400, 50035, "Invalid Form Body")

    def _place(self, room):
        channel = self.discord.channels[room]
        return (channel["parent_id"], room) if "thread_metadata" in channel else (room, None)

    def _find(self, request):
        if message := self.discord.history[request.match_info["room"]].get(request.match_info["id"]):
            return message
        raise ApiError(404, 10008, "Unknown Message")

    def _own(self, message):
        if shown := next((shown for shown in self.discord.shown if shown.id == message["id"]), None):
            return shown
        raise ApiError(403, 50005, "Cannot edit a message authored by another user")

    def _show(self, shown, message, body):
        shown.text = message["content"]
        shown.versions.append(shown.text)
        shown.formatted = bool(MARKUP.search(shown.text))
        shown.buttons = {button["label"]: button["custom_id"] for button in buttons_of(message)}
        shown.pings += pings(body)

    async def _guilds(self, request):
        return [{"id": self.discord.guild, "name": "Team"}] * self.is_invited

    async def _application(self, request):
        bot, flags = self.discord.bot, self.discord.intent_approved << 19
        return {"id": bot.id, "name": bot.name, "flags": flags, "interactions_endpoint_url": self.interactions_url}

    async def _me(self, request):
        return self.discord.user(self.discord.bot)

    async def _gateway(self, request):
        limit = {"total": 1000, "remaining": self.identifies_left, "reset_after": 3_600_000, "max_concurrency": 1}
        return {"url": self.discord.gateway.url, "shards": 1, "session_start_limit": limit}

    async def _open_dm(self, request):
        self.opened_dms.append(recipient := str((await request.json())["recipient_id"]))
        if self.throttle_dms:
            self.throttle_dms -= 1
            raise self._too_fast(1)
        if person := self.discord.people.get(recipient):
            return self.discord.channels[self.discord.dm(person).chat]
        raise ApiError(400, 50033, "Invalid Recipient(s)")

    async def _commands(self, request):
        if request.method == "PUT":
            commands = await request.json()
            for entry in (*commands, *(option for command in commands for option in command.get("options", ()))):
                self._require(re.fullmatch(r"[-_a-z0-9]{1,32}", entry["name"]), "bad command name")
                self._require(1 <= len(entry["description"]) <= 100, "bad command description")
            self.commands = [
                {key: value for key, value in command.items() if value} | {"id": self.discord.new_id()}
                for command in commands
            ]
            self.discord.menu = [command["name"] for command in commands]
        return self.commands

    async def _callback(self, request):
        interaction, answer = self.discord.interactions.get(request.match_info["id"]), await request.json()
        known = interaction and interaction["token"] == request.match_info["token"]
        self._require(known and time.monotonic() - interaction["began"] <= 3, "Unknown interaction", 404, 10062)
        self._require(not interaction["answer"], "Interaction has already been acknowledged", code=40060)
        self._require(answer["type"] in ((4, 5) if interaction["type"] == 2 else (4, 5, 6, 7)), "bad callback type")
        interaction["answer"] = answer

    async def _member(self, request):
        if person := self.discord.people.get(request.match_info["id"]):
            return self.discord.member(person)
        raise ApiError(404, 10007, "Unknown Member")

    async def _channel(self, request):
        return self.discord.channels[request.match_info["room"]]

    async def _archived(self, request):
        def archived_at(thread):
            return thread["thread_metadata"]["archive_timestamp"]

        threads = [
            thread
            for id_, thread in self.discord.channels.items()
            if thread["type"] == 11 and thread["parent_id"] == request.match_info["room"]
            if self.discord.is_archived(id_) and archived_at(thread) < request.query.get("before", "9")
        ]
        limit = int(request.query.get("limit", 50))
        return {"threads": sorted(threads, key=archived_at, reverse=True)[:limit], "has_more": len(threads) > limit}

    async def _archived_private(self, request):
        threads = [
            thread
            for id_, thread in reversed(self.discord.channels.items())
            if thread["type"] == 12 and thread["parent_id"] == request.match_info["room"]
            if self.discord.is_archived(id_) and int(id_) < int(request.query.get("before", 1 << 64))
        ]
        limit = int(request.query.get("limit", 50))
        return {"threads": threads[:limit], "has_more": len(threads) > limit}

    async def _typing(self, request):
        self.discord.busy_signs.append(self._place(request.match_info["room"]))

    async def _history(self, request):
        room, query, limit = request.match_info["room"], request.query, int(request.query.get("limit", 50))
        await asyncio.sleep(self.history_seconds)
        if self.fail_history_with:
            raise ApiError(self.fail_history_with, 0, "Failed")
        self._require(1 <= limit <= 100 and not ("after" in query and "before" in query), "bad history query")
        self._require(self.discord.channels[room]["type"] != 15, "a forum has no messages", code=50008)
        if "guild_id" in self.discord.channels[room] and not self.discord.can_read_history:
            return []
        after, before = int(query.get("after", 0)), int(query.get("before", 1 << 64))
        messages = [message for id_, message in self.discord.history[room].items() if after < int(id_) < before]
        return (messages[:limit] if "after" in query else messages[-limit:])[::-1]

    async def _one(self, request):
        if not self.discord.can_read_history:
            raise ApiError(403, 50001, "Missing Access")
        return self._find(request)

    async def _react(self, request):
        discord, reaction = self.discord, (request.match_info["id"], request.match_info["emoji"])
        self._find(request)
        if request.method == "DELETE":
            discord.reactions.discard(reaction)
        elif discord.can_react and discord.can_read_history:
            discord.reactions.add(reaction)
        else:
            raise ApiError(403, 50013, "Missing Permissions")

    async def _read_message(self, request):
        if request.content_type != "multipart/form-data":
            self._check(body := await request.json(), None)
            return body, None
        form = await request.post()
        await asyncio.sleep(self.upload_seconds)
        with form["files[0]"].file as upload:
            body, file = json.loads(form["payload_json"]), (form["files[0]"].filename, upload.read())
        self._require(len(file[1]) <= MAX_FILE, "Request entity too large", 413, 40005)
        self._check(body, file)
        if body.get("flags", 0) & VOICE:
            self._require(not body.get("content"), "Voice messages do not support additional content", code=50159)
            self._require(form["files[0]"].content_type.startswith("audio/"), "not audio", code=50160)
            self._require({"duration_secs", "waveform"} <= set(body["attachments"][0]), "no metadata", code=50161)
            if not self.discord.can_send_voice:
                raise ApiError(400, 50173, "You cannot send voice messages in this channel.")
        return body, file

    def _reply_fields(self, room, reference):
        discord, original = self.discord, self.discord.history[room].get(reference["message_id"])
        if "guild_id" in discord.channels[room] and not discord.can_read_history:
            raise ApiError(400, 160002, "Cannot reply without permission to read message history")
        if (original and original["type"] not in (0, 19, 20, 23)) or (
            not original and reference.get("fail_if_not_exists", True)
        ):
            errors = {"message_reference": {"_errors": [{"code": "REPLIES_UNKNOWN_MESSAGE", "message": "Unknown"}]}}
            raise ApiError(400, 50035, "Invalid Form Body", errors=errors)
        return {"type": 19, "message_reference": reference, "referenced_message": original} if original else {}

    def _create(self, room, body, file, **fields):
        discord = self.discord
        files = [discord.attachment(*file, media_type_of(file[0]))] if file else []
        fields |= {"attachments": files, "components": body.get("components") or [], "flags": body.get("flags", 0)}
        message = discord.post(room, discord.bot, body.get("content") or "", **fields)
        self.bodies[message["id"]] = body
        discord.shown.append(Shown(message["id"], *self._place(room), "", file=file))
        self._show(discord.shown[-1], message, body)
        return message

    def _interaction(self, request):
        for interaction in self.discord.interactions.values():
            if interaction["token"] == request.match_info["token"] and time.monotonic() - interaction["began"] < 900:
                self._require(interaction["answer"], "Unknown Webhook", 404, 10015)
                return interaction
        raise ApiError(401, 50027, "Invalid Webhook Token")

    async def _follow_up(self, request):
        return self._create(self._interaction(request)["room"], *await self._read_message(request))

    async def _edit_follow_up(self, request):
        request.match_info["room"] = self._interaction(request)["room"]
        return await self._edit(request)

    async def _send(self, request):
        discord, room = self.discord, request.match_info["room"]
        body, file = await self._read_message(request)
        reply_fields = self._reply_fields(room, body["message_reference"]) if "message_reference" in body else {}
        until, message = self.nonces.get(body.get("nonce"), (0, None))
        if not body.get("enforce_nonce") or until < time.monotonic():
            message = self._create(room, body, file, **reply_fields)
            self.nonces[body.get("nonce")] = (time.monotonic() + 120, message)
        if discord.lose_receipts:
            discord.lose_receipts -= 1
            request.transport.abort()
        return message | {"nonce": body.get("nonce")}

    async def _edit(self, request):
        message, body = self._find(request), await request.json()
        shown = self._own(message)
        if self.discord.is_archived(message["channel_id"]):
            raise ApiError(400, 50083, "Thread is archived")
        self._check(message | body, shown.file)
        changes = {key: body[key] for key in ("content", "components") if key in body}
        message.update(changes)
        message["content"] = message["content"].strip()
        self._show(shown, message, body)
        return message

    async def _delete(self, request):
        message = self._find(request)
        self._own(message).deleted = True
        del self.discord.history[message["channel_id"]][message["id"]]


def is_send_or_edit(request):
    return request.method in ("POST", "PATCH") and "/messages" in request.path
