"""Thinking, markers, written calls, and empty or cut answers, wherever a model's words go."""

import json
import tempfile

import openai
import pytest

from tests.agent.test_cleaning import HERMES
from tests.loopback.model import Call, Raw, Say
from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.process.scripts import ask, by_kind, by_words, call, is_child, requests_of, steps, words
from tests.sessions.test_talk import updating

THINK = "<think>Hmm, let me think this over.</think>\n"
ANSWER = "It is four, as it has always been."
PLAN = "Run on Monday, and swim on Friday. " * 8 + "That is the plan."
SAVE = Call("write", {"path": "note.txt", "content": "tulips"})


def in_turn(*replies):
    """One reply for each request, whether or not the one before it was kept."""
    left = list(replies)
    return lambda _seen: left.pop(0) if len(left) > 1 else left[0]


@pytest.mark.long
async def test_the_real_process_shows_only_the_answer_at_every_moment(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner, web={"port": free_port(), "token": "a-token-for-these-tests"})
    await baton.start(telegram)
    slowly = {"chunk_size": 5, "chunk_delay": 0.1}
    model.script = steps(
        Say(calls=[SAVE]), Say(f"{THINK}{HERMES}", **slowly), Say(f"{THINK}{ANSWER}\nNO_REPLY<|im_end|>", **slowly)
    )
    async with openai.AsyncOpenAI(base_url=await baton.url("/v1"), api_key="a-token-for-these-tests") as client:
        chunks = await client.chat.completions.create(
            model="main", messages=[{"role": "user", "content": "go"}], stream=True
        )
        pieces = [text async for each in chunks if (text := each.choices[0].delta.content)]
    assert "".join(pieces) == ANSWER and len(pieces) > 1
    assert await ask(baton, telegram, telegram.dm(owner), owner, "go") == ANSWER
    assert "tulips" in model.requests[-1].results[-1] and "<" not in model.requests[-1].messages[-2].text


@pytest.mark.long
async def test_calls_are_taken_as_meant_or_handed_back(gateway, model):
    gateway.configure(defaults={"subagents": {"allowAgents": ["*"]}})
    await gateway.start()
    cut = Say(calls=[SAVE, Call("write", {"path": "note.txt", "content": "ros"})], truncated=True)
    broken = 'Let me see.\n<tool_call>{"name": "read", "arguments": {"path": </tool_call>'
    model.script = steps(cut, broken, call(" functions.read", path="note.txt"), "Done.")
    assert await gateway.ask("go") == "Done."
    *writes, malformed, read = model.requests[-1].results
    assert "cut off" in "".join(writes) and malformed.startswith("Malformed call") and "tulips" in read

    parent = steps(call("agent_spawn", tasks=json.dumps([{"task": "add"}])), "Asked.")
    parent = by_words({ANSWER: "Told.", "": parent})
    model.script = lambda seen: f"{THINK}{ANSWER}\nANNOUNCE_SKIP" if is_child(seen) else parent(seen)
    shown = await gateway.ask("go") + model.requests[-1].last_user
    assert ANSWER in shown and "Hmm" not in shown and "ANNOUNCE_SKIP" not in shown


async def test_an_empty_answer_is_paid_for_tried_again_and_then_falls_back(gateway, model):
    models = {"first": model.settings(name="one"), "second": model.settings(name="two")}
    gateway.configure(models=models, defaults={"model": "first", "fallbacks": ["second"]})
    await gateway.start()
    model.script = in_turn(call("list"), "", THINK, ANSWER)
    assert await gateway.ask("go") == ANSWER
    assert gateway.query("select count(*) from model_call where cost > 0") == [(4,)]
    model.script = lambda seen: " \n" if seen.model == "one" else ANSWER
    assert await gateway.ask("go") == ANSWER
    model.script = lambda _seen: ""
    assert "gave an empty answer" in await gateway.ask("go")
    assert [seen.model for seen in model.requests] == ["one"] * 7 + ["two"] + ["one"] * 3 + ["two"] * 3


async def test_an_empty_reply_may_follow_an_answer_and_a_remark_gets_one_more_try(gateway, model):
    gateway.configure()
    await gateway.start()
    for replies, shown in [
        ([Say(PLAN, [SAVE]), ""], PLAN),
        ([Say("On it.", [SAVE]), "", "Saved."], "On it.\nSaved."),
        ([Say("Saved.", [SAVE]), "", ""], "Saved."),
        ([Say(PLAN, [Call("memory_write", {"text": "runs"})]), "Saved."], f"{PLAN}\nSaved."),
    ]:
        model.script, before = in_turn(*replies), len(model.requests)
        assert (await gateway.ask("go"), len(model.requests) - before) == (shown, len(replies))


async def test_a_cut_answer_says_so_outside_its_code_block(gateway, model):
    gateway.configure()
    await gateway.start()
    model.script = steps(Say("Here:\n```py\nprint(", truncated=True))
    assert (await gateway.ask("go")).startswith("Here:\n```py\nprint(\n```\n\n(The model reached its output limit")
    model.script = steps(Say("<think>Hmm, and on", truncated=True))
    assert "used up its output limit" in await gateway.ask("go") and len(model.requests) == 2
    for reason, cause in (("content_filter", "content filter"), ("insufficient_system_resource", "provider cut")):
        model.script = steps(Raw([{"choices": [{"delta": {"content": "Half"}, "finish_reason": reason}]}, "[DONE]"]))
        assert (shown := await gateway.ask("go")).startswith("Half\n\n(") and cause in shown


@pytest.mark.parametrize("protocol", ["anthropic", "responses"])
async def test_a_cleaned_or_empty_reply_goes_back_in_the_other_protocols(gateway, model, protocol):
    gateway.configure(models={"fake": model.settings(protocol)})
    await gateway.start()
    model.script = in_turn(Say(f"{THINK}{PLAN}\n{HERMES}", thinking="Signed."), "", ANSWER)
    assert [await gateway.ask("go"), await gateway.ask("and?")] == [PLAN, ANSWER]
    assert not model.refusals and "Hmm" not in json.dumps(model.requests[-1].body)


@pytest.mark.long
async def test_a_jobs_final_marker_silences_its_whole_run(gateway, model):
    gateway.configure(cron=[{"id": "check", "every": "1d", "message": "check"}])
    await gateway.start()
    await eventually(lambda: gateway.query("select 1 from job"))
    for number, (plan, outcome) in enumerate(
        [
            (["All is well.\nHEARTBEAT_OK"], "silent"),
            ([Say(PLAN, [SAVE]), "NO_REPLY"], "silent"),
            (["HEARTBEAT_OK\nBut the disk is full."], "ok"),
            ([Say(PLAN, [SAVE]), ""], "ok"),
        ]
    ):
        model.script = steps(*plan)
        await gateway.cli("cron", "run", "check")
        ended = "select outcome from firing where outcome is not null order by created_at"
        assert await eventually(lambda: gateway.query(ended)[number:]) == [(outcome,)]  # noqa: B023
    await gateway.sees(PLAN)
    assert gateway.terminal.shown == ["But the disk is full.", PLAN]


@pytest.mark.parametrize(
    ("summaries", "kept"),
    [
        ([f"{THINK}THE SUMMARY\nNO_REPLY"], "THE SUMMARY"),
        ([Say("Hmm, half a summ", truncated=True), "THE SUMMARY"], "THE SUMMARY"),
        ([Say("Hmm, half a summ", truncated=True)], "Excerpts, not a summary"),
    ],
)
@pytest.mark.long
async def test_only_a_whole_summary_is_kept(gateway, model, summaries, kept, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("handoffs")))
    gateway.configure(defaults={"compaction": {"keepRecentTokens": 100}})
    cut_note = Say(calls=[Call("memory_write", {"text": "Hmm, half"})], truncated=True)
    model.script = by_kind(turn="Yes.\nNO_REPLY", summary=in_turn(*summaries), writer=summaries[-1], flush=cut_note)
    await gateway.start()
    for text in (words(400), words(400), "/compact", "hello"):
        await gateway.ask(text)
    summary = model.requests[-1].messages[0].text
    assert kept in summary and "Hmm" not in summary and "NO_REPLY" not in summary
    assert requests_of(model, "flush") and not any("Hmm" in each.read_text() for each in gateway.folder.rglob("*.md"))
    handoff = await gateway.ask("/handoff go on")
    assert kept in handoff and "Hmm" not in handoff


async def test_a_cut_snapshot_replaces_no_updates(gateway, model):
    gateway.configure(worlds=[{"id": "game", "agentId": "main", "epochTurns": 3}])
    cut = Say("Half a snaps", truncated=True)
    model.script = by_words({'"updates"': cut, "first": updating("u1", "u2", "u3"), "": "seen"})
    await gateway.start()
    await gateway.ask("first")
    await gateway.ask("look")
    assert "Write half as much" in model.requests[-2].system
    assert "main: u1" in model.requests[-1].text and "Half a" not in model.requests[-1].text
