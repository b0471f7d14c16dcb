import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.loopback.model import Fail
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_words, call, echo, hold_until, never, steps

pytestmark = pytest.mark.long


async def test_a_press_acts_once_on_its_own_row_and_cancelling_is_asked_told_and_explained(
    gateway, model, telegram, owner, me
):
    page, go_on = me.page, asyncio.Event()
    tasks = [{"task": task, "label": task} for task in ("broken", "brief", "slow", "slower")]
    model.script = by_words(
        {
            "save": steps(lambda seen: call("write", path=seen.last_user.split()[-1], content="x"), "Saved."),
            "begin": steps(call("agent_spawn", tasks=tasks), "On it."),
            "alone": steps(call("sessions_spawn", task="broken", label="broken"), "Started."),
            "broken": Fail(400, message="no such widget"),
            "brief": hold_until(go_on, "Done."),
            "": never,
        }
    )
    await me.start(gateway, telegram, owner=owner, channel=OPEN, defaults={"tools": {"ask": ["write"]}})
    for count, name in enumerate(("first.txt", "second.txt", "third.txt"), 1):
        await telegram.say(telegram.group(), owner, f"save {name}", mention=True)
        await eventually(lambda: len(gateway.query("select id from approval")) == count)  # noqa: B023

    def approvals():
        return [state for (state,) in gateway.query("select state from approval order by expires_at")]

    await me.refresh()
    await expect(me.row("wait for your approval: 3")).to_be_visible()
    await me.inspect("overview")
    await me.follow("Answer")
    await expect(me.row("first.txt")).to_contain_text(f"Olive telegram:{owner.id}")
    await me.inspect("approvals")
    await me.press_twice(me.button("Allow once", "first.txt"))
    await me.is_told("Allowed write once.")
    assert approvals() == ["approved", "asked", "asked"]

    await me.button("Deny", "third.txt").hover()
    await me.refresh()
    place = await me.button("Deny", "third.txt").bounding_box()
    await gateway.say("/deny " + gateway.query("select id from approval order by expires_at")[1][0])
    await expect(page.get_by_role("button", name="Deny")).to_have_count(1)
    assert await me.button("Deny", "third.txt").bounding_box() == pytest.approx(place, abs=1)
    await me.button("Deny", "third.txt").click()
    await eventually(lambda: approvals() == ["approved", "denied", "denied"])

    await ask(gateway, telegram, dm := telegram.dm(owner), owner, "alone")
    await telegram.say(dm, owner, "begin")
    await telegram.wait_for(dm, "On it.")
    await me.open("/timeline")
    await expect(me.row("alone").locator(".badge")).to_have_text("child failed")
    await me.follow("begin")
    await expect(me.row("broken")).to_contain_text("no such widget")

    await (cancel := me.button("Cancel", "brief")).focus()
    go_on.set()
    await expect(me.row("brief").locator(".badge")).to_have_text("ok")
    await expect(cancel).to_be_focused()
    await page.keyboard.press("Enter")  # on a run that has ended
    await (cancel := me.button("Cancel", "slower")).focus()
    for _ in range(3):
        await page.keyboard.press("Enter")
        await me.refresh()
    await expect(me.row("slower")).to_contain_text("The owner cancelled it from the dashboard.")
    await expect(cancel).to_be_focused()
    await telegram.wait_for(dm, "The owner cancelled the task “slower”")
    await me.inspect("trigger")

    me.agrees = False
    await me.button("Cancel all").press("Enter")
    assert len(me.asked) == 1 and gateway.query("select label from task where outcome is null") == [("slow",)]
    me.agrees = True
    await me.button("Cancel all").click()
    await telegram.wait_for(dm, "The owner cancelled this request")
    await me.open("/timeline")
    await expect(me.row("begin")).to_contain_text("1 failed, 2 cancelled")
    await me.inspect("timeline")
    assert sum("The owner cancelled" in text for text in telegram.texts(dm)) == 2


async def test_transcripts_search_and_costs(gateway, model, telegram, owner, monkeypatch, me):
    monkeypatch.setattr("gateway.server.web.dashboard.sessions.PAGE", 20)
    page, group, sam = me.page, telegram.group(), telegram.person("Sam")
    model.script = lambda seen: "Noted." if "zeppelin" in seen.last_user else echo(seen)
    await me.start(gateway, telegram, owner=owner, channel=OPEN)
    await ask(gateway, telegram, group, sam, "I saw a zeppelin", mention=True)
    special = {3: "the red zeppelins land at noon", 12: "a red door", 20: "zeppelin tickets, and a red pen"}
    for number in range(24):
        await gateway.ask(special.get(number, f"question {number}."))

    await me.open("/timeline")
    await me.follow("question 8.")
    await me.follow("Owner · main")
    await expect(page.get_by_text("question 8.", exact=True)).to_be_in_viewport()
    await me.inspect("session")
    for step, words in (("Start", "question 0."), ("End", "echo: question 23.")):
        await expect(page.get_by_role("link", name=step)).to_be_in_viewport()
        await me.follow(step)
        await expect(page.get_by_text(words, exact=True)).to_be_in_viewport()
    await page.get_by_label("Search this session").fill("zeppelin")
    await page.keyboard.press("Enter")
    await expect(page.locator(".chosen mark")).to_be_in_viewport()
    await expect(page.locator("#steps")).to_contain_text("of 2")

    await me.open("/sessions?q=red+zeppelin")
    await expect(page.locator("main li a").first).to_have_text(special[3])
    await expect(page.locator("main li").first.locator("mark")).to_have_text(["red", "zeppelins"])
    await me.inspect("search")
    await me.follow(special[3])
    await me.follow("Next match")
    await expect(page.get_by_text("a red door", exact=True)).to_be_in_viewport()
    await me.follow("Exact request")
    await me.inspect("request")

    gateway.query("update model_call set cost = 1")
    gateway.query("update model_call set day = date(day, '-1 day') where audience = 'owner' and id % 2 = 0")
    await me.open("/costs")
    await expect(page.locator(".tile").first).to_contain_text("$25.00")
    await me.inspect("costs")
    await me.follow("Today")
    await expect(page.locator(".tile").first).to_contain_text("$13.00")
    by_person, by_chat = (page.locator("section", has_text=f"Cost by {each}") for each in ("person", "chat"))
    await expect(by_person).to_contain_text(re.compile(rf"Sam telegram:{sam.id}.*\$1.00"))
    await expect(by_chat.locator(".meter", has_text=f"group:telegram:{group.chat}").locator("bdi")).not_to_be_empty()
    await expect(page.get_by_role("contentinfo")).to_have_text("Times are in Europe/Berlin.")

    for name, path in (("route", "/route?channel=telegram"), ("problem", "/session?key=none")):
        await me.open(path)
        await me.inspect(name)
    await page.context.clear_cookies()
    await me.open("/costs")
    await expect(page.get_by_role("main")).to_contain_text(f"baton dashboard --url {me.base}")
    await me.inspect("signed-out")
