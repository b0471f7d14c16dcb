import asyncio

from channels.telegram import channel as adapter
from channels.types import Address
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import eventually


async def test_typing_that_ends_at_any_moment_leaves_no_connection_unusable(telegram, owner, monkeypatch):
    monkeypatch.setattr(adapter, "_TYPING_AFTER", 0)
    address = Address("telegram", telegram.dm(owner).chat)
    async with running(telegram.adapter("telegram"), RecordingHost()) as channel:

        async def work_for(steps):
            async with channel.working(address, None):
                for _ in range(steps):
                    await asyncio.sleep(0)

        for first in range(20):
            await asyncio.gather(*(work_for(first + 4 * other) for other in range(6)))
        pool = channel._api._request._client._transport._pool
        await eventually(lambda: all(each.is_idle() for each in pool.connections), 5, lambda: pool.connections)
        assert telegram.busy_signs
