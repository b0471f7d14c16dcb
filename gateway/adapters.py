"""From a channel's settings to its adapter."""

from channels.protocol import Channel
from gateway.config import ChannelSettings


def build_channel(name: str, settings: ChannelSettings) -> Channel:
    """Each SDK is imported only if a bot needs it."""
    if settings.type == "telegram":
        from channels.telegram import TelegramChannel

        return TelegramChannel(name, settings.token, settings.api_url)
    if settings.type == "slack":
        from channels.slack import SlackChannel

        return SlackChannel(name, settings.bot_token, settings.app_token, settings.api_url)
    from channels.discord import DiscordChannel

    return DiscordChannel(name, settings.token, settings.api_url)
