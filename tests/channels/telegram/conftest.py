"""What is peculiar to Telegram. The rest is in ../test_contract.py."""

import pytest

from channels.types import Address, Outgoing, Part
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import eventually
from tests.loopback.telegram import Telegram

FILE = {"file_id": "file", "file_unique_id": "file"}
SIZED = {**FILE, "width": 1, "height": 1}


@pytest.fixture
async def telegram():
    async with Telegram() as telegram:
        telegram.enforce_rates = False
        yield telegram


@pytest.fixture
def host():
    return RecordingHost()


@pytest.fixture
async def channel(telegram, host):
    async with running(telegram.adapter("work"), host) as channel:
        yield channel


@pytest.fixture
def ada(telegram):
    return telegram.person("Ada")


@pytest.fixture
def dm(telegram, ada):
    return telegram.dm(ada)


@pytest.fixture
def heard(telegram, channel, host):
    """Wait until the adapter has acknowledged everything, and return what it offered."""

    async def heard():
        await eventually(lambda: not telegram.updates)
        return host.offered

    return heard


def outgoing(place, text="hello", entities=(), **fields):
    return Outgoing(Address("work", place.chat, place.thread), "key", Part(text, text, entities), **fields)
