"""Discord, on discord.py."""

from channels.discord.channel import DiscordChannel

__all__ = ["DiscordChannel"]
