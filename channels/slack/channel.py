"""The `Channel` for one Slack app."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress

from channels.errors import ChannelDown, TryAgain
from channels.protocol import Host
from channels.slack import files, outbound
from channels.slack.api import Api, Failure, Json, pages
from channels.slack.connection import Connection
from channels.slack.cursors import Cursors
from channels.slack.history import History
from channels.slack.inbound import People, Translator, is_written
from channels.slack.render import split
from channels.tasks import TaskSet
from channels.types import Address, Attachment, Health, Incoming, Outgoing, Part, Quote, Rate

log = logging.getLogger(__name__)

WORKING_REACTION = "eyes"
THREAD_HISTORY_SECONDS = 10


@contextmanager
def _sending(*, unsure: bool = False) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        error = failure.as_send_failure()
        if unsure and isinstance(error, TryAgain):
            error.may_have_arrived = True
        raise error from None


class SlackChannel:
    platform = "slack"
    largest_file = 50_000_000  # Slack takes more, but a file waits in the outbox and is held in memory.

    def __init__(self, name: str, bot_token: str, app_token: str, api_url: str | None = None) -> None:
        self.name = name
        self._app_token = app_token
        self._api = Api(name, bot_token, api_url)
        self._people = People(self._api)
        self._history = History(self._api)
        self._connection: Connection | None = None
        self._down_because = "not connected"
        self._reactions = TaskSet()

    async def run(self, host: Host) -> None:
        """Connect and receive. No menu is published, because Slack's is part of the app's manifest."""
        try:
            while True:
                await self._serve(host)
        except ChannelDown as error:
            down = error
        except Failure as failure:
            down = failure.as_channel_down()
        except Exception as error:
            log.exception("%s: the Slack connection failed", self.name)
            down = ChannelDown(f"The Slack connection failed ({type(error).__name__}); the log has the details.")
        self._down_because = str(down)
        raise down

    async def _serve(self, host: Host) -> None:
        cursors = await Cursors.load(host)
        me = await self._api.sign_in()
        url = await self._api.socket_url(self._app_token)
        translator = Translator(self.name, me, self._people)
        self._connection = Connection(self._api, host, me, cursors, self._history, translator)
        self._api.on_bad_token = self._connection.end
        self._down_because = "not connected"
        await self._connection.serve(url)

    def health(self) -> Health:
        if self._connection and self._connection.is_open:
            return Health(True, "connected")
        return Health(False, self._down_because)

    def split(self, markdown: str) -> list[Part]:
        return split(markdown)

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        return [Rate(f"{self.name}:update", 50, 60) if edit else Rate(f"{self.name}:post:{address.chat}", 1, 1)]

    async def send(self, message: Outgoing) -> str:
        with _sending(unsure=message.unsure_since is not None):
            return await outbound.send(self._api, message)

    async def edit(self, message_id: str, message: Outgoing) -> None:
        with _sending():
            await outbound.edit(self._api, message_id, message)

    async def delete(self, address: Address, message_id: str) -> None:
        with _sending():
            await outbound.delete(self._api, address, message_id)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        with _sending():
            return await files.download(self._api, attachment, limit)

    async def direct_address(self, user_id: str) -> Address:
        with _sending():
            return Address(self.name, (await self._api.call("conversations_open", users=user_id))["channel"]["id"])

    @asynccontextmanager
    async def working(self, address: Address, message_id: str | None) -> AsyncIterator[None]:
        finished = asyncio.Event()
        if message_id:
            self._reactions.start(self._react_until(finished, address.chat, message_id))
        try:
            yield
        finally:
            finished.set()

    async def _react_until(self, finished: asyncio.Event, chat: str, ts: str) -> None:
        reaction = {"channel": chat, "timestamp": ts, "name": WORKING_REACTION}
        with suppress(Failure):
            await self._api.call("reactions_add", **reaction)
        await finished.wait()
        # Even if adding failed: a run resumed after a crash finds the reaction already there.
        for _ in range(3):
            try:
                await self._api.call("reactions_remove", **reaction)
                return
            except Failure as failure:
                if not failure.transient:
                    return
                await asyncio.sleep(failure.after or 5)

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
                return await Translator(self.name, await self._api.identity(), self._people).quotes([*root, *last])
        except (Failure, TimeoutError) as error:
            log.warning("%s: could not read the thread %s in %s (%r)", self.name, thread, chat, error)
            return None
