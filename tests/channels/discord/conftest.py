import time

import pytest

from tests.loopback.discord import Discord
from tests.loopback.host import RecordingHost, running


@pytest.fixture
async def discord():
    async with Discord() as discord:
        discord.enforce_rates = False
        yield discord


@pytest.fixture
def host():
    return RecordingHost()


@pytest.fixture
def ada(discord):
    return discord.person("Ada", roles=("77",))


@pytest.fixture
def group(discord):
    return discord.group()


@pytest.fixture
def started(discord, host):
    """Like a new process: only the host's state is carried over."""
    return lambda: running(discord.adapter("discord"), host)


@pytest.fixture
async def channel(started, ada, group):
    async with started() as channel:
        yield channel


@pytest.fixture
def earlier(discord, monkeypatch):
    """Send from a process that has since ended, so many seconds ago that Discord has forgotten the nonce."""

    async def earlier(message, seconds):
        past = time.time() - seconds
        discord.last_id = 0
        with monkeypatch.context() as patch:
            patch.setattr(discord, "now", lambda: past)
            message_id = await discord.adapter("discord").send(message)
        discord.rest.nonces.clear()
        return message_id

    return earlier
