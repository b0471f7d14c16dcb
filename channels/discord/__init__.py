"""Discord, on discord.py."""

import asyncio
import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from typing import Annotated

from pydantic import Field

from channels.checks import Check
from channels.platform import Ids, Platform, ProxySettings, Token
from channels.protocol import Channel
from channels.types import Address

_EPOCH_MS = 1420070400000
_TOKEN = Token(
    "DISCORD_BOT_TOKEN",
    "Make an app at discord.com/developers/applications. On its Bot page, turn on\n"
    "Message Content Intent and choose Reset Token.",
)


class DiscordSettings(ProxySettings):
    token: Annotated[str, _TOKEN] = Field(default="", description="The bot's token.")


class Discord(Platform):
    title, order = "Discord", 3
    settings = DiscordSettings
    ids = Ids(user=r"\d+", group=r"\d+", thread=r"\d+")
    match_fields = ("guild_id", "roles")
    threads_have_own_ids = catches_up = True
    token_pattern = r"[MNO][\w-]{22,27}\.[\w-]{6}\.[\w-]{27,}"
    webhook_pattern = r"discord(?:app)?\.com/api/(?:v\d+/)?webhooks/\d+/"

    def connect(self, name: str, settings: DiscordSettings) -> Channel:
        from channels.discord.channel import DiscordChannel

        return DiscordChannel(name, settings.token, settings.api_url, settings.proxy)

    def check(self, name: str, settings: DiscordSettings, *, probe: bool, in_groups: bool) -> Check:
        from channels.discord.checks import check

        return check(settings)

    def cursors_at(self, state: Mapping[str, str], at: datetime) -> dict[str, str]:
        cursors = [key for key in state if key == "first_start" or key.startswith(("guild:", "room:"))]
        snowflake = (int(at.timestamp() * 1000) - _EPOCH_MS) << 22
        return dict.fromkeys(cursors, str(snowflake)) if "first_start" in state else {}

    def bot_id(self, settings: DiscordSettings) -> str:
        with suppress(ValueError):  # a token starts with the bot's id, in Base64
            if (start := base64.urlsafe_b64decode(settings.token.partition(".")[0] + "==")).isdigit():
                return start.decode()
        return settings.token

    async def is_ours(
        self, settings: DiscordSettings, direct_chats: Sequence[str], sent: Sequence[tuple[Address, str]]
    ) -> bool:
        recognise = await asyncio.to_thread(import_module, "channels.discord.recognise")
        return bool(await recognise.is_ours(settings, direct_chats, sent))
