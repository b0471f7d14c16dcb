"""Keeps each channel connected. One channel's failure never affects another."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import timedelta
from functools import partial

from channels.errors import ChannelDown
from channels.protocol import Channel
from channels.types import Address, Author, ChatKind, Health, Incoming, Quote
from gateway.config import ChannelSettings, Config, platforms, plugins
from gateway.engine.commands import MENU
from gateway.engine.inbound.intake import Intake
from gateway.engine.inbound.invitations import is_welcome
from gateway.engine.inbound.named_people import named_people
from gateway.engine.inbound.quoted import quoted
from gateway.sessions.context import titles
from gateway.sessions.delivery.sender import backoff
from gateway.store import places, scopes
from gateway.store.database import Store
from gateway.util.text import well_formed

log = logging.getLogger(__name__)

People = Callable[[], Coroutine[None, None, Sequence[str]]]

_STABLE_SECONDS = 60
_CLOSE_SECONDS = 2.5


class MissingExtra(Exception):
    """The platform's libraries are not installed."""


def build_channel(name: str, settings: ChannelSettings) -> Channel:
    """Make the adapter. It blocks while the platform imports its SDK."""
    if advice := settings.platform.missing_extra():
        raise MissingExtra(advice)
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


class Connection:
    """Runs one channel, and is its `Host`."""

    menu = MENU

    def __init__(self, channel: Channel, store: Store, intake: Intake, people: People) -> None:
        self.people = people
        self._channel = channel
        self._store = store
        self._intake = intake
        self._last_error = ""

    async def receive(self, message: Incoming) -> None:
        await self._intake.receive(message)

    async def chat_moved(self, old: str, new: str) -> None:
        await self._store.write(places.move_chat, self._channel.name, old, new)

    async def quoted(self, address: Address, message_id: str) -> Quote | None:
        return await self._store.read(quoted, address, message_id)

    async def welcomes(self, address: Address, kind: ChatKind, inviter: Author) -> bool:
        return await self._store.read(is_welcome, self._intake.live_config.current, address, kind, inviter)

    async def load_state(self) -> dict[str, str]:
        return await self._store.read(places.load_state, self._channel.name)

    async def save_state(self, changes: Mapping[str, str | None]) -> None:
        name, config, changes = self._channel.name, self._intake.live_config.current, well_formed(dict(changes))
        await self._store.write_in(scopes.only("state", name), titles.save_state, config, name, changes)

    def health(self) -> Health:
        health = self._channel.health()
        return Health(False, self._last_error) if self._last_error and not health.ok else health

    async def stay_connected(self) -> None:
        failures, failing_since = 0, time.monotonic()
        while True:
            started = time.monotonic()
            down = await self._run_once()
            if time.monotonic() - started > _STABLE_SECONDS:
                failures, failing_since, self._last_error = 0, time.monotonic(), ""
            if down.needs_owner:
                pause = min(15 * 2.0 ** min(failures, 6), 600)
            else:
                pause = backoff(failures, timedelta(seconds=time.monotonic() - failing_since))
            if str(down) != self._last_error:
                level = logging.ERROR if down.needs_owner else logging.WARNING
                log.log(level, "%s is down and will keep trying: %s", self._channel.name, down)
            failures, self._last_error = failures + 1, str(down)
            await asyncio.sleep(max(pause, down.after or 0))

    async def _run_once(self) -> ChannelDown:
        try:
            await self._channel.run(self)
        except ChannelDown as down:
            return down
        except Exception as error:
            log.exception("%s failed unexpectedly", self._channel.name)
            return ChannelDown(f"an unexpected {type(error).__name__}")
        return ChannelDown("the connection closed")


class Connections:
    """The running channels. `channels` is shared with the outbox sender, so it is only changed in place."""

    def __init__(self, channels: dict[str, Channel], store: Store, intake: Intake) -> None:
        self._channels = channels
        self._store = store
        self._intake = intake
        self._up: dict[str, tuple[Connection, asyncio.Task[None]]] = {}
        self._logins: dict[str, object] = {}
        self._config: Config | None = None

    def health(self) -> dict[str, Health]:
        return {name: connection.health() for name, (connection, _) in self._up.items()}

    def open(self, channel: Channel) -> None:
        connection = Connection(channel, self._store, self._intake, partial(self._people, channel.name))
        self._channels[channel.name] = channel
        self._up[channel.name] = connection, asyncio.create_task(connection.stay_connected())

    async def follow(self, config: Config) -> None:
        """Connect the config's bots. One whose login is unchanged is left alone."""
        self._config = config
        wanted = {name: settings for name, settings in config.channels.items() if settings.enabled}
        changed = [name for name, login in self._logins.items() if name not in wanted or wanted[name].login != login]
        await self.close(changed)
        for name, settings in wanted.items():
            if name not in self._logins:
                self._logins[name] = settings.login
                try:
                    self.open(await asyncio.to_thread(build_channel, name, settings))
                except MissingExtra as advice:
                    log.error("The channel %s is off. %s", name, advice)
                except Exception:
                    log.exception("The channel %s could not be set up", name)

    async def _people(self, channel: str) -> Sequence[str]:
        return await self._store.read(named_people, self._config, channel) if self._config else ()

    async def close(self, names: Sequence[str] | None = None) -> None:
        tasks = []
        for name in list(self._up) if names is None else names:
            self._logins.pop(name, None)
            self._channels.pop(name, None)
            if name in self._up:
                tasks.append(task := self._up.pop(name)[1])
                task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=_CLOSE_SECONDS)
