import asyncio
import json
import sys
from dataclasses import replace

import pytest

from gateway.agent.models.protocol import ModelFacts, Price
from tests.agent.models.asking import ask, failure_of


async def test_facts_come_from_the_table_unless_the_alias_states_them(catalog_of):
    catalog = catalog_of({"small": {"model": "openai/gpt-4o", "contextWindow": 9000}})
    names = ["anthropic/claude-sonnet-4-5", "small", "openai/never-heard-of"]
    await catalog.prepare(names)
    assert [replace(catalog.get(name).facts, flags=frozenset()) for name in names] == [
        ModelFacts(200_000, Price(3, 15, 0.3, 3.75), takes_images=True, max_output=64_000),
        ModelFacts(9000, Price(2.5, 10, 1.25, 2.5), takes_images=True, max_output=16_384),
        ModelFacts(None, None),
    ]


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("openai/gpt-4o", "OPENAI_API_KEY"),
        ("gpt-4o", "OPENAI_API_KEY"),
        ("claude-sonnet-4-5", "ANTHROPIC_API_KEY"),
        ("gemini/gemini-2.5-flash", "GEMINI_API_KEY"),
    ],
)
async def test_a_missing_key_is_answered_with_the_line_to_add(catalog_of, name, variable):
    catalog = catalog_of(**{variable: ""})
    assert catalog.missing_key(name) == variable
    error = await failure_of(ask(catalog.get(name)))
    assert error.kind == "no_key" and f"{variable}=" in str(error) and ".env" in str(error)
    assert catalog_of(**{variable: "set"}).missing_key(name) is None


async def test_providers_with_other_ways_to_sign_in_need_no_key(catalog_of):
    assert [catalog_of().missing_key(name) for name in ("ollama/qwen3", "bedrock/any")] == [None, None]


@pytest.mark.parametrize(
    ("name", "key", "base", "path"),
    [
        ("openai/fake", "OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1"),
        ("openai/fake", "OPENAI_API_KEY", "OPENAI_API_BASE", "/v1"),
        ("anthropic/fake", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", ""),
        ("anthropic/fake", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_BASE", ""),
        ("groq/fake", "GROQ_API_KEY", "GROQ_API_BASE", "/v1"),
    ],
)
async def test_the_key_and_the_server_come_from_dotenv(server, catalog_of, name, key, base, path):
    reply = await ask(catalog_of(**{key: server.key, base: server.url + path}).get(name), tools=())
    assert reply.content == "echo: hello"


async def test_a_providers_key_is_not_sent_to_an_aliases_own_server(server, catalog_of, protocol, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(variable, "the-real-key")
    settings = server.settings(protocol)
    del settings["apiKey"]
    catalog = catalog_of({"own": settings})
    assert catalog.missing_key("own") is None
    await failure_of(ask(catalog.get("own")))
    assert {key.removeprefix("Bearer ") for key in server.keys} == {"none"}


async def test_an_unknown_provider_is_refused_in_plain_words(catalog_of):
    error = await failure_of(ask(catalog_of().get("antropic/fake")))
    assert error.kind == "rejected" and "agents.yaml" in str(error)


PROGRAM = """
import asyncio, sys
from pathlib import Path
from gateway.agent.models.catalog import Catalog
from gateway.config import load_config
from gateway.agent.models.entries import UserMessage
from gateway.agent.models.protocol import Request

async def main():
    catalog = Catalog(load_config(Path(sys.argv[1])))
    await catalog.warm_up(["main", "anthropic/claude-sonnet-4-5"])
    reply = await catalog.get("main").complete(Request("", [UserMessage(content="hi")]), len)
    await catalog.close()
    print(reply.content, catalog.get("anthropic/claude-sonnet-4-5").facts.context_window, "litellm" in sys.modules)

asyncio.run(main())
"""


async def test_litellm_is_not_imported_for_openai_servers_or_its_table(server, tmp_path):
    (path := tmp_path / "agents.yaml").write_text(json.dumps({"models": {"main": server.settings()}}))
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", PROGRAM, path, stdout=asyncio.subprocess.PIPE)
    assert (await process.communicate())[0].decode().strip() == "echo: hi 200000 False"


async def test_a_key_that_no_header_can_hold_is_named_at_once(catalog_of):
    error = await failure_of(ask(catalog_of(GROQ_API_KEY="“gsk_4f9Qz7Lm2…”").get("groq/any")))
    assert not error.is_transient and "Copy GROQ_API_KEY again" in str(error)
