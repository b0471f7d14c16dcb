"""Slack's messages, edits, slash commands and button presses as `Incoming`."""

import asyncio
import hashlib
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import UTC, datetime

from channels.commands import parse_command
from channels.slack import markup
from channels.slack.api import Identity, Json
from channels.slack.directory import Directory, name_of
from channels.slack.files import attachment_of
from channels.types import Address, Attachment, Author, ChatKind, Edit, Incoming, Quote

_WRITTEN = {
    *(None, "bot_message", "document_mention", "file_comment", "file_mention", "file_share", "me_message"),
    *("reply_broadcast", "thread_broadcast"),
}


def is_written(message: Json) -> bool:
    """Whether somebody wrote it: false for joins, edits, pins and other service messages."""
    return message.get("subtype") in _WRITTEN and bool(_user(message) or message.get("bot_id"))


def edit_event(message: Json, at: str | None = None) -> Json:
    """One form for an edit, whether it came as `message_changed`, as an `app_mention` or from history."""
    return {"subtype": "message_changed", "ts": message.get("edited", {}).get("ts") or at, "message": message}


def fingerprint(message: Json) -> str:
    """A hash of what the author wrote and attached. A link's preview, a reaction or a new reply does not change it."""
    files = [file.get("id") for file in _files(message)]
    return hashlib.sha256(ascii((markup.body(message), files)).encode()).hexdigest()[:12]


def thread_of(message: Json) -> str | None:
    """The thread that a message is in. None for a root, although Slack gives it its own `ts` as `thread_ts`."""
    thread: str | None = message.get("thread_ts")
    return None if thread == message.get("ts") else thread


def _kind(chat: str) -> ChatKind:
    return "direct" if chat.startswith("D") else "group"


def _user(message: Json) -> str | None:
    return message.get("user") or message.get("comment", {}).get("user")  # type: ignore[no-any-return]


def _time(ts: str) -> datetime:
    return datetime.fromtimestamp(float(ts), UTC)


def _files(message: Json) -> list[Json]:
    if canvas := message.get("document_mention"):
        return [{"id": canvas["file_id"], "file_access": "check_file_info"}]
    return message.get("files") or ([message["file"]] if message.get("file") else [])


class Translator:
    """`first_id` gives the id that a chat had first, so that a message keeps its own when the chat's changes."""

    def __init__(self, channel: str, me: Identity, directory: Directory, first_id: Callable[[str], str] = str) -> None:
        self._channel = channel
        self._me = me
        self._directory = directory
        self._first_id = first_id

    async def message(self, chat: str, message: Json) -> Incoming | None:
        if message.get("subtype") == "message_changed":
            return await self._edit(chat, message["message"], message["ts"])
        if message.get("subtype") in ("channel_name", "group_name"):
            self._directory.forget(chat)
        if not is_written(message) or self._me.wrote(message):
            return None
        body = markup.body(message)
        mentioned = set(markup.mentioned(body))
        mentions_others = bool(mentioned - {self._me.user}) or "<!subteam^" in body
        shared = markup.shared_messages(message)
        answers_bot = self._me.user in (message.get("parent_user_id"), *(item.get("author_id") for item in shared))
        ts, thread = message["ts"], thread_of(message)
        text, author, (space, title), attachments, forwarded, is_apart = await asyncio.gather(
            self._plain(markup.without_mention(body, self._me.user)),
            self._author(message),
            self._place(chat),
            self._attachments(message),
            asyncio.gather(*map(self._forward, shared)),
            self._is_assistants(chat, thread, message),
        )
        return Incoming(
            id=f"{self._first_id(chat)}:{ts}",
            address=Address(self._channel, chat, thread),
            kind=_kind(chat),
            author=author,
            text=text,
            sent_at=_time(ts),
            message_id=ts,
            space=space,
            command=parse_command(text, "/!"),
            mentions_bot=self._me.user in mentioned or (answers_bot and not mentions_others),
            mentions_others=mentions_others,
            attachments=attachments,
            new_thread=ts if thread is None and _kind(chat) == "group" else None,
            private_thread=is_apart,
            forwarded=tuple(forwarded),
            chat_title=title,
            organisation=self._me.organisation,
        )

    async def _edit(self, chat: str, message: Json, at: str) -> Incoming | None:
        if not (new := await self.message(chat, message)):
            return None
        # Slack gives an edit's time in whole seconds, so the time alone does not tell two edits apart.
        id = f"{new.id}:edit:{at}:{fingerprint(message)}"
        return replace(new, id=id, sent_at=max(_time(at), new.sent_at), edit=Edit(new.id, new.sent_at))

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
        await self._directory.names(message["user"] for message in messages if message.get("user"))
        return [await self._quote(message) for message in messages]

    async def _quote(self, message: Json) -> Quote:
        shared = [await self._forward(share) for share in markup.shared_messages(message)]
        lines = [await self._plain(markup.body(message)), *(f"[shared from {it.name}: {it.text}]" for it in shared)]
        files = (*await self._attachments(message), *(file for share in shared for file in share.attachments))
        author = await self._author(message)
        return Quote(author.name, "\n".join(filter(None, lines)), author, files)

    async def _forward(self, share: Json) -> Quote:
        name = share.get("author_name") or share.get("author_subname") or "someone"
        author = await self._author({"user": share["author_id"]}) if share.get("author_id") else None
        origin = f"{name} in #{share['channel_name']}" if share.get("channel_name") else name
        return Quote(origin, await self._plain(markup.body(share)), author, await self._attachments(share))

    async def _attachments(self, message: Json) -> tuple[Attachment, ...]:
        files = [file for file in _files(message) if file.get("mode") != "tombstone"]
        described = await asyncio.gather(*map(self._directory.file, files))
        return tuple(attachment_of(file, message.get("user")) for file in described)

    async def _place(self, chat: str) -> tuple[str, str | None]:
        """The chat's workspace and its name. A direct message has no name, and a group's is made up by Slack."""
        info = await self._directory.chat(chat) if _kind(chat) == "group" else {}
        workspace = info.get("context_team_id") or self._directory.workspaces.get(chat, self._me.team)
        return workspace if self._me.org_wide else self._me.team, None if info.get("is_mpim") else info.get("name")

    async def _is_assistants(self, chat: str, thread: str | None, message: Json) -> bool:
        """Whether a thread is a chat with the app as an assistant. Its root says so, and the message only hints it."""
        if thread is None or _kind(chat) != "direct":
            return False
        root = await self._directory.root(chat, thread)
        return root["subtype"] == "assistant_app_thread" if root else "assistant_thread" in message

    async def _command(self, id: str, address: Address, sender: Json, text: str) -> Incoming:
        author, (space, title), is_apart = await asyncio.gather(
            self._author(sender), self._place(address.chat), self._is_assistants(address.chat, address.thread, {})
        )
        return Incoming(
            id=id,
            address=address,
            kind=_kind(address.chat),
            author=author,
            text=text,
            sent_at=datetime.now(UTC),
            space=space,
            command=parse_command(text),
            mentions_bot=True,
            private_thread=is_apart,
            chat_title=title,
            organisation=self._me.organisation,
        )

    async def _author(self, message: Json) -> Author:
        user, bot = _user(message), message.get("bot_id")
        profile = await self._directory.profile(user) if user else {}
        # What a person posts through an app, with their own token, has the app's `bot_id` too.
        is_bot = profile.get("is_bot", bool(bot)) or user == "USLACKBOT" or message.get("subtype") == "bot_message"
        app = message.get("bot_profile") or {}
        id = user or bot or "unknown"
        aliases = (bot, message.get("app_id") or app.get("app_id")) if is_bot else ()
        return Author(
            id=id,
            name=name_of(profile) or message.get("username") or app.get("name") or id,
            is_bot=is_bot,
            team=message.get("user_team") or profile.get("team_id") or message.get("team") or app.get("team_id"),
            aliases=tuple(alias for alias in aliases if alias and alias != id),
        )

    async def _plain(self, text: str) -> str:
        return markup.to_plain(text, await self._directory.names(markup.mentioned(text), markup.unnamed_channels(text)))
