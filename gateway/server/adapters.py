"""From a channel's settings to its adapter."""

from collections.abc import Awaitable, Callable, Sequence

from channels.protocol import Channel
from gateway.config import ChannelSettings, plugins
from gateway.config.values import plugin_channels


def build_channel(
    name: str, settings: ChannelSettings, people: Callable[[], Awaitable[Sequence[str]]] | None = None
) -> Channel:
    """Make the adapter, importing only its own SDK. `people` gives those whose direct messages the bot expects."""
    if settings.type == "telegram":
        from channels.telegram import TelegramChannel

        return TelegramChannel(name, settings.token, settings.api_url)
    if settings.type == "slack":
        from channels.slack import SlackChannel

        return SlackChannel(name, settings.bot_token, settings.app_token, settings.api_url)
    if settings.type == "discord":
        from channels.discord import DiscordChannel

        return DiscordChannel(name, settings.token, settings.api_url, people=people)
    point = plugin_channels()[settings.type]
    channel: Channel = plugins.load(point)(name, settings.token, settings.api_url)
    # Found now, a gap costs this channel. Found later, it would fail /healthz or a reply.
    members = (member for member in (*Channel.__annotations__, *vars(Channel)) if not member.startswith("_"))
    if missing := [member for member in members if not hasattr(channel, member)]:
        raise plugins.BrokenPlugin(f"{point.value} is not a Channel: it lacks {', '.join(missing)}")
    if channel.name != name:
        raise plugins.BrokenPlugin(f"{point.value} must keep the name that it is given")
    return channel
