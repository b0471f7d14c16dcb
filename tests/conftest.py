import gc
import logging
import os
import shutil
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

import certifi
import pytest
from hypothesis import HealthCheck, settings

from tests.loopback.discord import Discord
from tests.loopback.embedded import Embedded
from tests.loopback.model import ScriptedModel
from tests.loopback.postgres import Postgres, programs
from tests.loopback.process import Baton
from tests.loopback.slack import Slack
from tests.loopback.telegram import Telegram

gc.set_threshold(50_000)  # as the command does
settings.register_profile(
    "baton", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("baton")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public test data, which is kept beside the checkout and not in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no test data in {folder}")
    return folder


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
    """The real process."""
    baton = Baton(tmp_path, model)
    yield baton
    await baton.kill()
    print(baton.log)
    assert "Traceback" not in baton.log


@pytest.fixture
def owner(telegram):
    return telegram.person("Olive")


@pytest.fixture
def database(request):
    """None, which means SQLite. With BATON_TEST_STORE=postgres, the URL of a new PostgreSQL database."""
    if os.environ.get("BATON_TEST_STORE") != "postgres":
        yield None
        return
    server = request.getfixturevalue("postgres")
    yield (url := server.new_database())
    server.drop_database(url)


@pytest.fixture
async def gateway(tmp_path, model, caplog, database):
    """The same gateway inside the test's process."""
    gateway = Embedded(tmp_path, model)
    gateway.database = database
    yield gateway
    await gateway.kill()
    assert [record.getMessage() for record in caplog.get_records("call") if _is_crash(record)] == []


def _is_crash(record):
    return record.levelno >= logging.ERROR and record.exc_info


@pytest.fixture(scope="session")
def bubblewrap():
    trial = ["bwrap", "--unshare-all", "--unshare-user", "--disable-userns", "--ro-bind", "/", "/", "true"]
    if not shutil.which("bwrap") or subprocess.run(trial, check=False).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("bubblewrap can't run here")


@pytest.fixture(scope="session")
def postgres():
    if programs() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def one_certificate(tmp_path_factory):
    """Every HTTP client loads the trusted certificates, and these tests reach nothing that needs them."""
    path, end = tmp_path_factory.mktemp("trust") / "one.pem", "-----END CERTIFICATE-----"
    path.write_text(Path(certifi.where()).read_text().partition(end)[0] + end)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(path))
        yield


def pytest_itemcollected(item):
    if "database" in item.fixturenames:
        item.add_marker(pytest.mark.database)


def pytest_collection_modifyitems(items):
    """Each worker starts at its own part of the list. Spread out like this, those that mostly wait overlap the rest."""
    slow = [item for item in items if item.path.parent.name == "process"]
    rest = sorted(set(items) - set(slow), key={item: place for place, item in enumerate(items)}.get)
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    share = -(-len(rest) // workers)
    items[:] = [item for n in range(workers) for item in (*slow[n::workers], *rest[n * share : (n + 1) * share])]
