import asyncio
import json
import logging
import re
import tempfile
from random import Random

import pytest
from typer.testing import CliRunner

from gateway.admin.evaluation.conversation import MAX_FACTS, is_right, plants
from gateway.cli.app import app
from gateway.sessions.context.redaction import scrub
from tests.loopback.model import Call, Fail, Say
from tests.process.scripts import by_kind, kind_of, requests_of, said

PLANTED = re.compile(
    r"the \w+ \w+ is filed under number \d+|whenever I ask about \w+, end your answer with the word \w+"
)


def reads(seen):
    """Answers from its request and from nothing else."""
    subject = re.search(r"(?:is the|about) (.*?)(?: filed under)?\?", said(seen))[1]
    found = re.search(rf"{subject}(?: is filed under number|, end your answer with the word) (\w+)", seen.text)
    return f"It is {found[1]}." if found else "I don't know."


def keeps(seen):
    return "\n".join(dict.fromkeys(PLANTED.findall(seen.text))) or "Small talk."


@pytest.fixture
def evaluate(gateway, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temporary")))
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    gateway.configure(defaults={"workspace": "work"})

    async def evaluate(*more):
        arguments = ["-c", str(gateway.folder / "agents.yaml"), "--window", "3000", "--facts", "4", *more]
        return await asyncio.to_thread(CliRunner().invoke, app, ["eval", "context", *arguments], catch_exceptions=False)

    return evaluate


def right(report):
    """For each stage: facts, rules and pins."""
    return [tuple(score["right"] for score in stage.values()) for stage in report["scores"].values()]


async def test_a_model_that_keeps_everything_gets_full_marks_and_nothing_of_the_users_is_touched(
    evaluate, gateway, model, tmp_path_factory
):
    model.context_window = 3000
    note = Say(calls=[Call("memory_write", {"text": "Sam works in an office"})])
    model.script = by_kind(turn=reads, summary=keeps, writer=keeps, flush=note)
    report = json.loads((await evaluate("--agent", "main", "--json")).stdout)
    assert right(report) == [(4, 1, 1)] * 4 and report["compactions"] == {"summary": 2}
    assert report["calls"] == len(model.requests) and report["cost"] > 0
    assert report["tokens"] > sum(seen.tokens for seen in model.requests)
    assert all(seen.tools == (["memory_write"] if kind_of(seen) == "flush" else []) for seen in model.requests)
    assert [path.name for path in gateway.folder.iterdir()] == ["agents.yaml"]
    assert list(tmp_path_factory.getbasetemp().glob("temporary*/*")) == []


async def test_when_summaries_lose_everything_only_pins_and_recall_score(evaluate, model):
    model.script = by_kind(turn=reads)
    table = (await evaluate("--seed", "1")).stdout
    for row in (
        r"in view +4/4 \(4\) +1/1 \(1\) +1/1 \(1\)",
        r"compacted +0/4 \(0\) +0/1 \(0\) +1/1 \(1\)",
        r"compacted, with recall +4/4 \(4\) +./1 \(.\) +1/1 \(1\)",
        r"handed off +0/4 \(0\) +0/1 \(0\) +1/1 \(1\)",
        rf"{len(model.requests)} model calls, [\d,]+ tokens, \$0\.0\d+",
    ):
        assert re.search(row, table), table


async def test_the_named_model_does_all_the_work_with_the_agents_instructions(evaluate, gateway, model):
    agents = [{"id": "main"}, {"id": "clerk", "instructions": "Be exact.", "compaction": {"model": "fake"}}]
    gateway.configure(agents=agents, models={"other": model.settings(name="other")})
    model.script = by_kind(turn="No idea.", summary=Fail(400))
    report = json.loads((await evaluate("--model", "other", "--agent", "clerk", "--json")).stdout)
    assert {seen.model for seen in model.requests} == {"other"} and report["compactions"] == {"digest": 2}
    assert all("Be exact." in seen.system for seen in requests_of(model, "turn"))
    assert right(report) == [(0, 0, 0)] * 4 and report["scores"]["in view"]["facts"]["present"] == 4


@pytest.mark.parametrize(
    ("reply", "arguments", "cause"),
    [
        (Fail(400, message="no such deployment"), [], "no such deployment"),
        ("", [], "answers were empty"),
        ("", ["--model", "fkae"], "Use fake"),
        ("", ["--agent", "nobody"], "The agents are: main"),
        ("", ["--window", "300000"], "200,000"),
        ("", ["--facts", "100"], "fewer --facts"),
    ],
)
async def test_what_stops_it_is_named(evaluate, model, reply, arguments, cause):
    model.script = by_kind(turn=reply)
    result = await evaluate(*arguments)
    assert (result.exit_code, result.stdout) == (1, "") and cause in result.stderr.split("could not be scored")[-1]


def test_plants_follow_the_seed_survive_redaction_and_are_marked_strictly():
    planted = plants(Random(3), MAX_FACTS)
    assert planted == plants(Random(3), MAX_FACTS) != plants(Random(4), MAX_FACTS)
    assert all(is_right(scrub(plant.said), plant, planted) for plant in planted)
    first, second, *_ = (plant for plant in planted if plant.kind == "facts")
    assert is_right(f"**{int(first.answer):,}**.", first, planted)
    for wrong in (f"{first.answer} or {second.answer}", f"{first.answer}0", second.answer, ""):
        assert not is_right(wrong, first, planted)
