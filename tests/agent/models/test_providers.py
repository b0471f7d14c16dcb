"""Names, variables and params as litellm spells them, for providers that are spoken to directly."""

import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gateway.agent.models.http_client import HttpClient
from tests.agent.models.asking import ask, failure_of

# Mistral's ChatCompletionRequest, which forbids any other field.
FIELDS = {"model", "messages", "stream", "tools", "tool_choice", "temperature", "top_p", "max_tokens", "random_seed"}
FIELDS |= {"stop", "presence_penalty", "frequency_penalty", "parallel_tool_calls", "reasoning_effort"}


@pytest.fixture
async def provider():
    state = SimpleNamespace(requests=[], usage={})

    async def handle(request):
        state.requests.append(SimpleNamespace(body=(body := await request.json()), headers=request.headers))
        if "mistral" in body["model"] and (extra := set(body) - FIELDS):
            detail = [{"type": "extra_forbidden", "loc": ["body", name]} for name in extra]
            return web.json_response({"object": "error", "message": {"detail": detail}}, status=422)
        usage = {"prompt_tokens": 9, "completion_tokens": 1} | state.usage
        chunk = {"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\n")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle)
    async with TestServer(app) as server:
        state.url = str(server.make_url("/v1"))
        yield state


@pytest.fixture
def mistral(provider, catalog_of):
    alias = {"model": "mistral/mistral-medium-3-5", "apiBase": provider.url}
    return lambda **params: catalog_of({"main": alias | {"params": params}}).get("main")


@pytest.mark.parametrize(
    ("name", "key", "base", "sent"),
    [
        ("fireworks_ai/glm-5", "FIREWORKS_AI_API_KEY", "FIREWORKS_API_BASE", "accounts/fireworks/models/glm-5"),
        ("fireworks_ai/accounts/me/models/x", "FIREWORKS_API_KEY", "FIREWORKS_API_BASE", "accounts/me/models/x"),
        ("perplexity/sonar", "PERPLEXITYAI_API_KEY", "PERPLEXITY_API_BASE", "sonar"),
        ("huggingface/Qwen/Qwen3-8B", "HF_TOKEN", "HF_API_BASE", "Qwen/Qwen3-8B"),
        ("together_ai/x", "TOGETHER_AI_TOKEN", "TOGETHER_AI_API_BASE", "x"),
        ("meta_llama/x", "LLAMA_API_KEY", "LLAMA_API_BASE", "x"),
        ("scaleway/x", "SCW_SECRET_KEY", "SCALEWAY_API_BASE", "x"),
        ("tensormesh/x", "TENSORMESH_INFERENCE_API_KEY", "TENSORMESH_SERVERLESS_BASE_URL", "x"),
    ],
)
async def test_a_provider_with_chat_completions_is_spoken_to_directly(provider, catalog_of, name, key, base, sent):
    model = catalog_of(**{key: "a-key", base: provider.url}).get(name)
    assert isinstance(model, HttpClient) and (await ask(model)).content == "ok"
    [request] = provider.requests
    assert (request.body["model"], request.headers["Authorization"]) == (sent, "Bearer a-key")


@pytest.mark.parametrize(
    ("params", "fields"),
    [
        ({"max_completion_tokens": 500}, {"max_tokens": 500}),
        ({"seed": 7}, {"random_seed": 7}),
        ({"reasoning_effort": "low"}, {"reasoning_effort": "high"}),
        ({"caching": False, "request_timeout": 9, "custom_llm_provider": "mistral", "api_key": "unused"}, {}),
        ({"logit_bias": {"1": 1}, "additional_drop_params": ["logit_bias"]}, {}),
    ],
)
async def test_litellms_arguments_become_the_providers_fields(provider, mistral, params, fields):
    await ask(mistral(**params))
    [request] = provider.requests
    assert {name: request.body[name] for name in set(request.body) - {"model", "messages", "stream", "tools"}} == fields


async def test_drop_params_leaves_out_what_the_server_refuses(provider, mistral):
    assert "logit_bias" in str(await failure_of(ask(mistral(logit_bias={"1": 1}))))
    model = mistral(logit_bias={"1": 1}, temperature=0.5, drop_params=True)
    assert [(await ask(model)).content for _ in range(2)] == ["ok", "ok"]
    assert len(provider.requests) == 4 and provider.requests[-1].body["temperature"] == 0.5


async def test_headers_come_from_params_and_openrouters_variables(provider, catalog_of):
    env = {"OPENROUTER_API_KEY": "k", "OPENROUTER_API_BASE": provider.url, "OR_APP_NAME": "Desk"}
    await ask(
        catalog_of({"main": {"model": "openrouter/x", "params": {"headers": {"X-Team": "7"}}}}, **env).get("main")
    )
    [request] = provider.requests
    assert (request.headers["X-Title"], request.headers["X-Team"], request.body.get("headers")) == ("Desk", "7", None)


@pytest.mark.parametrize("usage", [{"cost": {"request_cost": 0.005, "total_cost": 0.006}}, {"estimated_cost": 0.006}])
async def test_perplexitys_and_deepinfras_own_figures_are_the_cost(provider, mistral, usage):
    provider.usage = usage
    assert (await ask(mistral())).usage.cost == 0.006


async def test_responses_takes_an_effort_with_a_summary(server, catalog_of):
    reasoning = {"effort": "low", "summary": "auto"}
    alias = server.settings("responses") | {"params": {"reasoning_effort": reasoning}}
    await ask(catalog_of({"main": alias}).get("main"))
    assert server.requests[0].body["reasoning"] == reasoning
