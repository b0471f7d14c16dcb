"""Jobs and hooks through outages, refusing chats and jumps of the clock, in the real process."""

import re
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest

from gateway.store.columns import microseconds
from tests.loopback.model import Fail
from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.process.scripts import OPEN, ask, by_words, call, steps

pytestmark = pytest.mark.long

HOUR, DAY = 3600, 86400
SECRET = "a-hook-secret-0f3a9c"


async def post(baton, body):
    headers = {"Authorization": f"Bearer {SECRET}"}
    async with (
        aiohttp.ClientSession() as http,
        http.post(await baton.url("/hooks/ci"), data=body, headers=headers) as r,
    ):
        return r.status


def hook_for(chat):
    hook = {"id": "ci", "secret": SECRET, "deliver": {"channel": "telegram", "chat": chat.chat}}
    return {"hooks": [hook], "web": {"port": free_port()}}


def outcomes(baton, job_id):
    return [row[0] for row in baton.query("select outcome from firing where job_id = ? order by number", job_id)]


async def parked(baton, job_id):
    await eventually(lambda: baton.query("select id from run where state = 'parked' and job_id = ?", job_id), 60)


async def test_hooks_wait_out_an_outage_and_are_posted_plainly_if_it_lasts(baton, model, telegram, owner):
    group = telegram.group()
    baton.configure(telegram, owner=owner, maxConcurrentRuns=1, **hook_for(group))
    note = call("write", path="scratch/seen", content="x")
    model.script = by_words({"Are you there": "Yes.", "": steps(note, Fail(503))})
    baton.set_clock(0)
    await baton.start(telegram)
    assert [await post(baton, f"build-{number}") for number in (1, 2, 3)] == [202] * 3
    await parked(baton, "hook:ci")
    await telegram.say(telegram.dm(owner), owner, "Are you there?")
    await telegram.wait_for(telegram.dm(owner), "Yes.")
    await baton.kill()
    baton.set_clock(-2 * HOUR)
    model.script = steps(note, lambda seen: "Seen " + re.search(r"build-\d", seen.last_user)[0])
    await baton.start()
    await baton.settled(60)
    assert telegram.texts(group) == ["Seen build-1", "Seen build-2", "Seen build-3"]
    assert sum("build-1" in seen.last_user and not seen.results for seen in model.requests) == 1

    model.script = lambda seen: Fail(429, retry_after=0.01)
    bodies = ["disk **full** @everyone\n```\nx", f"key {SECRET} leaked", "third"]
    assert [await post(baton, body) for body in bodies] == [202] * 3
    await parked(baton, "hook:ci")
    baton.set_clock(2 * DAY)
    await baton.settled(60)
    first, second, third = telegram.texts(group)[3:]
    assert "rate limited" in first and first.endswith(bodies[0])
    assert second.endswith("key [secret] leaked") and third.endswith("third")


async def test_a_job_outlasts_seven_hours_of_outage_and_pays_nothing_while_it_is_blocked(baton, model, telegram, owner):
    dm = telegram.dm(ada := telegram.person("Ada"))
    job = {"id": "news", "every": "1h", "message": "News?", "deliver": {"channel": "telegram", "chat": ada.id}}
    baton.configure(telegram, owner=owner, channel=OPEN, cron=[job])
    owners_dm, hours = telegram.dm(owner), iter(range(1, 100))

    async def an_hour_later():
        before = len(outcomes(baton, "news"))
        baton.set_clock(next(hours) * HOUR)
        await eventually(lambda: len(outcomes(baton, "news")) > before)

    model.script = lambda seen: Fail(503, retry_after=0.01)
    baton.set_clock(0)
    await baton.start(telegram)
    await eventually(lambda: baton.query("select id from job"))
    for _ in range(7):
        await an_hour_later()
        await parked(baton, "news")
    model.script = lambda seen: "The news."
    await baton.settled()
    await an_hour_later()
    await baton.settled()
    notice, *answers = telegram.texts(dm)
    assert "is unavailable" in notice and [text[:9] for text in answers] == ["The news."] * 2

    telegram.blocked.add(dm.chat)
    calls = len(model.requests)
    for _ in range(4):
        await an_hour_later()
        await baton.settled()
    [told] = telegram.texts(owners_dm)
    assert len(model.requests) == calls + 1 and "job news" in told and "blocked" in told
    assert [each["state"] for each in await baton.json("cron", "list")] == ["held"]
    telegram.blocked.clear()
    await an_hour_later()
    await baton.settled()
    assert telegram.texts(dm)[3:] == ["The job news can write to this chat now, and goes on.", "The news."]


async def test_a_sleep_and_a_clock_that_is_set_back_lose_no_reminder_and_repeat_none(baton, model, telegram, owner):
    dm = telegram.dm(owner)
    baton.configure(telegram, owner=owner, cron=[{"id": "filed", "every": "1w", "text": "From the file"}])
    model.script = by_words(
        {
            "has fired": "Your review.",
            "bins": steps(call("cron", action="add", id="bins", every="1w", text="Bins out"), "ok"),
            "review": steps(call("cron", action="add", id="review", every="1w", message="Review"), "ok"),
            "tea": steps(call("cron", action="add", id="tea", at="15s", text="Tea is ready"), "ok"),
        }
    )
    baton.set_clock(0)
    await baton.start(telegram)
    for text in ("bins", "review"):
        await ask(baton, telegram, dm, owner, text)
    baton.set_clock(9 * DAY)
    for words in ("Bins out", "Your review."):
        assert re.search("This is 2 days.* late", (await telegram.wait_for(dm, words)).text)
    baton.set_clock(7 * DAY - HOUR)
    await eventually(lambda: baton.query("select next_due from job where id = 'filed'") < [(_in_days(8),)])
    baton.set_clock(7 * DAY + 60)
    await telegram.wait_for(dm, "From the file")  # the clock was only ahead, so its time had not been missed

    await ask(baton, telegram, dm, owner, "tea")
    await baton.kill()
    baton.set_clock(7 * DAY - 2 * HOUR)
    await baton.start()
    await telegram.wait_for(dm, "Tea is ready", timeout=90)
    baton.set_clock(7 * DAY + HOUR)
    await eventually(lambda: baton.query("select min(next_due) from job") > [(_in_days(8),)])
    await baton.settled()
    said = "\n".join(telegram.texts(dm))
    assert [said.count(words) for words in ("Bins out", "Your review.", "From the file", "Tea is ready")] == [1] * 4


def _in_days(days):
    return microseconds(datetime.now(UTC) + timedelta(days=days))


@pytest.mark.parametrize("caption", ["Report", ""])
async def test_a_job_that_sends_only_a_file_pays_nothing_while_it_is_blocked(baton, model, telegram, owner, caption):
    dm = telegram.dm(ada := telegram.person("Ada"))
    job = {"id": "news", "every": "1h", "message": "Report", "deliver": {"channel": "telegram", "chat": ada.id}}
    baton.configure(telegram, owner=owner, channel=OPEN, cron=[job])
    send = call("send_file", path="r.csv", caption=caption)
    model.script = steps(call("write", path="r.csv", content="a,b"), send, "NO_REPLY")
    baton.set_clock(0)
    await baton.start(telegram)
    await eventually(lambda: baton.query("select id from job"))
    telegram.blocked.add(dm.chat)
    for hours in (1, 2, 3):
        baton.set_clock(hours * HOUR)
        await eventually(lambda hours=hours: len(outcomes(baton, "news")) == hours)
        await baton.settled()
    assert len(model.requests) == 3 and outcomes(baton, "news") == ["silent", "undeliverable", "undeliverable"]
