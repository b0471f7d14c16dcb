"""WhatsApp, through Meta's Agent Platform, by long polling."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

from pydantic import Field

from channels.checks import Check
from channels.platform import Capabilities, Ids, Platform, ProxySettings, Token
from channels.protocol import Channel

_TOKEN = Token("WHATSAPP_TOKEN", "In WhatsApp, make an agent under Settings, Agents. The key is in its Chat info.")
_ID_HINT = "an id on WhatsApp is no phone number, and looks like user:50912345678901. Pair, and /whoami shows it"


class WhatsAppSettings(ProxySettings):
    token: Annotated[str, _TOKEN] = Field(default="", description="The agent's API key.")


class WhatsApp(Platform):
    title, order = "WhatsApp", 4
    settings = WhatsAppSettings
    capabilities = Capabilities(edit=False, threads=False, buttons=False, reactions=False)
    ids = Ids(user=r"user:[\w.-]+", group="(?!)", thread="(?!)", hint=_ID_HINT)
    direct_chat_is_user = True
    single_listener = True
    catches_up = True
    unheard_hint = "a WhatsApp agent hears only the account that made it"

    def connect(self, name: str, settings: WhatsAppSettings) -> Channel:
        from channels.whatsapp.channel import WhatsAppChannel

        return WhatsAppChannel(name, settings)

    def check(self, name: str, settings: WhatsAppSettings, *, probe: bool, in_groups: bool) -> Check:
        from channels.whatsapp.checks import check

        return check(settings, probe)

    def cursors_at(self, state: Mapping[str, str], at: datetime) -> dict[str, str]:
        return {"since": str(at.timestamp())}
