"""One Socket Mode connection and the tasks that live as long as it does."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient

from channels.errors import ChannelDown
from channels.protocol import Host
from channels.slack.api import SDK_LOG, Api, Identity, Json
from channels.slack.cursors import Cursors
from channels.slack.history import History
from channels.slack.inbound import Translator
from channels.slack.intake import Intake
from channels.slack.listeners import build_app
from channels.tasks import TaskSet

log = logging.getLogger(__name__)

PING_SECONDS = 10.0
CONNECT_SECONDS = 10


def _disconnection(reason: str | None) -> ChannelDown | None:
    if reason in ("warning", "refresh_requested"):
        return None
    if reason == "link_disabled":
        return ChannelDown("Socket Mode is off. Turn it on at api.slack.com/apps.", needs_owner=True)
    return ChannelDown(f"Slack closed the connection ({reason}).")


class _Socket(SocketModeClient):
    def __init__(self, client: AsyncWebClient, on_frame: Callable[[Json], None]) -> None:
        super().__init__("", logger=SDK_LOG, web_client=client, ping_interval=PING_SECONDS)
        self.proxy = client.proxy
        self._on_frame = on_frame

    async def connect_to_new_endpoint(self, force: bool = False) -> None:
        """Do nothing. The SDK would reconnect for ever and tell nobody, and each new connection needs a catch-up."""

    async def run_message_listeners(self, message: Json, raw_message: str) -> None:
        """Pass on every frame. The SDK would swallow `disconnect`, whose reason matters."""
        self._on_frame(message)


class _Handler(AsyncSocketModeHandler):
    """Bolt's Socket Mode handler, on our socket instead of the one that its constructor would make."""

    def __init__(self, app: AsyncApp, socket: _Socket) -> None:
        self.app, self.client = app, socket


class Connection:
    def __init__(
        self, api: Api, host: Host, me: Identity, cursors: Cursors, history: History, translator: Translator
    ) -> None:
        self._api = api
        self._host = host
        self._tasks = TaskSet(on_failure=self.end)
        self._intake = Intake(host, me, cursors, history, translator, self._tasks)
        self._ended: asyncio.Future[BaseException | None] = asyncio.get_running_loop().create_future()
        self._greeted = False
        self._socket = _Socket(api.client, self._on_frame)
        self._handler = _Handler(build_app(api, host, self._intake, translator, self.end), self._socket)

    @property
    def is_open(self) -> bool:
        """Whether the socket is alive. aiohttp closes one whose pings go unanswered."""
        session = self._socket.current_session
        return self._greeted and not self._ended.done() and session is not None and not session.closed

    def end(self, error: BaseException | None) -> None:
        if not self._ended.done():
            self._ended.set_result(error)

    async def serve(self, url: str) -> None:
        """Receive until Slack asks for a fresh connection, as it does every few hours. Raise on any other end."""
        self._socket.wss_uri = url
        try:
            self._tasks.start(self._connect_and_watch())
            if error := await self._ended:
                raise error
        finally:
            self.end(None)
            await self._tasks.cancel()
            await self._close()

    async def _close(self) -> None:
        closing = asyncio.create_task(self._handler.close_async())  # type: ignore[no-untyped-call]
        # A dead peer never answers the closing handshake; dropping the TCP connection ends the wait.
        await asyncio.wait([closing], timeout=1)
        await self._socket.aiohttp_client_session.close()
        await asyncio.gather(closing, return_exceptions=True)

    async def _connect_and_watch(self) -> None:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await self._handler.connect_async()  # type: ignore[no-untyped-call]
                while not self._greeted:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise ChannelDown("Could not open Slack's socket. Check that the network allows WebSockets.") from None
        self._tasks.start(self._intake.catch_up())
        while self.is_open:  # noqa: ASYNC110 (the SDK has no event for every way in which a socket dies)
            await asyncio.sleep(0.2)
        raise ChannelDown("The connection to Slack was lost.")

    def _on_frame(self, frame: Json) -> None:
        if self._ended.done():
            return
        if frame.get("type") == "hello":
            self._greeted = True
            if frame.get("num_connections", 1) > 1:
                log.warning(
                    "%s: this Slack app has %s connections, and each message goes to only one of them. "
                    "Unless the gateway has just reconnected, stop the other program that uses this appToken.",
                    self._api.name,
                    frame["num_connections"],
                )
                self._tasks.start(self._note_competing_client())
        elif frame.get("type") == "disconnect":
            self.end(_disconnection(frame.get("reason")))
        elif "envelope_id" in frame:
            request = SocketModeRequest(frame.get("type", ""), frame["envelope_id"], frame.get("payload") or {})
            # Tasks start in this order, and Bolt does not suspend before the listener, so a chat's order holds.
            self._tasks.start(self._dispatch(request))

    async def _note_competing_client(self) -> None:
        """Leave a note for `baton doctor`. Failing to save it must not end the connection."""
        with suppress(Exception):
            await self._host.save_state({"rival_seen_at": str(time.time())})

    async def _dispatch(self, request: SocketModeRequest) -> None:
        try:
            await self._handler.handle(self._socket, request)
        except ConnectionError:
            raise ChannelDown("The connection to Slack was lost.") from None
