"""Slack, over Socket Mode."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib import import_module
from typing import Annotated

from pydantic import Field

from channels.checks import Check
from channels.platform import Ids, Platform, ProxySettings, Token
from channels.protocol import Channel
from channels.types import Address

_BOT_TOKEN = Token(
    "SLACK_BOT_TOKEN",
    "Make an app at api.slack.com/apps from the manifest in docs/slack.md, and install it.\n"
    "Its bot token (xoxb-…) is under OAuth & Permissions.",
)
_APP_TOKEN = Token(
    "SLACK_APP_TOKEN", "Under Basic Information, make an app-level token (xapp-…) with the scope connections:write."
)


class SlackSettings(ProxySettings):
    bot_token: Annotated[str, _BOT_TOKEN] = Field(default="", description="The xoxb- token.")
    app_token: Annotated[str, _APP_TOKEN] = Field(default="", description="The xapp- token, for Socket Mode.")
    group_dms: bool = Field(default=True, description="Hear direct messages among several people, as groups.")


class Slack(Platform):
    title, order = "Slack", 2
    settings = SlackSettings
    ids = Ids(
        user=r"[UW][A-Z\d]+", group=r"[CGTE][A-Z\d]+", thread=r"[\d.]+", other_direct=r"([BAD]|team:[TE])[A-Z\d]+"
    )
    match_fields = ("team_id",)
    direct_threads_are_apart = False  # except an assistant's, each of which Slack shows as a new chat
    speech_format = "mp3"  # a bot can't post a voice clip, and MP3 is the safest for a player
    command_prefix = "!"  # a slash command can't be sent in a thread
    splits_text_at = 4000
    single_listener = catches_up = True
    token_pattern = r"(?:xox[a-z]|xapp)-\d[\w-]{8,}"
    webhook_pattern = r"hooks\.slack\.com/(?:services|workflows|triggers)/"

    def connect(self, name: str, settings: SlackSettings) -> Channel:
        from channels.slack.channel import SlackChannel

        return SlackChannel(
            name, settings.bot_token, settings.app_token, settings.api_url, settings.proxy, group_dms=settings.group_dms
        )

    def check(self, name: str, settings: SlackSettings, *, probe: bool, in_groups: bool) -> Check:
        from channels.slack.checks import check

        return check(name, settings, probe)

    def cursors_at(self, state: Mapping[str, str], at: datetime) -> dict[str, str]:
        cursors = [key for key in state if key == "since" or key.startswith("chat:")]
        return dict.fromkeys(cursors, f"{at.timestamp():.6f}") if "since" in state else {}

    async def is_ours(
        self, settings: SlackSettings, direct_chats: Sequence[str], sent: Sequence[tuple[Address, str]]
    ) -> bool:
        recognise = await asyncio.to_thread(import_module, "channels.slack.recognise")
        return bool(await recognise.is_ours(settings, direct_chats, sent))
