from gateway.config import Config, platforms
from gateway.routing import platform_of


def format_command(config: Config, channel: str, name: str, arguments: str = "") -> str:
    """Write a command as it is typed on that channel."""
    prefix = platforms.get(platform_of(config, channel)).command_prefix
    return f"{prefix}{name} {arguments}".strip()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
