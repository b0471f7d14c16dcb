"""The `Channel` for one Slack app."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

from channels.errors import ChannelDown, ChatMoved, TryAgain
from channels.protocol import Host
from channels.slack import files, outbound, working
from channels.slack.api import Api, Failure, Json, pages
from channels.slack.connection import Connection
from channels.slack.cursors import Cursors
from channels.slack.directory import Directory
from channels.slack.history import History
from channels.slack.inbound import Translator, is_written
from channels.slack.render import split
from channels.slack.streams import Streams
from channels.tasks import TaskSet
from channels.types import Address, Attachment, Health, Incoming, Outgoing, Part, PreviewStyle, Question, Quote, Rate

log = logging.getLogger(__name__)

THREAD_HISTORY_SECONDS = 10


class SlackChannel:
    platform = "slack"
    largest_file = 50_000_000  # Slack takes more, but a file waits in the outbox and is held in memory.

    def __init__(
        self,
        name: str,
        bot_token: str,
        app_token: str,
        api_url: str | None = None,
        proxy: str | None = None,
        *,
        group_dms: bool = True,
    ) -> None:
        self.name = name
        self._app_token = app_token
        self._api = Api(name, bot_token, api_url, proxy)
        self._directory = Directory(self._api, group_dms=group_dms)
        self._history = History(self._api, self._directory)
        self._cursors: Cursors | None = None
        self._connection: Connection | None = None
        self._down_because = "not connected"
        self._streams = Streams(self._api, self._directory)
        self._signs = TaskSet()

    async def run(self, host: Host) -> None:
        """Connect and receive. No menu is published, because Slack's is part of the app's manifest."""
        try:
            self._cursors = await Cursors.load(host)
            me = await self._api.sign_in()
            self._connection = Connection(self._api, host, me, self._cursors, self._history, self._directory)
            self._api.on_bad_token = self._connection.end
            await self._connection.serve(self._app_token)
        except ChannelDown as error:
            down = error
        except Failure as failure:
            down = failure.as_channel_down()
        except Exception as error:
            log.exception("%s: the Slack connection failed", self.name)
            down = ChannelDown(f"The Slack connection failed ({type(error).__name__}); the log has the details.")
        self._down_because = str(down)
        raise down

    def health(self) -> Health:
        if self._connection and self._connection.is_open:
            return Health(True, "connected")
        return Health(False, self._down_because)

    def split(self, markdown: str) -> list[Part]:
        return split(markdown)

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        return [self._a_minute("update", 50) if edit else Rate(f"{self.name}:post:{address.chat}", 1, 1, burst=1)]

    def preview_style(self, address: Address, question: Question | None) -> PreviewStyle:
        """A stream where Slack has them, and otherwise a message that is edited."""
        delete = self._a_minute("delete", 50)
        if self._streams.can_start(address, question):
            start, append, stop = (self._a_minute(*each) for each in (("start", 20), ("append", 100), ("stop", 20)))
            return PreviewStyle("stream", [start], [append], [stop, delete])
        return PreviewStyle("message", self.rates(address, edit=False), self.rates(address, edit=True), [delete])

    def working_rates(self, address: Address) -> Sequence[Rate]:
        return [self._a_minute("unreact", 20)]

    def _a_minute(self, action: str, count: int) -> Rate:
        return Rate(f"{self.name}:{action}", count, 60)

    async def send(self, message: Outgoing) -> str:
        with self._sending(message.address.chat, unsure=message.unsure_since is not None):
            if message.preview and message.preview_kind == "stream":
                return await self._streams.start(message)
            return await outbound.send(self._api, message)

    async def edit(self, message_id: str, message: Outgoing) -> None:
        with self._sending():
            if message.preview_kind != "stream":
                await outbound.edit(self._api, message_id, message)
            elif message.preview:
                await self._streams.append(message_id, message)
            else:
                await self._streams.finish(message_id, message)

    async def delete(self, address: Address, message_id: str) -> None:
        with self._sending():
            await self._streams.delete(address, message_id)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        with self._sending():
            return await files.download(self._api, attachment, limit)

    async def direct_address(self, user_id: str) -> Address:
        with self._sending():
            return Address(self.name, (await self._api.call("conversations_open", users=user_id))["channel"]["id"])

    @contextmanager
    def _sending(self, chat: str = "", *, unsure: bool = False) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            if failure.code == "channel_not_found" and self._cursors and (new := self._cursors.new_id(chat)):
                raise ChatMoved(new) from None
            error = failure.as_send_failure()
            if unsure and isinstance(error, TryAgain):
                error.may_have_arrived = True
            raise error from None

    @asynccontextmanager
    async def working(self, address: Address, message_id: str | None) -> AsyncIterator[None]:
        finished = asyncio.Event()
        if message_id:
            self._signs.start(working.react_until(finished, self._api, address.chat, message_id))
        if address.thread:
            self._signs.start(working.show_status_until(finished, self._api, address.chat, address.thread))
        try:
            yield
        finally:
            finished.set()

    async def thread_history(self, message: Incoming, limit: int) -> list[Quote] | None:
        chat, thread = message.address.chat, message.address.thread
        if thread is None or thread == message.message_id:
            return []
        root: list[Json] = []
        last: deque[Json] = deque(maxlen=limit)
        query = {"channel": chat, "ts": thread, "latest": message.message_id}
        try:
            async with asyncio.timeout(THREAD_HISTORY_SECONDS):
                async for page in pages(self._api.call, "conversations_replies", "messages", **query):
                    root = root or [item for item in page if item["ts"] == thread and is_written(item)]
                    last.extend(item for item in page if item["ts"] != thread and is_written(item))
                return await Translator(self.name, await self._api.identity(), self._directory).quotes([*root, *last])
        except (Failure, TimeoutError) as error:
            log.warning("%s: could not read the thread %s in %s (%r)", self.name, thread, chat, error)
            return None
