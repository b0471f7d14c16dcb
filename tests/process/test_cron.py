"""Reminders and `baton cron` through the real process."""

import asyncio
from datetime import UTC, datetime

import pytest

from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, call, last_result, steps

pytestmark = pytest.mark.long


async def test_a_reminder_due_while_the_gateway_is_down_arrives_in_its_topic_once(baton, model, telegram):
    baton.configure(telegram, channel=OPEN)
    ada = telegram.person("Ada")
    topic = await telegram.thread(telegram.group(), ada, "plans")
    model.script = steps(call("cron", action="add", at="20m", text="Call Bob"), lambda s: last_result(s)["schedule"])
    await baton.start(telegram)
    assert "once, on" in await ask(baton, telegram, topic, ada, "remind me in 20 minutes", mention=True)
    await baton.kill()
    # Half an hour passes.
    baton.query("update job set next_due = next_due - 30 * 60 * 1000000")
    [(due,)] = baton.query("select next_due from job")
    baton.query(
        "update job set schedule = json_set(schedule, '$.value', ?)",
        datetime.fromtimestamp(due / 1e6, UTC).isoformat(),
    )
    await baton.start()
    assert "10 minutes late" in (await telegram.wait_for(topic, "Call Bob", timeout=40)).text
    await baton.settled()
    await baton.restart()

    group = telegram.group()
    to_group = ["--channel", "telegram", "--chat", group.chat]
    added, refused, times = await asyncio.gather(
        baton.cli("cron", "add", "soon", "--at", "2s", "--text", "From the command line", *to_group),
        baton.cli("cron", "add", "--at", "2020-01-01T09:00", "--text", "x", status=1),
        baton.cli(
            "cron",
            "next",
            "30 2 * * *",
            "--timezone",
            "America/New_York",
            "--after",
            "2027-03-13T12:00",
            "--count",
            "2",
        ),
    )
    assert added.startswith("Added soon: once, on") and "in the past" in refused
    assert times == "2027-03-14T03:00:00-04:00\n2027-03-15T02:30:00-04:00\n"
    await telegram.wait_for(group, "From the command line", timeout=40)
    await eventually(lambda: len(baton.query("select id from outbox where state = 'sent'")) == 3)
    history, listed = await asyncio.gather(baton.json("cron", "history"), baton.json("cron", "list"))
    assert ([(row["outcome"], row["delivered"]) for row in history], listed) == ([("ok", True)] * 2, [])
    assert (len(telegram.texts(topic)), len(telegram.texts()), len(model.requests)) == (2, 3, 2)
