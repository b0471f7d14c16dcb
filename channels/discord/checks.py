"""Checks a Discord bot's token, intent and sessions. No websocket is opened, since those are rationed."""

from channels.checks import Check, Finding, failure
from channels.discord import DiscordSettings
from channels.discord.connection import NO_INTENT
from channels.discord.rest import FAILURES, Rest, describe, is_bad_token

_MESSAGE_CONTENT = 1 << 18 | 1 << 19  # for verified and for small apps
_FEW_SESSIONS = 200


async def check(settings: DiscordSettings) -> Check:
    try:
        async with Rest(settings.token, settings.api_url, settings.proxy).open() as api:
            app = await api.get("/oauth2/applications/@me")
            yield Finding("ok", f"The token is that of {app['name']}.")
            if not app.get("flags", 0) & _MESSAGE_CONTENT:
                yield failure(NO_INTENT)
            if app.get("interactions_endpoint_url"):
                text = "Slash commands and button presses go to the app's Interactions Endpoint URL."
                yield Finding("warning", text, "Empty that field on the app's General Information page.")
            if not await api.get("/users/@me/guilds", {"limit": 1}):
                query = f"client_id={app['id']}&scope=bot+applications.commands&permissions=70643622186048"
                link = f"https://discord.com/oauth2/authorize?{query}"
                yield Finding("warning", "The bot is in no server, so nobody can write to it.", f"Open {link}")
            if (left := (await api.get("/gateway/bot"))["session_start_limit"]["remaining"]) < _FEW_SESSIONS:
                text = f"Only {left} of today's sessions are left, and at none Discord resets the token."
                yield Finding("warning", text, "Look for a restart loop, or another program that uses this token.")
    except FAILURES as error:
        yield failure(describe(error), key=is_bad_token(error))
