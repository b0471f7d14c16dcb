"""From a channel's settings to its adapter."""

from channels.protocol import Channel
from gateway import plugins
from gateway.config import ChannelSettings
from gateway.config.values import plugin_channels


def build_channel(name: str, settings: ChannelSettings) -> Channel:
    """Each SDK is imported only if a bot needs it."""
    if settings.type == "telegram":
        from channels.telegram import TelegramChannel

        return TelegramChannel(name, settings.token, settings.api_url)
    if settings.type == "slack":
        from channels.slack import SlackChannel

        return SlackChannel(name, settings.bot_token, settings.app_token, settings.api_url)
    if settings.type == "discord":
        from channels.discord import DiscordChannel

        return DiscordChannel(name, settings.token, settings.api_url)
    point = plugin_channels()[settings.type]
    channel: Channel = plugins.load(point)(name, settings.token, settings.api_url)
    # Found now, a gap costs this channel. Found later, it would fail /healthz or a reply.
    members = (member for member in (*Channel.__annotations__, *vars(Channel)) if not member.startswith("_"))
    if missing := [member for member in members if not hasattr(channel, member)]:
        raise plugins.BrokenPlugin(f"{point.value} is not a Channel: it lacks {', '.join(missing)}")
    if channel.name != name:
        raise plugins.BrokenPlugin(f"{point.value} must keep the name that it is given")
    return channel
