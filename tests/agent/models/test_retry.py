import asyncio
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from gateway.agent.models import retry
from gateway.agent.models.failures import retry_after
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
        async def complete(self, request, on_text):
            raise TimeoutError("not the model's")

    with pytest.raises(TimeoutError, match="not the model's"):
        await retry.complete([OverBudget(), *models], request(), ignore)
    assert not server.requests


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        *(({"retry-after": value}, None) for value in ("soon", "-1", "nan", "inf", "")),
    ],
)
def test_forms_of_retry_after(headers, seconds):
    assert retry_after(headers) == seconds


def test_retry_after_as_a_date():
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert retry_after({"retry-after": date}) == pytest.approx(3600, abs=60)
