"""Matrix, on matrix-nio, with end-to-end encryption."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from channels.checks import Check
from channels.platform import Asked, Capabilities, Ids, Platform, ProxySettings, Token
from channels.protocol import Channel

DIRECT = "dm"
"""Goes before a room's id in a direct chat's address, so that what is private stays so if others join the room."""

_USER = r"@[^\s:]+:[\w.:\[\]-]+"
_ID_HINT = 'an id on Matrix looks like "@me:example.org" or "!abcdef:example.org", and !whoami shows it'
_TOKEN = Token(
    "MATRIX_TOKEN",
    "Log the bot's account in as docs/matrix.md shows, and copy access_token.\n"
    "A token from Element won't do, because Element holds that device's keys.",
)


def _homeserver(value: str) -> str:
    url = urlsplit(value if "://" in value else f"https://{value}")
    is_plain = url.hostname and url.port != 0 and not re.search(r"[\s@?#]", value)
    if url.scheme not in ("http", "https") or not is_plain:
        raise ValueError("this must be an address such as https://matrix.example.org")
    return url.geturl().rstrip("/")


def _user_id(value: str) -> str:
    if not re.fullmatch(_USER, value):
        raise ValueError('write the whole id, in quotes, such as "@baton:example.org"')
    return value


class MatrixSettings(ProxySettings):
    homeserver: Annotated[str, AfterValidator(_homeserver), Asked("The Matrix homeserver's address")] = Field(
        description="The address of the homeserver's client API."
    )
    user_id: Annotated[str, AfterValidator(_user_id), Asked("The bot's Matrix id, as @name:server")] = Field(
        description="The bot's account, such as @baton:example.org."
    )
    token: Annotated[str, _TOKEN] = Field(default="", description="The access token of a device that only Baton uses.")

    @property
    def url(self) -> str:
        return (self.api_url or self.homeserver).rstrip("/")


class Matrix(Platform):
    title, order = "Matrix", 5
    settings = MatrixSettings
    # Apps show a note in the place of each deleted preview, and homeservers allow few events.
    defaults: ClassVar[Mapping[str, object]] = {"streaming": False}
    extra_modules = ("nio", "vodozemac")
    capabilities = Capabilities(buttons=False)
    ids = Ids(user=_USER, group=r"![^\s,;]+", thread=r"\$[^\s,;]+", other_direct=rf"{DIRECT}![^\s,;]+", hint=_ID_HINT)
    threads_have_own_ids = catches_up = True
    command_prefix = "!"
    unheard_hint = "on Matrix, the bot hears only rooms that it has joined, and declines a stranger's invitation"
    token_pattern = r"syt_[\w-]+_[A-Za-z]{20}_\w{6}|m[ac]t_[A-Za-z0-9]{30}_\w{6}"

    def connect(self, name: str, settings: MatrixSettings) -> Channel:
        from channels.matrix.channel import MatrixChannel

        return MatrixChannel(name, settings)

    def check(self, name: str, settings: MatrixSettings, *, probe: bool, in_groups: bool) -> Check:
        from channels.matrix.checks import check

        return check(settings)

    def cursors_at(self, state: Mapping[str, str], at: datetime) -> dict[str, str]:
        if "floor" not in state:
            return {}
        held = {key: "[]" for key in state if key.startswith("held:")}
        return {"floor": str(int(at.timestamp() * 1000)), "restored": str(at.timestamp()), **held}

    def bot_id(self, settings: MatrixSettings) -> str:
        return settings.user_id
