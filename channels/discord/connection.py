"""One gateway session: the websocket, and discord.py's cache of guilds, channels and roles."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import aiohttp
import discord
from discord.gateway import DiscordWebSocket, ReconnectWebSocket
from yarl import URL

from channels.discord.identifies import IdentifyBudget
from channels.discord.rest import BAD_TOKEN, Api, Payload
from channels.errors import ChannelDown

_INTENTS = discord.Intents(guilds=True, guild_messages=True, dm_messages=True, message_content=True)
NO_INTENT = (
    "Discord refused the Message Content intent. Turn on Message Content Intent on the Bot page of "
    "https://discord.com/developers/applications."
)
_ADVICE = {
    4004: BAD_TOKEN,
    4011: "The bot is in more servers than one connection may serve (2,500), and Baton does not shard.",
    4014: NO_INTENT,
    **dict.fromkeys(
        (4010, 4012, 4013), "Discord refused the way that Baton connects. Upgrade Baton, and check apiUrl."
    ),
}
_SESSION_OVER = (4003, 4007, 4009)
_TOO_FAST, _SLOW_DOWN = 4008, 5
_RESUME_PAUSES = (0, 1, 2, 4)


class Connection(discord.Client):
    """A client with its own receive loop: `Client.connect` reconnects without a pause, and ignores apiUrl."""

    def __init__(self, api: Api, budget: IdentifyBudget) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        super().__init__(intents=_INTENTS, max_messages=None, guild_ready_timeout=0.1)
        self.http = self._connection.http = api
        self.live = False
        self._budget = budget
        for event in ("READY", "RESUMED"):
            self.watch(event, self._went_live)

    def watch(self, event: str, handler: Callable[[Payload], object]) -> None:
        """Call `handler` with each raw event of this type, in order, after the SDK has cached it."""
        parse = self._connection.parsers[event]

        def parse_and_handle(data: Payload) -> None:
            parse(data)
            handler(data)

        self._connection.parsers[event] = parse_and_handle

    def intercept(self, event: str, handler: Callable[[Payload], None]) -> None:
        """Call `handler` with each raw event of this type, in order, instead of the SDK's parser."""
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
                    code = self.ws.socket.close_code
                    if not request.resume and not self.user:  # Discord allows one new session in five seconds.
                        raise ChannelDown("Discord refused a new session.", after=_SLOW_DOWN) from None
                    if not (request.resume and self.live) or code in _SESSION_OVER:
                        raise
                    self.live = False
                    await asyncio.sleep(_SLOW_DOWN if code == _TOO_FAST else 0)
                    await self._resume(URL(url) if stay_at_url else self.ws.gateway)
        except ReconnectWebSocket:
            raise ChannelDown("Discord ended the session.") from None
        except discord.ConnectionClosed as closed:
            advice = _ADVICE.get(closed.code, f"Discord closed the connection with code {closed.code}.")
            raise ChannelDown(advice, needs_owner=closed.code in _ADVICE) from None
        finally:
            self.live = False

    async def before_identify_hook(self, shard_id: int | None, *, initial: bool = False) -> None:
        await self._budget.spend()

    async def close(self) -> None:
        """Close the socket only: replies may still be using the HTTP client."""
        if self.ws:
            with suppress(TimeoutError):
                async with asyncio.timeout(2):
                    await self.ws.close(code=1000)

    async def _resume(self, url: URL) -> None:
        """Resume the session, with retries, because only a resume replays a first DM or a button press."""
        for pause in _RESUME_PAUSES:
            await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(10):
                    self.ws = await DiscordWebSocket.from_client(
                        self, gateway=url, resume=True, session=self.ws.session_id, sequence=self.ws.sequence
                    )
                return
            except discord.RateLimited as error:
                await asyncio.sleep(error.retry_after)
            except (aiohttp.ClientError, OSError, discord.DiscordServerError, ReconnectWebSocket):
                continue
        raise ChannelDown("The connection to Discord was lost.")

    def _went_live(self, _data: Payload) -> None:
        self.live = True
