import json
import os

import pytest

from gateway.agent.models.catalog import Catalog
from gateway.config import load_config
from tests.loopback.model import ScriptedModel

PROVIDERS = (
    "OPENAI_",
    "ANTHROPIC_",
    "GEMINI_",
    "GOOGLE_",
    "GROQ_",
    "MISTRAL_",
    "DEEPSEEK_",
    "OPENROUTER_",
    "AZURE_",
    "AWS_",
)


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in [name for name in os.environ if name.startswith(PROVIDERS)]:
        monkeypatch.delenv(name)
    yield
    for name in [name for name in os.environ if name.startswith(PROVIDERS)]:
        del os.environ[name]


@pytest.fixture
async def server():
    async with ScriptedModel() as server:
        yield server


@pytest.fixture
async def catalog_of(tmp_path):
    """Makes a catalog from aliases and the variables of .env."""
    catalogs = []

    def make(models=None, **env):
        (tmp_path / "agents.yaml").write_text(json.dumps({"models": models or {}}))
        (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in env.items()))
        catalogs.append(Catalog(load_config(tmp_path / "agents.yaml")))
        return catalogs[-1]

    yield make
    for catalog in catalogs:
        await catalog.close()


@pytest.fixture(params=["openai", "responses", "anthropic"])
def protocol(request):
    return request.param


@pytest.fixture
def model(protocol, server, catalog_of):
    return catalog_of({"main": server.settings(protocol)}).get("main")
