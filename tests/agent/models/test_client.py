import asyncio
import json

import pytest

from gateway.agent.models.entries import AssistantMessage, ToolResult, UserMessage
from tests.agent.models.asking import HELLO, ask, failure_of, ignore, request, results
from tests.loopback.model import Call, Fail, Raw, Say
from tests.loopback.platform import eventually


async def test_text_streams_and_is_priced(server, model):
    server.script = lambda seen: Say("héllo 🌍 world", chunk_size=5)
    shown = []
    reply = await model.complete(request(), shown.append)
    assert shown == ["héllo", "héllo 🌍 wo", "héllo 🌍 world"]
    assert (reply.content, reply.model, reply.cut) == ("héllo 🌍 world", "main", None)
    [seen] = server.requests
    assert (seen.system, seen.tools, seen.last_user) == ("Be brief.", ["read"], "hello")
    usage = reply.usage
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (seen.tokens, 4, False)
    assert usage.cost == pytest.approx((seen.tokens + usage.cache_write_tokens * 0.25 + 4 * 5) / 1e6)


async def test_parallel_calls_keep_their_raw_arguments_and_are_replayed_as_json(server, model):
    server.script = lambda seen: Say(
        calls=[Call("read", {"path": "a"}), Call("read", '{"path": '), Call("read", "")], chunk_size=3
    )
    reply = await ask(model)
    assert [call.arguments for call in reply.calls] == ['{"path": "a"}', '{"path": ', "{}"]
    await ask(model, HELLO, reply, *results(reply))
    replayed = server.requests[-1].messages[1].calls
    assert [call.arguments for call in replayed] == [{"path": "a"}, {"invalid_arguments": '{"path": '}, {}]


async def test_thinking_goes_back_only_to_the_model_that_made_it(server, catalog_of, protocol):
    aliases = {"main": server.settings(protocol), "gpt": server.settings("openai", "other")}
    catalog = catalog_of(aliases | {"claude": server.settings("anthropic", "other")})
    server.script = lambda seen: Say(calls=[Call("read")], thinking="a private thought", chunk_size=4)
    reply = await ask(catalog.get("main"))
    reply = AssistantMessage.model_validate_json(reply.model_dump_json())
    for name in ("main", "gpt", "claude"):
        await ask(catalog.get(name), HELLO, reply, *results(reply))
        assert json.dumps(server.requests[-1].body).count("a private thought") == (name == "main")


async def test_a_second_turn_reads_the_cache(server, model, protocol):
    first = await ask(model)
    second = await ask(model, HELLO, first, UserMessage(content="more"))
    assert first.usage.cached_tokens == 0
    assert second.usage.cached_tokens == pytest.approx(first.usage.input_tokens, abs=1)
    assert json.dumps(server.requests[-1].body).count("cache_control") == (3 if protocol == "anthropic" else 0)


@pytest.mark.parametrize("tools", [{}, {"tools": ()}])
async def test_an_untidy_history_is_accepted(server, model, tools):
    call = {"id": "functions.read:0", "name": "no such tool!", "arguments": "[1]"}
    calling = AssistantMessage(content="\n", calls=[call], model="another")
    history = [
        AssistantMessage(content="An announcement"),
        UserMessage(content=" "),
        AssistantMessage(),
        *(calling, *results(calling, "")),
        *(calling, ToolResult(call_id=call["id"], name="read", content="second")),
        HELLO,
        UserMessage(content="again"),
    ]
    assert (await ask(model, *history, **tools)).content == "echo: again"
    assert [message.text for message in server.requests[0].messages if message.role == "tool"] == [
        "(no output)",
        "second",
    ]


async def test_params_and_the_output_limit_reach_the_server(server, catalog_of, protocol):
    params = {"temperature": 0.3, "max_tokens": 900, "timeout": 60}
    model = catalog_of({"main": server.settings(protocol) | {"params": params}}).get("main")
    server.script = lambda seen: Say("cut sh", truncated=True)
    await ask(model)
    assert (await ask(model, max_output_tokens=20)).cut == "limit"
    sent = [[seen.body["temperature"], seen.limit, seen.body.get("timeout")] for seen in server.requests]
    assert sent == [[0.3, 900, None], [0.3, 20, None]]


async def test_a_cut_stream_is_a_failure_that_is_still_billed(server, model):
    server.script = lambda seen: Say("one two three", chunk_size=4, cut_after=2)
    error = await failure_of(ask(model))
    assert (error.kind, error.usage.output_tokens, error.usage.estimated) == ("unavailable", 2, True)
    assert error.usage.cost > 0


async def test_a_stalled_stream_is_a_failure(server, catalog_of, protocol):
    model = catalog_of({"main": server.settings(protocol) | {"params": {"timeout": 0.3}}}).get("main")
    server.script = lambda seen: Say("one two three", chunk_size=4, stall_after=2)
    error = await failure_of(ask(model))
    assert error.kind == "unavailable" and "silent" in str(error)
    await eventually(lambda: server.open_requests == 0)


async def test_cancelling_closes_the_stream(server, model):
    server.script = lambda seen: Say("one two three", chunk_size=4, stall_after=2)
    shown = []
    task = asyncio.create_task(model.complete(request(), shown.append))
    await eventually(lambda: shown, timeout=90)
    assert server.open_requests == 1
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await eventually(lambda: server.open_requests == 0)


async def test_an_error_of_the_listener_is_not_blamed_on_the_model(server, model):
    def on_text(text):
        raise TimeoutError("the listener's own")

    with pytest.raises(TimeoutError, match="listener"):
        await model.complete(request(), on_text)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "Unknown parameter", "rejected"),
        (404, "No such model", "rejected"),
        (401, "Who are you", "auth"),
        (400, "Your credit balance is too low", "auth"),
        (429, "insufficient_quota", "auth"),
        (429, "Too many tokens a minute: reduce the length of the messages", "rate_limit"),
        (500, "Oops", "unavailable"),
        (529, "Overloaded", "unavailable"),
        (413, "Too many bytes", "overflow"),
        (400, "Your input exceeds the context window of this model", "overflow"),
        (400, "request (9000 tokens) exceeds the available context size (8192 tokens)", "overflow"),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8)", "overflow"),
    ],
)
async def test_failures_are_sorted_and_tried_once(server, model, status, message, kind):
    server.script = lambda seen: Fail(status, message=message)
    error = await failure_of(ask(model))
    assert (error.kind, len(server.requests)) == (kind, 1)
    assert f"({message})" in str(error)


async def test_a_full_window_is_an_overflow(server, model):
    server.context_window = 100
    assert (await failure_of(ask(model, UserMessage(content="word " * 100)))).kind == "overflow"


async def test_retry_after_is_read(server, model):
    server.script = lambda seen: Fail(429, retry_after=7)
    assert (await failure_of(ask(model))).retry_after == 7


async def test_a_key_that_the_server_repeats_stays_out_of_the_chat(server, catalog_of, protocol):
    model = catalog_of({"main": server.settings(protocol) | {"apiKey": "my-wrong-secret"}}).get("main")
    error = await failure_of(ask(model))
    assert "my-wrong-secret" in server.refusals[0]
    assert error.kind == "auth" and "my-wrong-secret" not in str(error)


async def test_a_server_that_is_down_is_unavailable(server, model):
    await server.stop_listening()
    assert (await failure_of(ask(model))).kind == "unavailable"


@pytest.mark.parametrize("protocol", ["openai"])
@pytest.mark.parametrize(
    ("events", "kind"),
    [
        (["not json"], "unavailable"),
        (["[1]"], "unavailable"),
        ([{"choices": [{"delta": {"content": 5}}]}], "unavailable"),
        ([{"choices": [{"delta": {"content": "a"}, "finish_reason": "error"}]}], "unavailable"),
        ([{"choices": [{"delta": {}, "finish_reason": "content_filter"}]}], "rejected"),
        ([{"error": {"message": "Slow down", "code": 429}}], "rate_limit"),
        ([{"error": {"message": "Context size has been exceeded.", "code": 500}}], "overflow"),
    ],
)
async def test_a_bad_stream_is_a_model_error(server, model, events, kind):
    server.script = lambda seen: Raw(events)
    assert (await failure_of(model.complete(request(), ignore))).kind == kind


def chunk(reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": reason}]}


def calling(arguments):
    return chunk(tool_calls=[{"index": 0, "id": "a", "function": {"name": "read", "arguments": arguments}}])


@pytest.mark.parametrize("protocol", ["openai"])
@pytest.mark.parametrize(
    ("events", "cut"),
    [
        ([chunk(content="All of it"), "[DONE]"], None),
        ([calling("{}"), "[DONE]"], None),
        ([calling('{"path": '), "[DONE]"], "abort"),
        ([chunk("content_filter", content="Some")], "filter"),
        ([chunk("insufficient_system_resource", content="Some")], "abort"),
    ],
)
async def test_a_reply_is_whole_only_if_its_stream_says_so(server, model, events, cut):
    server.script = lambda seen: Raw(events)
    reply = await ask(model)
    assert reply.cut == cut
    assert reply.usage.estimated and reply.usage.input_tokens and reply.usage.output_tokens
