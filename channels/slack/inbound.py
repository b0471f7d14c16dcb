"""Slack's messages, slash commands and button presses as `Incoming`."""

import asyncio
import time
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from channels.commands import parse_command
from channels.slack import markup
from channels.slack.api import Api, Failure, Identity, Json
from channels.types import Address, Attachment, Author, ChatKind, Incoming, Quote, kind_of

MAX_PROFILES = 2000
PROFILE_SECONDS = 3600
LOOKUP_SECONDS = 1.5
MAX_LOOKUPS = 40
_WRITTEN = {None, "bot_message", "file_share", "me_message", "thread_broadcast"}


def is_written(message: Json) -> bool:
    """Whether somebody wrote it: false for joins, edits, pins and other service messages."""
    return message.get("subtype") in _WRITTEN and bool(message.get("user") or message.get("bot_id"))


def thread_of(message: Json) -> str | None:
    """The thread that a message is in. None for a root, although Slack gives it its own `ts` as `thread_ts`."""
    thread: str | None = message.get("thread_ts")
    return None if thread == message.get("ts") else thread


def _kind(chat: str) -> ChatKind:
    return "direct" if chat.startswith("D") else "group"


def _name(profile: Json) -> str | None:
    return profile.get("profile", {}).get("display_name") or profile.get("real_name") or profile.get("name")


def _attachment(file: Json) -> Attachment:
    media_type, milliseconds = file.get("mimetype") or "", file.get("duration_ms")
    # A voice clip can be in a video container.
    kind = "audio" if file.get("subtype") == "slack_audio" else kind_of(media_type)
    return Attachment(
        file.get("name") or file.get("title") or "file",
        kind,
        media_type=media_type or None,
        size=file.get("size"),
        seconds=milliseconds / 1000 if milliseconds else None,
        file_id=file.get("id"),
    )


class People:
    """A cache of profiles from `users.info`. A slow or failed look-up gives the last known one, or an empty one."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._cache: dict[str, tuple[float, Json]] = {}
        self._paused_until = 0.0

    async def profile(self, user: str) -> Json:
        expires, profile = self._cache.get(user, (0.0, {}))
        if time.monotonic() < max(expires, self._paused_until):
            return profile
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                profile = (await self._api.call("users_info", user=user))["user"]
        except TimeoutError:
            self._paused_until = time.monotonic() + 5
            return profile
        except Failure as failure:
            if failure.transient:
                self._paused_until = time.monotonic() + (failure.after or 5)
                return profile
        self._cache.pop(user, None)
        self._cache[user] = (time.monotonic() + PROFILE_SECONDS, profile)
        if len(self._cache) > MAX_PROFILES:
            del self._cache[next(iter(self._cache))]
        return profile

    async def names(self, users: Iterable[str]) -> dict[str, str]:
        wanted = list(dict.fromkeys(users))[:MAX_LOOKUPS]
        profiles = await asyncio.gather(*map(self.profile, wanted))
        return {user: _name(profile) or user for user, profile in zip(wanted, profiles, strict=True)}


class Translator:
    def __init__(self, channel: str, me: Identity, people: People) -> None:
        self._channel = channel
        self._me = me
        self._people = people

    async def message(self, chat: str, message: Json) -> Incoming | None:
        if not is_written(message) or self._me.wrote(message):
            return None
        body = markup.body(message)
        mentioned = set(markup.mentioned(body))
        mentions_others = bool(mentioned - {self._me.user}) or "<!subteam^" in body
        shared = markup.shared_messages(message)
        answers_bot = self._me.user in (message.get("parent_user_id"), *(item.get("author_id") for item in shared))
        text = await self._plain(markup.without_mention(body, self._me.user))
        ts, thread = message["ts"], thread_of(message)
        return Incoming(
            id=f"{chat}:{ts}",
            address=Address(self._channel, chat, thread),
            kind=_kind(chat),
            author=await self._author(message),
            text=text,
            sent_at=datetime.fromtimestamp(float(ts), UTC),
            message_id=ts,
            space=self._me.team,
            command=parse_command(text, "/!"),
            mentions_bot=self._me.user in mentioned or (answers_bot and not mentions_others),
            mentions_others=mentions_others,
            quote=await self._shared(shared),
            attachments=tuple(map(_attachment, message.get("files") or ())),
            new_thread=ts if thread is None and _kind(chat) == "group" else None,
        )

    async def slash_command(self, payload: Json, menu: Collection[str]) -> Incoming:
        """Read `/baton status` as `/status`, whatever the app calls `/baton`. A name in `menu` is taken as it is."""
        words = await self._plain(payload.get("text", ""))
        text = f"{payload['command']} {words}" if payload["command"][1:] in menu else "/" + words.lstrip("/!")
        return await self._command(
            f"command:{payload['trigger_id']}",
            Address(self._channel, payload["channel_id"], payload.get("thread_ts")),
            {"user": payload["user_id"], "team": payload.get("team_id")},
            text.strip() if parse_command(text) else "/help",
        )

    async def press(self, payload: Json) -> Incoming:
        action, user, chat = payload["actions"][0], payload["user"], payload["channel"]["id"]
        container = payload["container"]
        thread = container.get("thread_ts") or payload.get("message", {}).get("thread_ts")
        return await self._command(
            f"press:{chat}:{user['id']}:{action['action_ts']}",
            Address(self._channel, chat, None if thread == container["message_ts"] else thread),
            {"user": user["id"], "user_team": user.get("team_id")},
            action["value"],
        )

    async def quotes(self, messages: list[Json]) -> list[Quote]:
        await self._people.names(message["user"] for message in messages if message.get("user"))
        return [await self._quote(message) for message in messages]

    async def _quote(self, message: Json) -> Quote:
        lines = [await self._plain(markup.body(message))]
        if shared := await self._shared(markup.shared_messages(message)):
            lines.append(f"[shared from {shared.name}: {shared.text}]")
        lines += [f"[file: {_attachment(file).name}]" for file in message.get("files") or ()]
        author = await self._author(message)
        return Quote(author.name, "\n".join(filter(None, lines)), author)

    async def _command(self, id: str, address: Address, sender: Json, text: str) -> Incoming:
        return Incoming(
            id=id,
            address=address,
            kind=_kind(address.chat),
            author=await self._author(sender),
            text=text,
            sent_at=datetime.now(UTC),
            space=self._me.team,
            command=parse_command(text),
            mentions_bot=True,
        )

    async def _author(self, message: Json) -> Author:
        user, bot = message.get("user"), message.get("bot_id")
        profile = await self._people.profile(user) if user else {}
        app = message.get("bot_profile") or {}
        id = user or bot or "unknown"
        return Author(
            id=id,
            name=_name(profile) or message.get("username") or app.get("name") or id,
            is_bot=bool(bot or profile.get("is_bot") or user == "USLACKBOT"),
            team=message.get("user_team") or profile.get("team_id") or message.get("team") or app.get("team_id"),
            aliases=tuple(
                alias for alias in (bot, message.get("app_id") or app.get("app_id")) if alias and alias != id
            ),
        )

    async def _shared(self, shared: list[Json]) -> Quote | None:
        if not shared:
            return None
        names = dict.fromkeys(item.get("author_name") or item.get("author_subname") or "someone" for item in shared)
        return Quote(", ".join(names), await self._plain("\n\n".join(map(markup.attachment_text, shared))))

    async def _plain(self, text: str) -> str:
        return markup.to_plain(text, await self._people.names(markup.mentioned(text)))
