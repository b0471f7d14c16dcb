"""The gateway's side of the channel protocol, for tests of an adapter alone."""

import asyncio
from contextlib import asynccontextmanager, suppress

from channels.errors import ChannelDown
from channels.types import MenuItem, Quote
from tests.loopback.platform import eventually


class RecordingHost:
    menu = (MenuItem("help", "List the commands"), MenuItem("model", "Show or change the model", True))

    def __init__(self):
        self.offered = []  # repeats included
        self.state = {}
        self.moves = []
        self.unwelcome = set()  # the ids of those whose invitations are declined
        self.failures = 0  # this many commits fail
        self.downs = []  # each ChannelDown that ended a connection

    @property
    def messages(self):
        return list({message.id: message for message in self.offered}.values())

    async def receive(self, message):
        if self.failures:
            self.failures -= 1
            raise OSError("the disk is full")
        self.offered.append(message)

    async def chat_moved(self, old, new):
        self.moves.append((old, new))

    async def people(self):
        return ()

    async def quoted(self, address, message_id):
        quotes = (Quote(each.author.name, each.text) for each in self.offered if each.id == message_id)
        return next(quotes, None)

    async def welcomes(self, address, kind, inviter):
        return inviter.id not in self.unwelcome

    async def load_state(self):
        return dict(self.state)

    async def save_state(self, changes):
        self.state = {key: value for key, value in {**self.state, **changes}.items() if value is not None}

    async def wait_for(self, words, timeout=20):
        return await eventually(
            lambda: next((message for message in self.offered if words in message.text), None),
            timeout,
            lambda: f"{words!r}; offered: {[message.text for message in self.offered]}; downs: {self.downs}",
        )


@asynccontextmanager
async def running(channel, host):
    """Run an adapter, and run it again when its connection ends, as the gateway does."""

    async def keep_running():
        while True:
            try:
                await channel.run(host)
            except ChannelDown as down:
                host.downs.append(down)
            await asyncio.sleep(0.1)

    task = asyncio.create_task(keep_running())
    try:
        await eventually(lambda: channel.health().ok or task.done(), what=lambda: f"a connection; {host.downs}")
        yield channel
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
