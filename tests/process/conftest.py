"""These tests run the real process against the loopback platforms and the scripted model."""

from contextlib import AsyncExitStack

import pytest

from tests.loopback.discord import Discord
from tests.loopback.model import ScriptedModel
from tests.loopback.process import Baton
from tests.loopback.slack import Slack
from tests.loopback.telegram import Telegram


@pytest.fixture
async def model():
    async with ScriptedModel() as model:
        yield model
        assert model.refusals == []


@pytest.fixture
async def telegram():
    async with Telegram() as platform:
        yield platform


@pytest.fixture
async def slack():
    async with Slack() as platform:
        yield platform


@pytest.fixture
async def platforms():
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(kind()) for kind in (Telegram, Slack, Discord)]


@pytest.fixture
async def baton(tmp_path, model):
    baton = Baton(tmp_path, model)
    yield baton
    await baton.kill()
    print(baton.log)
    assert "Traceback" not in baton.log


@pytest.fixture
def owner(telegram):
    return telegram.person("Olive")
