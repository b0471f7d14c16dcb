"""OpenTelemetry traces of the real process, as a collector gets them."""

import asyncio
import json
import subprocess
import sys

import pytest

from gateway.sessions.runs import tracing
from tests.loopback.collector import Collector
from tests.loopback.model import Fail
from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.process.scripts import ask, by_words, call, hold_until, steps


@pytest.fixture
async def collector(baton):
    async with Collector() as collector:
        variables = f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.url}\nOTEL_BSP_SCHEDULE_DELAY=50\n"
        (baton.folder / ".env").write_text(variables + "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf\n")
        yield collector


@pytest.mark.long
@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_request_is_one_trace_across_a_child_and_a_kill(
    baton, model, telegram, owner, collector, store, request
):
    baton.database = request.getfixturevalue("postgres").new_database() if store == "postgres" else None
    baton.configure(telegram, owner=owner)
    go, dm = asyncio.Event(), telegram.dm(owner)
    model.script = by_words(
        {
            "numbat": "A numbat it is.",
            "wombat": steps(call("read", path="wombat.txt"), hold_until(go, "Found a numbat.")),
            "quokka": steps(call("sessions_spawn", task="Dig for a wombat."), "Started on the quokka."),
            "": Fail(400),
        }
    )
    await baton.start(telegram)
    await telegram.say(dm, owner, "Delegate the quokka.")
    await eventually(lambda: len(collector.spans) == 6 and model.open_requests)  # three calls, two tools and a run
    await baton.restart()
    go.set()
    await baton.settled(60)
    await ask(baton, telegram, dm, owner, "Now a bilby.")
    assert await baton.stop() == 0

    [failure] = [span for span in collector.named("invoke_agent") if span.failed]
    assert {span.attributes["error.type"] for span in collector.spans if span.trace == failure.trace} == {
        "error",
        "rejected",
    }
    spans = {span.id: span for span in collector.spans if span.trace != failure.trace}
    [root] = [span for span in spans.values() if not span.parent]
    assert {span.trace for span in spans.values()} == {root.trace} and len({s.id for s in collector.spans}) == len(
        collector.spans
    )
    assert all(spans[span.parent].name == "invoke_agent main" for span in spans.values() if span is not root)
    [read] = collector.named("execute_tool read")
    assert (
        read.failed and spans[read.parent].parent == root.id == collector.named("execute_tool sessions_spawn")[0].parent
    )
    calls = [span.attributes for span in collector.named("chat fake") if not span.failed]
    assert len(calls) >= 4 and {each["gen_ai.usage.input_tokens"] for each in calls} <= {
        s.tokens for s in model.requests
    }
    assert {(each["service.name"], each["gen_ai.provider.name"]) for each in calls} == {("baton", "openai")}
    assert not [
        word
        for word in ("quokka", "wombat", "numbat", "bilby", "Olive", owner.id)
        if word.encode() in collector.received
    ]


@pytest.mark.long
async def test_text_is_sent_if_asked_for_but_no_secret(baton, model, telegram, owner, collector):
    baton.env |= {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true", "OTEL_SERVICE_NAME": "ours"}
    baton.configure(telegram, owner=owner)
    model.script = lambda _: f"The key is {model.key}"
    await baton.start(telegram)
    await ask(baton, telegram, telegram.dm(owner), owner, "A quokka.")
    [span] = await eventually(lambda: collector.named("chat"))
    [asked], [answer] = (json.loads(span.attributes[f"gen_ai.{way}.messages"]) for way in ("input", "output"))
    assert asked["parts"][0]["content"].endswith("A quokka.") and span.attributes["service.name"] == "ours"
    assert answer["parts"] == [{"type": "text", "content": "The key is [secret]"}]
    assert model.key.encode() not in collector.received


@pytest.mark.long
async def test_a_collector_that_is_down_holds_up_no_reply_and_no_stop(baton, telegram, owner):
    baton.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    baton.configure(telegram, owner=owner)
    await baton.start(telegram)
    assert await ask(baton, telegram, telegram.dm(owner), owner, "Hello")
    assert await baton.stop() == 0 and "Stopped" in baton.log


@pytest.mark.parametrize(
    ("env", "is_wanted"),
    [
        ({"OTEL_SERVICE_NAME": "baton", "OTEL_EXPORTER_OTLP_ENDPOINT": ""}, False),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "a"}, True),
        ({"OTEL_TRACES_EXPORTER": "console"}, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "a", "OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "a", "OTEL_SDK_DISABLED": "TRUE"}, False),
    ],
)
def test_the_variables_decide(env, is_wanted):
    assert tracing.is_wanted(env) is is_wanted


@pytest.mark.long
def test_opentelemetry_is_not_imported_unless_asked_for_and_its_absence_is_explained():
    program = """
import asyncio, sys
import gateway.server.app
from gateway.sessions.runs import tracing

async def start(env):
    async with tracing.exporting(env, str):
        print("opentelemetry" in sys.modules and sys.modules["opentelemetry"] is not None)

asyncio.run(start({}))
sys.modules["opentelemetry"] = None  # as without the extra
asyncio.run(start({"OTEL_TRACES_EXPORTER": "console"}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "False"] and "otel extra" in done.stderr
