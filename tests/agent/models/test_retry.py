import asyncio
import time
from collections import defaultdict
from dataclasses import replace

import pytest

from gateway.agent.models import rest, retry
from tests.agent.models.asking import failure_of, ignore, request
from tests.loopback.model import Fail, Say


@pytest.fixture
def models(server, catalog_of, monkeypatch):
    for name in ("WITH_FALLBACK", "LAST_RESORT"):
        policy = getattr(retry, name)
        monkeypatch.setattr(retry, name, replace(policy, pauses=tuple(pause / 1000 for pause in policy.pauses)))
    catalog = catalog_of({name: server.settings(name=name) for name in ("first", "second")})
    return [catalog.get("first"), catalog.get("second")]


@pytest.fixture
def impatient(models, monkeypatch):
    monkeypatch.setattr(retry, "WITH_FALLBACK", replace(retry.WITH_FALLBACK, retry_within=0.1, fall_back_within=0.4))


def asked(server):
    return [seen.model for seen in server.requests]


async def test_a_cut_answer_starts_again(server, models):
    answers = iter([Say("wrong start", chunk_size=5, cut_after=1), Fail(503), "right"])
    server.script = lambda seen: next(answers)
    shown = []
    reply = await retry.complete(models, request(), shown.append)
    assert (reply.model, shown) == ("first", ["wrong", "right"])


@pytest.mark.parametrize(
    ("failure", "attempts"),
    [
        (Fail(500), 3),
        (Fail(429), 3),
        (Fail(429, 0), 3),
        (Fail(429, 3600), 1),
        (Fail(401), 1),
        (Fail(400), 1),
        (Fail(413), 1),
        (Fail(400, message="tool_use_failed"), 3),
    ],
)
async def test_a_failing_model_is_left_for_its_fallback(server, models, failure, attempts):
    server.script = lambda seen: failure if seen.model == "first" else "rescued"
    reply = await retry.complete(models, request(), ignore)
    assert (reply.model, asked(server)) == ("second", ["first"] * attempts + ["second"])


async def test_retry_after_is_waited_out(server, models):
    times = []

    def script(seen):
        times.append(time.monotonic())
        return Fail(429, retry_after=0.3) if len(times) == 1 else "ok"

    server.script = script
    assert (await retry.complete(models, request(), ignore)).model == "first"
    assert times[1] - times[0] >= 0.3


async def test_a_long_wait_with_no_fallback_says_when_to_come_back(server, models):
    server.script = lambda seen: Fail(429, retry_after=1800)
    error = await failure_of(retry.complete(models[:1], request(), ignore))
    assert "Try again in 30 min" in str(error) and asked(server) == ["first"]


async def test_a_silent_model_is_left_but_the_last_one_is_waited_for(server, models, impatient):
    async def script(seen):
        await asyncio.sleep(1000 if seen.model == "first" else 0.6)
        return "slow"

    server.script = script
    assert (await retry.complete(models, request(), ignore)).model == "second"
    assert asked(server).count("second") == 1


async def test_the_last_error_tells_of_each_model(server, models):
    server.script = lambda seen: Fail(401) if seen.model == "first" else Fail(503)
    error = await failure_of(retry.complete(models, request(), ignore))
    assert "first refused the key" in str(error) and "second is unavailable" in str(error)
    assert asked(server) == ["first"] + ["second"] * 6


@pytest.mark.parametrize("overflowing", ["first", "second"])
async def test_an_overflow_that_no_model_takes_reaches_the_caller(server, models, overflowing):
    server.script = lambda seen: Fail(413 if seen.model == overflowing else 401)
    assert (await failure_of(retry.complete(models, request(), ignore))).kind == "overflow"


async def test_other_exceptions_pass_through(server, models):
    class OverBudget:
        name = "dear"

        async def complete(self, request, on_text):
            raise TimeoutError("not the model's")

    with pytest.raises(TimeoutError, match="not the model's"):
        await retry.complete([OverBudget(), *models], request(), ignore)
    assert not server.requests


@pytest.fixture
def turn(server, models):
    """Makes a call as the next turn would, and returns the models that it asked."""
    rests = defaultdict(rest.Rest)

    async def turn():
        before = len(server.requests)
        await retry.complete(models, request(), ignore, rests)
        return asked(server)[before:]

    return turn


async def test_a_model_that_keeps_failing_is_rested_and_comes_back(server, turn, monkeypatch):
    monkeypatch.setattr(rest, "SHORTEST_SECONDS", 0.3)
    monkeypatch.setattr(rest, "LONGEST_SECONDS", 0.3)
    server.script = lambda seen: Fail(503) if seen.model == "first" else "rescued"
    assert [await turn() for _ in range(3)] == [["first"] * 3 + ["second"], ["first", "second"], ["second"]]
    await asyncio.sleep(0.3)
    assert sorted(await asyncio.gather(turn(), turn()), key=len)[-1].count("first") == 1
    server.script = lambda seen: "back"
    await asyncio.sleep(0.3)
    assert [await turn(), await turn()] == [["first"], ["first"]]


async def test_a_silent_model_is_waited_for_once(server, turn, impatient, monkeypatch):
    monkeypatch.setattr(rest, "SLOW_FAILURE_SECONDS", 0.2)

    async def script(seen):
        await asyncio.sleep(1000 if seen.model == "first" else 0)
        return "rescued"

    server.script = script
    assert [await turn(), await turn()] == [["first", "second"], ["second"]]


async def test_a_resting_model_is_asked_when_no_other_answers(server, turn):
    server.script = lambda seen: Fail(429, 3000) if seen.model == "first" else "rescued"
    assert [await turn(), await turn()] == [["first", "second"], ["second"]]
    server.script = lambda seen: Fail(401) if seen.model == "second" else "back"
    assert [await turn(), await turn()] == [["second", "first"], ["first"]]


@pytest.mark.parametrize("failure", [Fail(400), Fail(413), Fail(400, message="tool_use_failed")])
async def test_one_chats_bad_requests_rest_no_model(server, turn, failure):
    server.script = lambda seen: failure if seen.model == "first" else "rescued"
    assert [(await turn())[0] for _ in range(3)] == ["first"] * 3
