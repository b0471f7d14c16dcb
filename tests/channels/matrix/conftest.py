import pytest

from tests.loopback.host import RecordingHost
from tests.loopback.matrix import Matrix


@pytest.fixture
async def matrix():
    async with Matrix() as platform:
        yield platform


@pytest.fixture
def host():
    return RecordingHost()


@pytest.fixture
def ada(matrix):
    return matrix.person("Ada")
