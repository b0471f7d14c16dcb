"""Text beside tool calls, wherever a run's words go."""

import openai
import pytest

from channels.types import Address
from gateway.sessions.runs.answers import without_repeats
from gateway.store import outbox
from tests.loopback.model import Call, Fail, Say
from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.process.scripts import ask, call, is_child, steps

PLAN = "Here is your plan: run on Monday, and swim on Friday."
SAVE = Call("write", {"path": "plan.md", "content": "run, swim"})
LONG = "This is what I know so far. " * 8 + "And now the rest."
CASES = [
    ([Say(PLAN, [SAVE]), "Saved."], [PLAN, "Saved."]),
    ([Say(PLAN, [Call("list"), SAVE]), "NO_REPLY"], [PLAN]),
    ([Say(f"{PLAN}\nNO_REPLY", [SAVE]), ""], [PLAN]),
    ([Say(PLAN, [SAVE]), Say(PLAN, [SAVE]), PLAN], [PLAN]),
    ([Say(PLAN, [SAVE]), f"{PLAN}\n\nSaved."], [PLAN, "Saved."]),
    ([Say("NO_REPLY", [SAVE]), "Saved."], ["Saved."]),
    ([Say(LONG, [Call("list")]), "Nothing."], [LONG, "Nothing."]),
]


async def test_a_chat_and_the_api_get_each_text_once(gateway, model):
    gateway.configure(web={"port": free_port(), "token": "a-token-for-these-tests"})
    await gateway.start()
    async with openai.AsyncOpenAI(base_url=await gateway.url("/v1"), api_key="a-token-for-these-tests") as client:
        request = {"model": "main", "messages": [{"role": "user", "content": "go"}]}
        for plan, texts in CASES:
            model.script = steps(*plan)
            assert await gateway.ask("go") == "\n".join(texts)
            assert (await client.chat.completions.create(**request)).choices[0].message.content == "\n\n".join(texts)
        for plan, texts in CASES[:5]:
            said = [Say(step) if isinstance(step, str) else step for step in plan]
            model.script = steps(*(Say(step.text, step.calls, chunk_size=25, chunk_delay=0.06) for step in said))
            chunks = await client.chat.completions.create(**request, stream=True)
            assert "".join([each.choices[0].delta.content or "" async for each in chunks]) == "\n\n".join(texts)


async def test_it_is_shown_once_when_the_run_then_fails_or_reaches_a_limit(gateway, model):
    gateway.configure(defaults={"limits": {"maxSteps": 2}})
    await gateway.start()
    for after in (Fail(400), call("list")):
        model.script = steps(Say(PLAN, [SAVE]), after)
        shown = await gateway.ask("go")
        assert shown.startswith(f"{PLAN}\n") and shown.count(PLAN) == 1


@pytest.mark.parametrize("last", ["ANNOUNCE_SKIP", Fail(400)])
async def test_it_is_in_a_childs_result(gateway, model, last):
    parent, child = steps(call("sessions_spawn", task="plan"), "Asked."), steps(Say(PLAN, [SAVE]), last)
    model.script = lambda seen: (child if is_child(seen) else parent)(seen)
    gateway.configure(defaults={"subagents": {"allowAgents": ["*"]}})
    await gateway.start()
    assert (await gateway.ask("go")).count(PLAN) == 1


async def test_it_is_in_a_jobs_output(gateway, model):
    model.script = steps(Say("Let me look.", [Call("list")]), Say(PLAN, [SAVE]), "Saved.")
    gateway.configure(cron=[{"id": "plan", "every": "1d", "message": "plan"}])
    await gateway.start()
    await eventually(lambda: gateway.query("select 1 from job"))
    await gateway.cli("cron", "run", "plan")
    assert await gateway.sees("Saved.") == f"{PLAN}\n\nSaved."


@pytest.mark.long
async def test_many_texts_and_files_are_no_flood(gateway, model, telegram, owner):
    texts = [f"Step {number} is done." for number in range(15)]
    writes = [Say(text, [Call("write", {"path": f"{n}.md", "content": text})]) for n, text in enumerate(texts)]
    model.script = steps(*writes, Say(calls=[Call("send_file", {"path": f"{n}.md"}) for n in range(15)]), "All done.")
    gateway.configure(telegram, owner=owner)
    await gateway.start(telegram)
    shown = await ask(gateway, telegram, telegram.dm(owner), owner, "go")
    assert [line for line in shown.splitlines() if line] == [*texts, "All done."]
    assert sorted(bool(each.file) for each in telegram.messages()) == [False] * 5 + [True] * 10


def test_only_the_whole_text_or_its_opening_paragraphs_count_as_repeats():
    assert without_repeats(f"{PLAN}\n\n{LONG}\n\n    code", [PLAN, LONG]) == "    code"
    for text in (f"1. Back up.\n2. {PLAN}\n3. Go.", f"It says:\n\n{PLAN}\n\nIs that right?", f"{PLAN} Then rest."):
        assert without_repeats(text, [PLAN]) == text
    assert without_repeats("Done. I wrote two files.", ["Done."]) == "Done. I wrote two files."
    assert without_repeats(f"{PLAN[:-1]} evening.", [PLAN[:-1]]) == f"{PLAN[:-1]} evening."


async def test_it_stands_before_a_request_for_approval_and_no_preview_stays(gateway, model, telegram, owner):
    model.script = steps(Say(PLAN, [SAVE], chunk_size=20, chunk_delay=0.5), "Saved.")
    gateway.configure(telegram, owner=owner, defaults={"tools": {"ask": ["write"]}})
    await gateway.start(telegram)
    await telegram.say(dm := telegram.dm(owner), owner, "go")
    await telegram.press(request := await telegram.wait_for(dm, "needs approval"), owner, "Allow once")
    await telegram.wait_for(dm, "Saved.")
    assert telegram.texts()[:2] == [PLAN, request.text] and sum("your plan" in text for text in telegram.texts()) == 1


async def test_stop_drops_queued_replies_but_no_reminder_and_no_other_threads(gateway, slack):
    def dropped():
        return [text for (text,) in gateway.query("select text from outbox where dropped order by id")]

    ann, group = slack.person("Ann"), slack.group()
    gateway.configure(slack, owner=ann, channel={"groupPolicy": "open", "streaming": False})
    await gateway.start(slack)
    one, two = [await slack.thread(group, ann, "a topic") for _ in range(2)]
    slack.fail_sends_with = 503
    for place, words in ((one, "one"), (two, "two")):
        await slack.say(place, ann, words, mention=True)
    await eventually(lambda: len(gateway.query("select 1 from outbox")) == 2)
    await gateway.store.write(outbox.post, "job:plants:1", Address("slack", one.chat, one.thread), "Water the plants")
    await slack.command(one, ann, "stop")
    assert await eventually(dropped) == ["echo: one"]
    await slack.command(group, ann, "stop")  # Slack's own commands can't be sent in a thread
    await eventually(lambda: dropped() == ["echo: one", "echo: two"])
