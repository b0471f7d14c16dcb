"""Keeping each channel connected. One channel's trouble never reaches another."""

import asyncio
import logging
import time
from collections.abc import Mapping
from datetime import timedelta

from channels.errors import ChannelDown
from channels.protocol import Channel
from channels.types import Health, Incoming
from gateway.config import ChannelSettings
from gateway.delivery.courier import backoff
from gateway.sessions.commands import MENU
from gateway.sessions.intake import Intake
from gateway.store import places
from gateway.store.database import Store

log = logging.getLogger(__name__)

_STEADY_AFTER = 60


def build_channel(name: str, settings: ChannelSettings) -> Channel:
    """Each SDK is imported only if a bot needs it."""
    if settings.type == "telegram":
        from channels.telegram import TelegramChannel

        return TelegramChannel(name, settings.token, settings.api_url)
    if settings.type == "slack":
        from channels.slack import SlackChannel

        return SlackChannel(name, settings.bot_token, settings.app_token, settings.api_url)
    from channels.discord import DiscordChannel

    return DiscordChannel(name, settings.token, settings.api_url)


class Connection:
    """Runs one channel, and is its `Host`."""

    menu = MENU

    def __init__(self, channel: Channel, store: Store, intake: Intake) -> None:
        self._channel = channel
        self._store = store
        self._intake = intake
        self._trouble = ""

    async def receive(self, message: Incoming) -> None:
        await self._intake.receive(message)

    async def chat_moved(self, old: str, new: str) -> None:
        await self._store.write(places.move_chat, self._channel.name, old, new)

    async def load_state(self) -> dict[str, str]:
        return await self._store.read(places.load_state, self._channel.name)

    async def save_state(self, changes: Mapping[str, str | None]) -> None:
        await self._store.write(places.save_state, self._channel.name, dict(changes))

    def health(self) -> Health:
        health = self._channel.health()
        return Health(False, self._trouble) if self._trouble and not health.ok else health

    async def keep_up(self) -> None:
        failures, failing_since = 0, time.monotonic()
        while True:
            started = time.monotonic()
            down = await self._run_once()
            if time.monotonic() - started > _STEADY_AFTER:
                failures, failing_since, self._trouble = 0, time.monotonic(), ""
            if down.needs_owner:
                pause = min(15 * 2.0 ** min(failures, 6), 600)
            else:
                pause = backoff(failures, timedelta(seconds=time.monotonic() - failing_since))
            if str(down) != self._trouble:
                level = logging.ERROR if down.needs_owner else logging.WARNING
                log.log(level, "%s is down and will keep trying: %s", self._channel.name, down)
            failures, self._trouble = failures + 1, str(down)
            await asyncio.sleep(pause)

    async def _run_once(self) -> ChannelDown:
        try:
            await self._channel.run(self)
        except ChannelDown as down:
            return down
        except Exception as error:
            log.exception("%s failed unexpectedly", self._channel.name)
            return ChannelDown(f"an unexpected {type(error).__name__}")
        return ChannelDown("the connection closed")
