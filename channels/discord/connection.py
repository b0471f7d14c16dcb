"""One gateway session: the websocket, and discord.py's cache of guilds, channels and roles."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

import aiohttp
import discord
from discord.gateway import DiscordWebSocket, ReconnectWebSocket
from yarl import URL

from channels.discord.rest import BAD_TOKEN, Api, Payload
from channels.errors import ChannelDown
from channels.protocol import Host

_INTENTS = discord.Intents(guilds=True, guild_messages=True, dm_messages=True, message_content=True)
_ADVICE = {
    4004: BAD_TOKEN,
    4011: "The bot is in more servers than one connection may serve (2,500), and Baton does not shard.",
    4014: "Discord refused the Message Content intent. Turn on Message Content Intent on the Bot page of "
    "https://discord.com/developers/applications.",
}
_RESUME_PAUSES = (0, 1, 2, 4)

# Discord resets the token after 1,000 IDENTIFYs in a day. These allow 750.
_IDENTIFY_BURST = 30
_IDENTIFY_SECONDS = 120
_IDENTIFY_RESERVE = 10


class Connection(discord.Client):
    """`Client.connect` is not used: it reconnects without a pause, and to Discord's own address whatever apiUrl is."""

    def __init__(self, api: Api) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        super().__init__(intents=_INTENTS, max_messages=None, guild_ready_timeout=0.1)
        self.http = self._connection.http = api
        self.live = False
        for event in ("READY", "RESUMED"):
            self.watch(event, self._went_live)

    def watch(self, event: str, handler: Callable[[Payload], object]) -> None:
        """Hand over each raw event in order, once the cache has taken it in."""
        parse = self._connection.parsers[event]

        def parse_and_handle(data: Payload) -> None:
            parse(data)
            handler(data)

        self._connection.parsers[event] = parse_and_handle

    def take(self, event: str, handler: Callable[[Payload], None]) -> None:
        """Hand over each raw event in order, and keep it from the cache."""
        self._connection.parsers[event] = handler

    async def listen(self, url: str, *, stay_at_url: bool) -> None:
        """Receive until the session cannot be resumed."""
        try:
            async with asyncio.timeout(30):
                self.ws = await DiscordWebSocket.from_client(self, gateway=URL(url), initial=True)
            while True:
                try:
                    await self.ws.poll_event()
                except ReconnectWebSocket as request:
                    if not (request.resume and self.live):
                        raise
                    self.live = False
                    await self._resume(URL(url) if stay_at_url else self.ws.gateway)
        except ReconnectWebSocket:
            raise ChannelDown("Discord ended the session.") from None
        except discord.ConnectionClosed as closed:
            advice = _ADVICE.get(closed.code, f"Discord closed the connection with code {closed.code}.")
            raise ChannelDown(advice, needs_owner=closed.code in _ADVICE) from None
        finally:
            self.live = False

    async def close(self) -> None:
        """Close the socket only: replies may still be using the HTTP client."""
        if self.ws:
            with suppress(TimeoutError):
                async with asyncio.timeout(2):
                    await self.ws.close(code=1000)

    async def _resume(self, url: URL) -> None:
        """Worth a few tries, since only a resume replays a first DM or a button press."""
        for pause in _RESUME_PAUSES:
            await asyncio.sleep(pause)
            with suppress(aiohttp.ClientError, OSError):
                async with asyncio.timeout(10):
                    self.ws = await DiscordWebSocket.from_client(
                        self, gateway=url, resume=True, session=self.ws.session_id, sequence=self.ws.sequence
                    )
                return
        raise ChannelDown("The connection to Discord was lost.")

    def _went_live(self, _data: Payload) -> None:
        self.live = True


async def spend_identify(host: Host, state: dict[str, str], allowance: Payload) -> None:
    """Count one new session, or refuse it. The count is saved, so it holds across a loop of crashes."""
    now = time.time()
    repaid_at = max(now, float(state.get("identifies_repaid_at", 0)))
    wait = repaid_at - now - (_IDENTIFY_BURST - 1) * _IDENTIFY_SECONDS
    if wait > _IDENTIFY_SECONDS:  # the clock was set back
        repaid_at, wait = now, 0
    if allowance["remaining"] <= _IDENTIFY_RESERVE:
        wait = max(wait, allowance["reset_after"] / 1000)
    if wait > 0:
        raise ChannelDown(
            f"The bot has connected too often, and Discord resets the token at 1,000 times a day. It connects again "
            f"in {math.ceil(wait)} s. Look for a restart loop, or another program that uses this token."
        )
    await host.save_state({"identifies_repaid_at": str(repaid_at + _IDENTIFY_SECONDS)})
