"""Checks a Telegram bot's token, privacy mode and webhook, and looks for a competing client."""

from urllib.parse import urlsplit

from telegram.error import InvalidToken

from channels.checks import Check, Finding, failure
from channels.telegram import TelegramSettings
from channels.telegram.api import Api

_PROBE_SECONDS = 6


async def check(name: str, settings: TelegramSettings, probe: bool, in_groups: bool) -> Check:
    api = Api(name, settings.token, settings.api_url, timeout=15, proxy=settings.proxy)
    try:
        async with api.bot() as bot:
            me = await bot.get_me()
            yield Finding("ok", f"The token is that of {me.name}.")
            if not me.can_read_all_group_messages and in_groups:
                yield Finding(
                    "warning",
                    "Privacy mode is on, so in groups the bot may miss mentions and sees no other talk.",
                    "Make it an admin there, or send /setprivacy to @BotFather, choose Disable, and add the bot again.",
                )
            if url := (await bot.get_webhook_info()).url:
                # A webhook's path is often its secret.
                yield Finding(
                    "error",
                    f"The bot has a webhook at {urlsplit(url).hostname}, so Telegram refuses to be polled.",
                    "Remove it with the Bot API's deleteWebhook, or use another bot.",
                )
            elif probe:
                # With no offset, nothing is acknowledged. Another poller would end this poll with its next.
                if await bot.get_updates(limit=1, timeout=_PROBE_SECONDS):
                    yield Finding("ok", "Messages are waiting, which another poller would have taken.")
                else:
                    yield Finding("ok", f"No other program polled the bot in {_PROBE_SECONDS} s.")
    except Exception as error:
        yield failure(str(api.channel_down(error)), key=isinstance(error, InvalidToken))
