import json
from contextlib import AsyncExitStack

import pytest

from gateway.config import load_config
from gateway.store.tables import RunRow, SessionRow
from tests.loopback.host import RecordingHost, running
from tests.loopback.model import ScriptedModel
from tests.loopback.platform import eventually
from tests.tool_contexts import ToolContexts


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
async def context_with(tmp_path, server, telegram):
    async with AsyncExitStack() as stack:

        def context_with(model=None, **sections):
            ears = {"model": "openai/whisper-1", "apiBase": f"{server.url}/v1", "apiKey": server.key}
            settings = {
                "models": {"main": server.settings() | (model or {}), "ears": ears},
                "agents": {"list": [{"id": "main", "model": "main"}]},
                "channels": {"telegram": telegram.settings()},
            }
            (tmp_path / "agents.yaml").write_text(json.dumps(settings | sections))
            config = load_config(tmp_path / "agents.yaml")
            contexts = ToolContexts(config, {"telegram": telegram.adapter("telegram")})
            stack.push_async_callback(contexts.close)
            session = SessionRow(key="agent:main:main", agent_id="main", kind="main", audience="owner")
            who = {"session_key": session.key, "audience": "owner", "sender": "telegram:1", "role": "owner"}
            run = RunRow(session_id=session.session_id, channel="telegram", chat="1", thread="7", **who)
            return contexts.of(session, run)

        yield context_with


@pytest.fixture
def context(context_with):
    return context_with()
