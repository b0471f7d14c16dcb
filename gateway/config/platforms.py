"""The installed platforms, found through the `baton.channels` entry point. Each is imported when it is first named."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint
from typing import Annotated

from pydantic import ConfigDict, Field

from channels.platform import Platform, PlatformSettings, Token
from channels.protocol import Channel
from gateway.config import plugins
from gateway.config.problems import unknown
from gateway.config.values import RESERVED

MATCH_FIELDS = ("guild_id", "roles", "team_id")


class _FactorySettings(PlatformSettings):
    token: Annotated[str, Token()] = Field(default="", description="The bot's token.")


class _UnknownSettings(_FactorySettings):
    """The settings of a plug-in that can't be imported. It fails on connecting, so other channels still start."""

    model_config = ConfigDict(extra="ignore")

    @property
    def enabled(self) -> bool:
        return True


class Factory(Platform):
    """The short form of a platform: an entry point that is called with a channel's name, `token` and `apiUrl`."""

    settings = _FactorySettings

    def connect(self, name: str, settings: _FactorySettings) -> Channel:
        channel: Channel = plugins.load(entry_points()[self.name])(name, settings.token, settings.api_url)
        return channel


class _BrokenPlugin(Factory):
    settings = _UnknownSettings


def entry_points() -> dict[str, EntryPoint]:
    return plugins.offered(plugins.CHANNELS, (*RESERVED, "hook"))


@cache
def get(name: str) -> Platform:
    """Return the platform of that name. Any other name, such as the terminal's, gets a platform with the defaults."""
    if name not in entry_points():
        return Platform(name)
    try:
        found = plugins.load(entry_points()[name])
        return found(name) if isinstance(found, type) and issubclass(found, Platform) else Factory(name)
    except Exception:
        return _BrokenPlugin(name)


def installed() -> list[Platform]:
    return sorted(map(get, entry_points()), key=lambda platform: platform.order)


def built_in() -> list[Platform]:
    """Return Baton's own platforms. Unlike `installed`, this imports no plug-in."""
    names = (name for name, point in entry_points().items() if plugins.is_built_in(point))
    return sorted(map(get, names), key=lambda platform: platform.order)


def example() -> str:
    """Return a platform's name, for an example in a message."""
    return next((platform.name for platform in built_in()), "PLATFORM")


def checked(value: object, what: str = "type") -> str:
    if (name := str(value).lower()) in entry_points():
        return name
    if not built_in():
        raise ValueError("the built-in platforms are not registered; install Baton again, with `make run` or pip")
    raise ValueError(unknown(what, str(value), (platform.name for platform in installed())))


def having(match_field: str) -> list[Platform]:
    return [platform for platform in installed() if match_field in platform.match_fields]


def titles(platforms: Iterable[Platform]) -> str:
    return " or ".join(platform.title for platform in platforms)


def fill_in(text: str) -> str:
    """Replace `{guild_id}`, `{roles}` and `{team_id}` with the platforms that have that field of a binding."""
    return re.sub(r"\{(guild_id|roles|team_id)\}", lambda field: titles(having(field[1])), text)
