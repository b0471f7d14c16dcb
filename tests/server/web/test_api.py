import asyncio
import base64
import io
import re
from pathlib import Path

import httpx
import openai
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from gateway.server.web.api_stream import Paragraphs, safe_start
from gateway.sessions.runs.outcomes import cancel_run
from gateway.store.inbox import live_run
from gateway.util.secrets import Redactor
from tests.loopback.model import Call, Fail, Say
from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.process.scripts import by_words, call, echo, hold_until, never, steps

TOKEN = "a-token-for-the-api-tests"
SLOWLY = {"chunk_size": 9, "chunk_delay": 0.06}


@pytest.fixture
async def client(gateway):
    agents = [{"id": "main"}, {"id": "tight", "limits": {"tokensPerTrigger": 1000}}]
    agents.append({"id": "coder", "runtime": "acp", "command": "opencode"})  # which the API leaves out
    gateway.configure(agents=agents, web={"port": free_port(), "token": TOKEN})
    await gateway.start()
    async with openai.AsyncOpenAI(base_url=await gateway.url("/v1"), api_key=TOKEN) as client:
        yield client
    assert gateway.app.runner.listeners == {}


def create(client, text, *before, model="main", **more):
    return client.chat.completions.create(model=model, messages=[*before, {"role": "user", "content": text}], **more)


async def ask(*given, **more):
    return (await create(*given, **more)).choices[0].message.content


async def pieces(*given, **more):
    return [chunk.choices[0].delta.content or "" async for chunk in await create(*given, stream=True, **more)]


async def test_a_request_stands_alone_unless_it_has_a_user(gateway, model, client):
    assert [each.id async for each in client.models.list()] == ["main", "tight"]
    before = [{"role": "system", "content": "Be terse."}, {"role": "assistant", "content": "I said plum."}]
    Image.new("RGB", (3, 2)).save(png := io.BytesIO(), "PNG")
    url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    answer = await create(
        client, [{"type": "text", "text": "/new"}, {"type": "image_url", "image_url": {"url": url}}], *before
    )
    seen = model.requests[-1]
    assert answer.choices[0].message.content == "echo: /new"
    assert re.search(r"(?s)Be terse.*plum.*\(guest\)", seen.text) and "exec" not in seen.tools
    assert [image.size for image in seen.images] == [(3, 2)]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (seen.tokens, 3)

    await ask(client, "quince", *before, user="a:b%")
    await ask(client, "medlar", user="a:b%")
    assert "quince" in model.requests[-1].text and not re.search("plum|terse", model.requests[-1].text)
    [(once,)] = gateway.query("select audience from session where archive_at is not null")
    for user in (None, "a", once.removeprefix("api:")):
        await ask(client, "again", user=user)
        assert not re.search("plum|quince", model.requests[-1].text)
    assert gateway.query("select kind from session where key = 'agent:main:api:a%3Ab%25'") == [("api",)]

    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        text = (await http.get(await gateway.url("/metrics"))).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    figures = {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}
    assert figures["baton_runs_total", "main", "ok"] == figures["baton_model_calls_total", "fake", "main"] == 6
    assert figures["baton_tokens_total", "fake", "input", "main"] == sum(seen.tokens for seen in model.requests)
    assert figures["baton_cost_today_usd",] == pytest.approx(figures["baton_cost_usd_total", "fake", "main"])
    assert figures["baton_channel_up", "terminal"] == 1 and "api:" not in text
    page = (Path(__file__).parents[3] / "docs" / "api.md").read_text()
    assert set(re.findall(r"# TYPE (\w+)", text)) == set(re.findall(r"`(baton_\w+)`", page))


async def test_requests_at_once_get_their_own_answers_with_their_childrens(gateway, model, client):
    go = asyncio.Event()
    model.script = by_words(
        {
            "delegate": steps(call("sessions_spawn", task="dig"), "Started."),
            "dig": Say("Found the treasure.", **SLOWLY),
            "": hold_until(go, echo),
        }
    )
    asking = asyncio.gather(*(ask(client, word, user="ada") for word in ("one", "two", "delegate")))
    await eventually(lambda: len(gateway.query("select id from inbox")) >= 3)
    go.set()
    one, two, third = await asking
    assert (one, two) == ("echo: one", "echo: two")
    assert third.startswith("Started.\n\n") and "Found the treasure." in third


async def test_a_stream_is_live_and_keeps_secrets_and_silence_back(model, client):
    model.script = by_words(
        {
            "key": Say(f"The key is {model.key} and that is all.", **SLOWLY),
            "hush": Say("NO_REPLY", chunk_size=3, chunk_delay=0.06),
            "look": steps(Say("I will have a look first.", [Call("list")], **SLOWLY), Say("Nothing", truncated=True)),
        }
    )
    key, hush, look = await asyncio.gather(
        pieces(client, "key"),
        pieces(client, "hush"),
        create(client, "look", stream=True, stream_options={"include_usage": True}),
    )
    assert ("".join(key), "".join(hush)) == ("The key is [secret] and that is all.", "")
    *chunks, last = [chunk async for chunk in look]
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text.removeprefix("I will have a look first.\n\n").startswith("Nothing")
    assert chunks[-1].choices[0].finish_reason == "length" and last.usage.total_tokens > 0


async def test_hanging_up_cancels_only_a_one_off_request(gateway, model, client):
    model.script = by_words({"stall": Say("The start of it, and the rest", chunk_size=18, stall_after=1), "": never})
    waiting = [asyncio.create_task(ask(client, "wait", user=user)) for user in ("ada", None)]
    async with await create(client, "stall", stream=True) as stream:
        assert (await anext(stream)).choices[0].delta.content.startswith("The start")
        await eventually(lambda: len(model.requests) == 3)
    for task in waiting:
        task.cancel()
    ends = [("api:%once", "cancelled"), ("api:%once", "cancelled"), ("api:ada", None)]
    runs = "select sender, outcome from run order by sender"
    await eventually(lambda: gateway.query(runs) == ends, what=lambda: gateway.query(runs))


async def test_failures_are_openais_errors(gateway, model, client):
    model.script = steps(Fail(400, message="no such thing"))
    for status, words, more in [
        (404, "main, tight", {"model": "gpt-5"}),
        (400, "user: .*256", {"user": "u" * 257}),
        (400, "control characters", {"user": "a\0"}),
        (400, "own tools", {"tools": [{"type": "function"}]}),
        (400, "must not be empty", {"text": " "}),
        (400, "no link is fetched", {"text": [{"type": "image_url", "image_url": {"url": await gateway.url("/")}}]}),
        (429, "tokensPerTrigger", {"model": "tight"}),
        (502, "no such thing", {"stream": True}),
    ]:
        with pytest.raises(openai.APIStatusError, match=words) as raised:
            await create(client, **{"text": "hello"} | more)
        assert raised.value.status_code == status
    assert len(model.requests) == 1  # the client has not retried
    with pytest.raises(openai.AuthenticationError):
        await client.with_options(api_key="wrong").models.list()

    model.script = steps(Say("The start of it, and the rest", chunk_size=18, stall_after=1))
    stream = await create(client, "hello", stream=True, user="ada")
    await gateway.store.write(lambda db: cancel_run(db, gateway.config, live_run(db, "agent:main:api:ada")))
    with pytest.raises(openai.APIError, match="cancelled"):
        [chunk async for chunk in stream]


@pytest.mark.parametrize(
    ("looks", "sent"),
    [
        (
            [([], [], "I will"), (["I will look."], [], "I will"), (["I will look."], ["No."], "")],
            "I will look.\n\nNo.",
        ),
        ([(["Unseen remark."], [], "Unseen"), (["Unseen remark."], ["No.", "Child."], "")], "No.\n\nChild."),
        ([([], [], "One two"), ([], [], "One"), ([], ["One two three"], "")], "One two three"),
        ([([], [], "One two"), ([], [], "Eins"), ([], ["Eins zwei"], "")], "One two […]\n\nEins zwei"),
    ],
)
def test_remarks_and_retries_in_a_stream(looks, sent):
    paragraphs = Paragraphs()
    assert "".join(paragraphs.advance(*look) for look in looks) == sent


def test_no_start_of_a_secret_is_streamed():
    secrets = ["correct horse battery", "pässwörd-123"]
    text = f"Use {secrets[0]} or {secrets[1]} now."
    for size in range(len(text)):
        assert "Use [secret] or [secret] now.".startswith(safe_start(text[:size], Redactor(secrets), secrets))
