from gateway.config import Config
from gateway.routing import platform_of


def format_command(config: Config, channel: str, name: str, arguments: str = "") -> str:
    """A command as it is typed on that channel. On Slack, `!` is the form that also works in threads."""
    prefix = "!" if platform_of(config, channel) == "slack" else "/"
    return f"{prefix}{name} {arguments}".strip()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
