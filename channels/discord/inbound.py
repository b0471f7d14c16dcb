"""Discord's payloads in the shared message types."""

import re
from dataclasses import dataclass
from datetime import datetime

import discord

from channels.commands import parse_command
from channels.discord.rest import Payload
from channels.discord.rooms import Room
from channels.types import Attachment, Author, Incoming, Quote, kind_of

_WRITTEN = (0, 19, 20, 23)  # a message, a reply, and another app's two kinds of answer to a command
_FILE_OPTION = discord.AppCommandOptionType.attachment.value
_MARKUP = re.compile(r"<(@!?|@&|#|a?:\w+:)(\d+)>( ?)")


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
            quote=self.quote(replied_to) if replied_to else self._forwarded(data),
            attachments=_attachments(data),
            private_thread=room.private,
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
            attachments=tuple(_file(file, None) for file in files.values()),
            private_thread=room.private,
        )

    def quote(self, data: Payload) -> Quote:
        author = _author(data["author"], data.get("member", {}))
        return Quote(author.name, self._text_or_files(data), author)

    def _forwarded(self, data: Payload) -> Quote | None:
        snapshots = data.get("message_snapshots")
        return Quote("a forwarded message", self._text_or_files(snapshots[0]["message"])) if snapshots else None

    def _own_ids(self) -> set[str]:
        # Typing @ offers the bot's managed role next to the bot, under the same name.
        role = self.guild.self_role if self.guild else None
        return {self.bot_id, str(role.id)} if role else {self.bot_id}

    def _text_or_files(self, data: Payload) -> str:
        return self._text(data, leave_out=set()) or " ".join(f"[{file.name}]" for file in _attachments(data))

    def _text(self, data: Payload, leave_out: set[str]) -> str:
        # Other kinds of embed are Discord's previews of links, which the author did not write.
        embeds = [embed for embed in data.get("embeds", ()) if embed.get("type", "rich") == "rich"]
        lines = [
            data.get("content"),
            *(line for embed in embeds for line in _embed_lines(embed)),
            *_component_lines(data.get("components", [])),
        ]
        names = {user["id"]: _name(user, user.get("member", {})) for user in data.get("mentions", ())}
        return self._readable("\n".join(filter(None, lines)), names, leave_out)

    def _readable(self, text: str, names: dict[str, str], leave_out: set[str]) -> str:
        def replace(match: re.Match[str]) -> str:
            kind, id_, space = match.groups()
            if kind.endswith(":"):
                return kind.removeprefix("a") + space
            if kind == "#":
                channel = self.guild.get_channel_or_thread(int(id_)) if self.guild else None
                return f"#{channel.name if channel else id_}{space}"
            if id_ in leave_out:
                return ""
            role = self.guild.get_role(int(id_)) if self.guild and kind == "@&" else None
            return f"@{role.name if role else names.get(id_, id_)}{space}"

        return _MARKUP.sub(replace, text).strip()


def _name(user: Payload, member: Payload) -> str:
    return str(member.get("nick") or user.get("global_name") or user["username"])


def _author(user: Payload, member: Payload) -> Author:
    return Author(user["id"], _name(user, member), user.get("bot", False), tuple(member.get("roles", ())))


def _embed_lines(embed: Payload) -> list[str | None]:
    return [
        embed.get("author", {}).get("name"),
        embed.get("title"),
        embed.get("url"),
        embed.get("description"),
        *(f"{field['name']}: {field['value']}" for field in embed.get("fields", ())),
        embed.get("footer", {}).get("text"),
    ]


def _component_lines(components: list[Payload]) -> list[str | None]:
    return [
        line
        for component in components
        for line in (component.get("content"), *_component_lines(component.get("components", [])))
    ]


def _file(file: Payload, message: tuple[str, str] | None) -> Attachment:
    return Attachment(
        file["filename"],
        kind_of(file.get("content_type")),
        media_type=file.get("content_type"),
        size=file.get("size"),
        seconds=file.get("duration_secs"),
        file_id=file["id"],
        url=file.get("url"),
        message=message,
    )


def _attachments(data: Payload) -> tuple[Attachment, ...]:
    # A forwarded message has no channel or id.
    message = (data["channel_id"], data["id"]) if "channel_id" in data else None
    found = [_file(file, message) for file in data.get("attachments", ())]
    found += [Attachment(f"sticker {sticker['name']}", "other") for sticker in data.get("sticker_items", ())]
    if data.get("poll"):
        found.append(Attachment("poll", "other"))
    return tuple(found)
