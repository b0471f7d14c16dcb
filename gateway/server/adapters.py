"""Builds a channel's adapter from its settings, and checks that it is a whole `Channel`."""

from channels.protocol import Channel
from gateway.config import ChannelSettings, platforms, plugins


def build_channel(name: str, settings: ChannelSettings) -> Channel:
    """Make the adapter. It blocks while the platform imports its SDK."""
    channel, source = settings.platform.connect(name, settings), platforms.entry_points()[settings.type].value
    # Found now, a gap costs this channel. Found later, it would fail /healthz or a reply.
    members = (member for member in (*Channel.__annotations__, *vars(Channel)) if not member.startswith("_"))
    if missing := [member for member in members if not hasattr(channel, member)]:
        raise plugins.BrokenPlugin(f"{source} is not a Channel: it lacks {', '.join(missing)}")
    if channel.name != name:
        raise plugins.BrokenPlugin(f"{source} must keep the name that it is given")
    if not isinstance(settings.platform, platforms.Factory):
        channel.platform = settings.type  # the outbox finds the capabilities by it
    return channel
