"""Application commands: publishing the menu, and answering Discord when one is used."""

from collections.abc import Sequence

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
