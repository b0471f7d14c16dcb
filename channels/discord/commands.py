"""Application commands: publishing the menu, and answering Discord when one is used."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import discord
from discord.http import Route

from channels.discord.rest import Api, Payload
from channels.types import MenuItem

_PATH = "/applications/{application_id}/commands"
_SLASH_COMMAND = discord.AppCommandType.chat_input.value
_GUILD_INSTALL = 0  # Installed on an account, a command would come from places where the bot cannot answer.
_ARGUMENTS = {
    "type": discord.AppCommandOptionType.string.value,
    "name": "arguments",
    "description": "What follows the command",
}
_FILE = {"type": discord.AppCommandOptionType.attachment.value, "name": "file", "description": "A file for the command"}
_TOKEN_SECONDS = 15 * 60


@dataclass
class Interaction:
    """A command or a press, through which the bot can answer for a while even where it may not post."""

    application_id: str
    token: str = field(repr=False)
    expires: float = field(default_factory=lambda: time.monotonic() + _TOKEN_SECONDS)
    acknowledged: asyncio.Event = field(default_factory=asyncio.Event)

    def route(self, method: str, message_id: str | None = None) -> Route:
        path = "/webhooks/{webhook_id}/{webhook_token}" + ("/messages/{message_id}" if message_id else "")
        return Route(method, path, webhook_id=self.application_id, webhook_token=self.token, message_id=message_id)


class Interactions:
    """The usable interactions, by their id and by those of the messages sent through them. Tokens are never stored."""

    def __init__(self) -> None:
        self._by_id: dict[str, Interaction] = {}

    def add(self, id_: str, interaction: Interaction) -> None:
        self._by_id = {key: kept for key, kept in self._by_id.items() if self.get(key)} | {id_: interaction}

    def get(self, id_: str) -> Interaction | None:
        found = self._by_id.get(id_)
        return found if found and found.expires > time.monotonic() else None


async def publish_menu(api: Api, application_id: str, menu: Sequence[MenuItem]) -> None:
    """Replace the commands only if they differ, since Discord limits how many are created."""
    wanted = [
        {
            "type": _SLASH_COMMAND,
            "name": item.name,
            "description": item.description[:100],
            "options": [_ARGUMENTS] * item.takes_arguments + [_FILE] * item.takes_file,
            "integration_types": [_GUILD_INSTALL],
        }
        for item in menu
    ]
    if _outline(await api.get(_PATH, application_id=application_id)) != _outline(wanted):
        await api.request(Route("PUT", _PATH, application_id=application_id), json=wanted)


def _outline(commands: list[Payload]) -> set[tuple[str, ...]]:
    return {
        (command["name"], command["description"], *(option["name"] for option in command.get("options") or ()))
        for command in commands
    }


async def acknowledge(api: Api, interaction: Payload) -> None:
    """Answer an interaction at once. Deferring a command would show "thinking" for good if no answer followed."""
    answer: Payload = {"type": discord.InteractionResponseType.deferred_message_update.value}
    if name := interaction["data"].get("name"):
        answer = {
            "type": discord.InteractionResponseType.channel_message.value,
            "data": {"content": f"Received `/{name}`.", "flags": discord.MessageFlags(ephemeral=True).value},
        }
    path = "/interactions/{webhook_id}/{webhook_token}/callback"
    route = Route("POST", path, webhook_id=interaction["id"], webhook_token=interaction["token"])
    await api.request(route, json=answer)
