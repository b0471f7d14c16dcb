"""Levels of thinking, and what goes back to whom. The stand-in refuses what each model is reported to refuse."""

import json
from dataclasses import replace

import pytest

from gateway.agent.models.entries import ENTRY, AssistantMessage, UserMessage
from tests.agent.models.asking import HELLO, ask, ignore, request, results
from tests.loopback.model import Call, Fail, Say, ScriptedModel, Think

MORE = UserMessage(content="more")
FIELDS = ("thinking", "output_config", "reasoning", "reasoning_effort")


@pytest.fixture
def named(server, catalog_of):
    """A model by its provider's name, with no alias."""
    env = {f"{provider}_API_KEY": server.key for provider in ("OPENAI", "ANTHROPIC", "DEEPSEEK", "GROQ", "OPENROUTER")}
    env |= {name.replace("API_KEY", "API_BASE"): f"{server.url}/v1" for name in env} | {
        "ANTHROPIC_API_BASE": server.url
    }
    return catalog_of(**env).get


def adaptive(effort):
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}


def thoughts(server):
    """The thinking in the latest request."""
    sent = json.dumps(server.requests[-1].body)
    return [number for number in range(1, 10) if f"thought {number}" in sent]


def thinks_each_time(server):
    server.script = lambda seen: Say("ok", thinking=f"thought {len(server.requests)}")


@pytest.mark.parametrize(
    ("name", "level", "fields"),
    [
        ("anthropic/claude-sonnet-5", None, {}),
        ("anthropic/claude-sonnet-5", "medium", adaptive("medium")),
        ("anthropic/claude-sonnet-5", "off", {"thinking": {"type": "disabled"}}),
        ("anthropic/claude-opus-5-5", "off", adaptive("low")),
        ("anthropic/claude-opus-7", "high", adaptive("high")),
        ("anthropic/claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic/claude-haiku-4-5", "off", {}),
        ("openai/gpt-5.6", "high", {"reasoning": {"effort": "high"}}),
        ("openai/gpt-5.6", "off", {"reasoning": {"effort": "none"}}),
        ("openai/gpt-6-astra", "off", {"reasoning": {"effort": "low"}}),
        ("openai/gpt-5.4", "low", {"reasoning": {"effort": "low"}}),
        ("openai/gpt-5.4", "off", {"reasoning_effort": "none"}),
        ("openai/gpt-5", "off", {"reasoning_effort": "minimal"}),
        ("openai/o3", "off", {"reasoning_effort": "low"}),
        ("openai/gpt-4o", "high", {}),
        ("deepseek/deepseek-v4-pro", "medium", {"reasoning_effort": "medium"}),
        ("deepseek/deepseek-v4-pro", "off", {"thinking": {"type": "disabled"}}),
        ("groq/openai/gpt-oss-120b", "off", {"reasoning_effort": "low"}),
        ("openrouter/anthropic/claude-sonnet-5", "low", {"reasoning": {"effort": "low"}}),
    ],
)
async def test_a_level_is_asked_for_in_the_models_own_way(server, named, name, level, fields):
    await ask(named(name), thinking=level)
    assert {name: value for name, value in server.requests[0].body.items() if name in FIELDS} == fields
    assert not server.refusals


async def test_off_is_the_lowest_level_of_an_unknown_model_that_cannot_stop(server, named):
    for _ in range(2):
        await ask(named("openai/always-thinks"), thinking="off")
    assert ([seen.body["reasoning_effort"] for seen in server.requests], len(server.refusals)) == (["low", "low"], 1)


async def test_a_level_wins_over_params_and_its_budget_fits_the_output_limit(server, catalog_of):
    params = {"temperature": 0.3, "reasoning_effort": "low", "stop": "END", "drop_params": True}
    model = catalog_of({"main": server.settings("anthropic", "claude-haiku-4-5") | {"params": params}}).get("main")
    for options in (
        {},
        {"thinking": "high", "max_output_tokens": 6000},
        {"max_output_tokens": 500},
        {"thinking": "off"},
    ):
        await ask(model, **options)
    assert [seen.body.get("thinking", {}).get("budget_tokens") for seen in server.requests] == [2048, 3000, None, None]
    assert (server.requests[-1].body["temperature"], server.requests[-1].body["stop_sequences"]) == (0.3, ["END"])


@pytest.mark.parametrize("name", ["anthropic/claude-sonnet-5-5", "openai/gpt-5.6"])
async def test_parts_go_back_in_their_order_and_results_in_that_of_the_calls(server, named, name):
    parts = [Think("thought 1"), "One.", Call("read", {"n": 1}), Think("thought 2"), "Two.", Call("read", {"n": 2})]
    server.script = lambda seen: Say(parts=parts)
    reply = ENTRY.validate_json((await ask(named(name))).model_dump_json())
    assert ([part.type for part in reply.parts], reply.content) == (["thinking", "text", "call"] * 2, "One.\n\nTwo.")
    slow, quick = results(reply, "slow")[0], results(reply, "quick")[1]
    await ask(named(name), HELLO, reply, quick, slow)
    assert (thoughts(server), server.requests[-1].results, server.refusals) == ([1, 2], ["slow", "quick"], [])


async def test_thinking_that_is_bound_to_another_prompt_is_left_out_for_good(server, named):
    thinks_each_time(server)
    model, history, sent = named("anthropic/claude-sonnet-5-5"), [], []
    for system in ("A", "A", "pinned", "pinned", "A", "A", "A"):
        history.append(MORE)
        history.append(await model.complete(replace(request(*history), system=system), ignore))
        sent.append(thoughts(server))
    assert sent == [[], [1], [], [3], [], [5], [5, 6]]
    await ask(model, UserMessage(content="A summary"), *history[-4:], MORE)
    assert (thoughts(server), server.refusals) == ([], [])


async def test_an_older_claude_gets_its_thinking_back_after_a_change(server, named):
    server.script = lambda seen: Say(calls=[Call("read")], thinking="thought 1")
    model = named("anthropic/claude-sonnet-4-5")
    reply = await ask(model, thinking="low")
    await model.complete(replace(request(HELLO, reply, *results(reply), thinking="low"), system="pinned"), ignore)
    assert thoughts(server) == [1] and "thinking" in server.requests[-1].body


async def test_a_budget_waits_for_the_end_of_a_turn_that_another_model_began(server, named):
    server.script = lambda seen: Say(calls=[Call("read")], thinking="thought 1")
    reply, model = await ask(named("deepseek/deepseek-v4-pro")), named("anthropic/claude-sonnet-4-5")
    await ask(model, HELLO, reply, *results(reply), thinking="low")
    await ask(model, HELLO, reply, *results(reply), AssistantMessage.of("Done."), MORE, thinking="low")
    assert (["thinking" in seen.body for seen in server.requests[1:]], server.refusals) == ([False, True], [])


async def test_thinking_does_not_follow_an_alias_to_another_server(server, catalog_of, protocol):
    server.script = lambda seen: Say(calls=[Call("read")], thinking="thought 1")
    reply = await ask(catalog_of({"main": server.settings(protocol)}).get("main"))
    async with ScriptedModel() as other:
        await ask(catalog_of({"main": other.settings(protocol)}).get("main"), HELLO, reply, *results(reply))
        assert (thoughts(other), other.refusals) == ([], [])


@pytest.mark.parametrize(("name", "path"), [("anthropic/claude-sonnet-5", "messages"), ("openai/gpt-5.6", "responses")])
async def test_thinking_that_is_refused_is_not_sent_again(server, named, name, path):
    thinks_each_time(server)
    history = [HELLO, await ask(named(name)), MORE]
    server.protocols[path].secret = "that of another account"
    history += [await ask(named(name), *history), MORE]
    await ask(named(name), *history)
    assert (thoughts(server), len(server.refusals)) == ([2], 1)


@pytest.mark.parametrize(("name", "refusals"), [("deepseek/deepseek-v4-pro", 0), ("openai/relayed", 1)])
async def test_reasoning_content_is_in_every_turn_where_it_is_required_and_nowhere_else(server, named, name, refusals):
    thinks_each_time(server)
    history = [HELLO, await ask(named("groq/llama-3.3-70b-versatile")), MORE]
    for _ in range(2):
        history += [await ask(named(name), *history), MORE]
    assert thoughts(server) == [2]
    await ask(named("groq/llama-3.3-70b-versatile"), *history)
    assert (thoughts(server), len(server.refusals)) == ([], refusals)


async def test_a_turn_that_an_earlier_release_stored_keeps_its_thinking(server, catalog_of):
    call = {"id": "a", "name": "read", "arguments": "{}", "provider_fields": {}}
    stored = {"kind": "assistant", "content": "Hm.", "calls": [call], "reasoning": "thought 1", "thinking_blocks": []}
    reply = ENTRY.validate_python(stored | {"model": "main", "truncated": True})
    assert (reply.content, reply.reasoning, reply.calls[0].name, reply.cut) == ("Hm.", "thought 1", "read", "limit")
    await ask(catalog_of({"main": server.settings()}).get("main"), HELLO, reply, *results(reply))
    assert thoughts(server) == [1]


async def test_a_model_that_sends_only_pings_is_not_cut_off(server, catalog_of, protocol):
    server.script = lambda seen: Say("at last", pings=12)
    model = catalog_of({"main": server.settings(protocol) | {"params": {"timeout": 0.8}}}).get("main")
    assert (await ask(model)).content == "at last"


@pytest.mark.parametrize(
    ("settings", "field", "refusals"),
    [
        ({"model": "openai/gpt-5.6"}, "input", 0),
        ({"model": "gpt-6.2-sol"}, "input", 0),
        ({"model": "openai/gpt-5.3-codex"}, "input", 0),
        ({"model": "openai/gpt-5.5"}, "messages", 0),
        ({"model": "openai/responses/gpt-4o"}, "input", 0),
        ({"model": "openai/gpt-4o", "api": "responses"}, "input", 0),
        ({"model": "openai/gpt-5.3-codex", "api": "chat"}, "messages", 0),
        ({"model": "openai/gpt-5.3-codex", "apiBase": True}, "messages", 0),
        ({"model": "openai/any", "apiBase": True, "api": "messages"}, "system", 0),
        ({"model": "openai/daybreak-red-latest"}, "input", 1),
    ],
)
async def test_each_model_is_asked_in_its_protocol(server, catalog_of, settings, field, refusals):
    base = f"{server.url}/v1"
    settings = settings | ({"apiBase": base, "apiKey": server.key} if "apiBase" in settings else {})
    model = catalog_of({"main": settings}, OPENAI_API_KEY=server.key, OPENAI_BASE_URL=base).get("main")
    assert [(await ask(model)).content for _ in range(2)] == ["echo: hello"] * 2
    assert field in server.requests[-1].body and len(server.refusals) == refusals


@pytest.mark.parametrize(("name", "refusals"), [("openai/gemma-4", 1), ("mistral/mistral-small-latest", 0)])
async def test_a_server_that_demands_alternating_roles_gets_them(server, catalog_of, name, refusals):
    model = catalog_of({"main": server.settings() | {"model": name}}).get("main")
    calling = AssistantMessage(calls=[{"id": "a", "name": "read", "arguments": "{}"}])
    said = [AssistantMessage.of("A job's report"), AssistantMessage.of("Another")]
    for _ in range(2):
        await ask(model, *said, HELLO, calling, *results(calling), UserMessage(content="this failed"), MORE)
    assert (server.requests[-1].last_user, len(server.refusals)) == ("this failed\n\nmore", refusals)


async def test_a_refusal_that_no_change_mends_ends_the_attempt(server, named):
    server.script = lambda seen: Fail(
        400, message="Unsupported reasoning_content, thinking signature or stream_options"
    )
    with pytest.raises(Exception, match="refused the request"):
        await ask(named("openai/any"), HELLO, AssistantMessage.of("Hi"), MORE, thinking="off")
    bodies = [json.dumps(seen.body) for seen in server.requests]
    assert len(set(bodies)) == len(bodies) < 10
