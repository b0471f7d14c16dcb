"""Telegram, by long polling."""

from typing import Annotated

from pydantic import Field

from channels.checks import Check
from channels.imports import without
from channels.platform import Ids, Platform, ProxySettings, Token
from channels.protocol import Channel

_TOKEN = Token("TELEGRAM_BOT_TOKEN", "Send /newbot to @BotFather in Telegram to get a token.")


class TelegramSettings(ProxySettings):
    token: Annotated[str, _TOKEN] = Field(default="", description="The bot's token.")


class Telegram(Platform):
    title, order = "Telegram", 1
    settings = TelegramSettings
    ids = Ids(user=r"\d+", group=r"-\d+", thread=r"(?:post-)?\d+", other_direct=r"anonymous-\d+_\d+")
    direct_chat_is_user = True
    thread_word = "topic"
    follows_threads = False
    splits_text_at = 4096
    single_listener = True
    unheard_hint = "in a Telegram group, privacy mode hides most talk from a bot"
    token_pattern = r"(?:bot)?\d{6,12}:(?=[\w-]{0,33}[A-Z])[\w-]{34,}"

    def connect(self, name: str, settings: TelegramSettings) -> Channel:
        with without("cryptography", "pytz"):  # 8 MB, for Telegram Passport and for old time zones
            from channels.telegram.channel import TelegramChannel

        return TelegramChannel(name, settings.token, settings.api_url, settings.proxy)

    def check(self, name: str, settings: TelegramSettings, *, probe: bool, in_groups: bool) -> Check:
        from channels.telegram.checks import check

        return check(name, settings, probe, in_groups)

    def bot_id(self, settings: TelegramSettings) -> str:
        return settings.token.partition(":")[0]

    def bot_id_in(self, incoming_id: str) -> str:
        return incoming_id.partition(":")[0]
