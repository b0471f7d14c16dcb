import json
from contextlib import AsyncExitStack

import pytest

from gateway.agent.models.catalog import Catalog
from gateway.config import load_config
from gateway.sessions.runs.resources import Resources
from gateway.sessions.runs.run_context import RunContext
from gateway.sessions.runs.services import Services
from gateway.store.database import Store
from gateway.store.tables import RunRow, SessionRow
from gateway.util.secrets import Redactor
from tests.loopback.host import RecordingHost, running
from tests.loopback.model import ScriptedModel
from tests.loopback.platform import eventually


@pytest.fixture
async def server():
    async with ScriptedModel() as server:
        yield server


@pytest.fixture
async def sent(telegram):
    """The attachments that the gateway is given when somebody sends these files."""
    ada, host = telegram.person("Ada"), RecordingHost()

    async def sent(*files):
        host.offered.clear()
        for file in files:
            await telegram.say(telegram.dm(ada), ada, "", attach=file)
        await eventually(lambda: len(host.offered) == len(files))
        return [message.attachments[0] for message in host.offered]

    async with running(telegram.adapter("telegram"), host):
        yield sent


@pytest.fixture
async def caller_with(tmp_path, server, telegram):
    async with AsyncExitStack() as stack:

        def caller_with(model=None, **sections):
            ears = {"model": "openai/whisper-1", "apiBase": f"{server.url}/v1", "apiKey": server.key}
            settings = {
                "models": {"main": server.settings() | (model or {}), "ears": ears},
                "agents": {"list": [{"id": "main", "model": "main"}]},
                "channels": {"telegram": telegram.settings()},
            }
            (tmp_path / "agents.yaml").write_text(json.dumps(settings | sections))
            config = load_config(tmp_path / "agents.yaml")
            store, catalog = Store(config.state_dir), Catalog(config)
            stack.callback(store.close)
            stack.push_async_callback(catalog.close)
            channels = {"telegram": telegram.adapter("telegram")}
            services = Services(config, store, catalog, Redactor(config.secrets), Resources(config, store), channels)
            session = SessionRow(key="agent:main:main", agent_id="main", kind="main", audience="owner")
            who = {"session_key": session.key, "audience": "owner", "sender": "telegram:1", "role": "owner"}
            run = RunRow(session_id=session.session_id, channel="telegram", chat="1", thread="7", **who)
            return RunContext(services, session, run)

        yield caller_with


@pytest.fixture
def caller(caller_with):
    return caller_with()
