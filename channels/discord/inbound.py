"""Discord's payloads in the shared message types."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import discord

from channels.commands import parse_command
from channels.discord.contents import attachments_of, file_of, snapshots_of, text_of
from channels.discord.rest import Payload
from channels.discord.rooms import Room
from channels.types import Author, Edit, Incoming, Quote

_WRITTEN = (0, 19, 20, 23)  # a message, a reply, and another app's two kinds of answer to a command
_FILE_OPTION = discord.AppCommandOptionType.attachment.value
_MARKUP = re.compile(r"<(@!?|@&|#|a?:\w+:)(\d+)>( ?)")
_TIME = re.compile(r"<t:(-?\d{1,10})(?::\w)?>")
_COMMAND_LINK = re.compile(r"<(/[\w -]{1,98}):\d+>")


def is_written(message: Payload) -> bool:
    """Whether somebody wrote it: false for joins, pins, new threads and other service messages."""
    return message["type"] in _WRITTEN


@dataclass(frozen=True)
class Translator:
    channel: str
    bot_id: str
    guild: discord.Guild | None

    def message(self, data: Payload, room: Room, member: Payload) -> Incoming:
        ours = self._own_ids()
        mentioned = {user["id"] for user in data["mentions"]} | set(data["mention_roles"])
        replied_to = data.get("referenced_message")
        text = self._text(data, leave_out=ours)
        return Incoming(
            id=data["id"],
            address=room.address(self.channel),
            kind=room.kind,
            author=_author(data["author"], member),
            text=text,
            sent_at=datetime.fromisoformat(data["timestamp"]),
            message_id=data["id"],
            space=str(room.guild) if room.guild else None,
            command=parse_command(text) if data["content"] else None,
            mentions_bot=bool(mentioned & ours or (replied_to and replied_to["author"]["id"] == self.bot_id)),
            mentions_others=bool(mentioned - ours),
            quote=self.quote(replied_to) if replied_to else None,
            attachments=attachments_of(data),
            private_thread=room.private,
            forwarded=self._forwarded(data),
            chat_title=self._chat_title(room),
            thread_title=room.name if room.parent else None,
        )

    def interaction(self, data: Payload, room: Room) -> Incoming:
        """A slash command or a button press, as if its command had been typed."""
        used, member = data["data"], data.get("member", {})
        files = used.get("resolved", {}).get("attachments", {})
        words = [option for option in used.get("options", ()) if option.get("type") != _FILE_OPTION]
        arguments = (str(option.get("value", "")) for option in words)
        text = self._readable(used.get("custom_id") or " ".join([f"/{used['name']}", *arguments]), {}, set())
        return Incoming(
            id=data["id"],
            address=room.address(self.channel),
            kind=room.kind,
            author=_author(member.get("user") or data["user"], member),
            text=text,
            sent_at=discord.utils.snowflake_time(int(data["id"])),
            space=str(room.guild) if room.guild else None,
            command=parse_command(text),
            mentions_bot=True,
            attachments=tuple(file_of(file, None) for file in files.values()),
            private_thread=room.private,
            chat_title=self._chat_title(room),
            thread_title=room.name if room.parent else None,
        )

    def quote(self, data: Payload) -> Quote:
        author = _author(data["author"], data.get("member", {}))
        forwards = self._forwarded(data)
        texts = [self._text(data, leave_out=set()), *(forward.text for forward in forwards)]
        files = attachments_of(data) + tuple(file for forward in forwards for file in forward.attachments)
        return Quote(author.name, "\n".join(filter(None, texts)), author, files)

    def _forwarded(self, data: Payload) -> tuple[Quote, ...]:
        """The messages that this one forwards, named after their channel. Discord never tells who wrote one."""
        origin = self._channel_name(int((data.get("message_reference") or {}).get("channel_id") or 0))
        name = f"#{origin}" if origin else "another chat"
        return tuple(Quote(name, self._text(each, set()), None, attachments_of(each)) for each in snapshots_of(data))

    def _chat_title(self, room: Room) -> str | None:
        return self._channel_name(room.parent) if room.parent else room.name

    def _channel_name(self, id_: int) -> str | None:
        channel = self.guild.get_channel_or_thread(id_) if self.guild else None
        return channel.name if channel else None

    def _own_ids(self) -> set[str]:
        # Typing @ offers the bot's managed role next to the bot, under the same name.
        role = self.guild.self_role if self.guild else None
        return {self.bot_id, str(role.id)} if role else {self.bot_id}

    def _text(self, data: Payload, leave_out: set[str]) -> str:
        names = {user["id"]: _name(user, user.get("member", {})) for user in data.get("mentions", ())}
        return self._readable(text_of(data), names, leave_out)

    def _readable(self, text: str, names: dict[str, str], leave_out: set[str]) -> str:
        def readable(match: re.Match[str]) -> str:
            kind, id_, space = match.groups()
            if kind.endswith(":"):
                return kind.removeprefix("a") + space
            if kind == "#":
                return f"#{self._channel_name(int(id_)) or id_}{space}"
            if id_ in leave_out:
                return ""
            role = self.guild.get_role(int(id_)) if self.guild and kind == "@&" else None
            return f"@{role.name if role else names.get(id_, id_)}{space}"

        text = _TIME.sub(lambda match: f"{datetime.fromtimestamp(int(match[1]), UTC):%Y-%m-%d %H:%M} UTC", text)
        return _MARKUP.sub(readable, _COMMAND_LINK.sub(r"\1", text)).strip()


def as_edit(message: Incoming, edited_at: datetime) -> Incoming:
    edit = Edit(message.id, message.sent_at)
    return replace(message, id=f"{message.id}:edit:{edited_at.timestamp()}", sent_at=edited_at, edit=edit)


def _name(user: Payload, member: Payload) -> str:
    return str(member.get("nick") or user.get("global_name") or user["username"])


def _author(user: Payload, member: Payload) -> Author:
    return Author(user["id"], _name(user, member), user.get("bot", False), tuple(member.get("roles", ())))
