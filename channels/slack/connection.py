"""A Socket Mode connection: its sockets, and the tasks that live as long as it does."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from channels import http
from channels.errors import ChannelDown
from channels.protocol import Host
from channels.slack.api import SDK_LOG, Api, Failure, Identity, Json
from channels.slack.cursors import Cursors
from channels.slack.directory import Directory
from channels.slack.history import History
from channels.slack.inbound import Translator
from channels.slack.intake import Intake
from channels.slack.listeners import build_app
from channels.tasks import TaskSet

log = logging.getLogger(__name__)

PING_SECONDS = 10.0
CONNECT_SECONDS = 10
OVERLAP_SECONDS = 1.0
_NO_SOCKET = "Could not open Slack's socket. Check that the network allows WebSockets."


class _Socket(SocketModeClient):
    """One WebSocket, which passes on every frame and never reconnects."""

    def __init__(self, api: Api, url: str, on_frame: Callable[["_Socket", Json], None]) -> None:
        super().__init__("", logger=SDK_LOG, web_client=api.client, ping_interval=PING_SECONDS)
        self.aiohttp_client_session.detach()  # the SDK's own, which has made no connection
        self.aiohttp_client_session = http.session(api.proxy)
        self.proxy, self.wss_uri = None, url
        self._on_frame = on_frame
        self.greeted = False
        self.expiring = False
        """Slack has said that it will close this socket."""
        self.unacknowledged = 0

    @property
    def is_open(self) -> bool:
        """Whether the socket is alive. aiohttp closes one whose pings go unanswered."""
        return self.greeted and self.current_session is not None and not self.current_session.closed

    async def connect_to_new_endpoint(self, force: bool = False) -> None:
        """Do nothing. The SDK would reconnect for ever and tell nobody, and each new connection needs a catch-up."""

    async def run_message_listeners(self, message: Json, raw_message: str) -> None:
        """Pass on every frame. The SDK would swallow `disconnect`, whose reason matters."""
        self._on_frame(self, message)

    async def shut(self) -> None:
        closing = asyncio.create_task(self.close())  # type: ignore[no-untyped-call]
        # A dead peer never answers the closing handshake; dropping the TCP connection ends the wait.
        await asyncio.wait([closing], timeout=1)
        await self.aiohttp_client_session.close()
        await asyncio.gather(closing, return_exceptions=True)


class _Handler(AsyncSocketModeHandler):
    """Bolt's Socket Mode handler, without the socket that its constructor would make."""

    def __init__(self, app: AsyncApp) -> None:
        self.app = app


class Connection:
    def __init__(
        self, api: Api, host: Host, me: Identity, cursors: Cursors, history: History, directory: Directory
    ) -> None:
        self._api = api
        self._host = host
        self._tasks, self._readings = TaskSet(on_failure=self.end), TaskSet(on_failure=self.end)
        translator = Translator(api.name, me, directory, cursors.first_id)
        self._intake = Intake(host, me, cursors, history, directory, translator, self._readings)
        self._ended: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._sockets: list[_Socket] = []
        self._handler = _Handler(build_app(api, host, self._intake, translator, directory, self.end))

    @property
    def is_open(self) -> bool:
        return not self._ended.done() and any(socket.is_open for socket in self._sockets)

    def end(self, error: BaseException) -> None:
        if not self._ended.done():
            self._ended.set_result(error)

    async def serve(self, app_token: str) -> NoReturn:
        """Receive until the connection is lost."""
        try:
            self._tasks.start(self._stay_open(app_token))
            raise await self._ended
        finally:
            self._ended.cancel()
            await self._tasks.cancel()
            await self._readings.cancel()
            await asyncio.gather(*(socket.shut() for socket in self._sockets))

    async def _stay_open(self, app_token: str) -> None:
        """Replace the socket when Slack asks. Commands and presses come only once, so the two overlap."""
        while True:
            try:
                socket = await self._open(await self._api.socket_url(app_token))
            except (Failure, TimeoutError) as error:
                if not self.is_open:
                    raise ChannelDown(_NO_SOCKET) if isinstance(error, TimeoutError) else error from None
                await asyncio.sleep(1)
                continue
            for old in self._sockets[:-1]:
                self._tasks.start(self._retire(old))
            while socket.is_open and not socket.expiring:  # noqa: ASYNC110 (the SDK has no event for every end)
                await asyncio.sleep(0.1)
            if not socket.expiring:
                raise ChannelDown("The connection to Slack was lost.")

    async def _open(self, url: str) -> _Socket:
        self._sockets.append(socket := _Socket(self._api, url, self._on_frame))
        async with asyncio.timeout(CONNECT_SECONDS):
            await socket.connect()  # type: ignore[no-untyped-call]
            while not socket.greeted:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        return socket

    async def _retire(self, socket: _Socket) -> None:
        """Close a replaced socket, once what was on its way has come and been acknowledged."""
        await asyncio.sleep(OVERLAP_SECONDS)
        while socket.unacknowledged and socket.is_open:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        await socket.shut()
        self._sockets = [each for each in self._sockets if each is not socket]

    def _on_frame(self, socket: _Socket, frame: Json) -> None:
        if self._ended.done():
            return
        payload, reason = frame.get("payload") or {}, frame.get("reason")
        if frame.get("type") == "hello":
            socket.greeted = True
            self._intake.catch_up()
            if frame.get("num_connections", 1) > len(self._sockets):
                self._tasks.start(self._note_competing_client(frame["num_connections"]))
        elif frame.get("type") == "disconnect":
            if reason in ("warning", "refresh_requested"):
                socket.expiring = True
            elif reason == "link_disabled":
                self.end(ChannelDown("Socket Mode is off. Turn it on at api.slack.com/apps.", needs_owner=True))
            elif not socket.expiring:
                self.end(ChannelDown(f"Slack closed the connection ({reason})."))
        elif "envelope_id" in frame:
            request = SocketModeRequest(frame.get("type", ""), frame["envelope_id"], payload)
            # Tasks start in this order, and Bolt does not suspend before the listener, so a chat's order holds.
            self._tasks.start(self._dispatch(socket, request))
            if payload.get("type") == "app_rate_limited":
                self._tasks.start(self._catch_up_at(payload["minute_rate_limited"] + 60))

    async def _catch_up_at(self, at: float) -> None:
        """Read what Slack dropped during a minute in which the app had too many events."""
        await asyncio.sleep(min(at - time.time(), 60))
        self._intake.catch_up()

    async def _note_competing_client(self, connections: int) -> None:
        """Warn, and leave a note for `baton doctor`. Failing to save it must not end the connection."""
        log.warning(
            "%s: this Slack app has %s connections, and each message goes to only one of them. "
            "Unless the gateway has just reconnected, stop the other program that uses this appToken.",
            self._api.name,
            connections,
        )
        with suppress(Exception):
            await self._host.save_state({"rival_seen_at": str(time.time())})

    async def _dispatch(self, socket: _Socket, request: SocketModeRequest) -> None:
        socket.unacknowledged += 1
        with suppress(ConnectionError):  # It is stored, and a socket that has died is noticed elsewhere.
            await self._handler.handle(socket, request)
        socket.unacknowledged -= 1
