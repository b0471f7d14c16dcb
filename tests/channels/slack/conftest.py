import time

import pytest

from tests.loopback.host import RecordingHost, running
from tests.loopback.slack import Slack


@pytest.fixture
async def slack():
    async with Slack() as slack:
        slack.enforce_rates = False
        yield slack


@pytest.fixture
def host():
    return RecordingHost()


@pytest.fixture
def ada(slack):
    return slack.person("Ada")


@pytest.fixture
async def channel(slack, host):
    async with running(slack.adapter("slack"), host) as channel:
        yield channel


@pytest.fixture
def started(slack, host):
    """Start a new adapter on a host whose first start was an hour ago."""
    host.state["since"] = f"{time.time() - 3600:.6f}"
    return lambda: running(slack.adapter("slack"), host)
