import asyncio

import pytest
from playwright.async_api import expect

from tests.loopback.coding_agents import CODER
from tests.process.scripts import OPEN, agent_of, ask, by_words, call, echo, steps

pytestmark = pytest.mark.long


async def test_jobs_people_and_replies(gateway, telegram, owner, me):
    page, dm = me.page, telegram.dm(owner)
    ada, bob, eve, sam = (telegram.person(name) for name in ("Ada", "Bob", "Eve", "Sam"))
    await me.start(gateway, telegram, owner=owner, channel={"allowFrom": [sam.id]})

    await me.open("/jobs")
    await page.get_by_text("New job").click()
    for label, text in (("Name", "tea"), ("When", "soon"), ("Text", "Tea time")):
        await page.get_by_role("textbox", name=label, exact=True).fill(text)
    await page.get_by_label("Does").select_option("text")
    await me.button("Add job").click()
    await me.is_told("soon")
    await page.get_by_label("When").fill("1d")
    await me.inspect("new-job")
    await page.get_by_label("When").press("Enter")
    await me.is_told("Added tea.")
    await me.press_twice(me.button("Run now"))
    await me.press_twice(me.button("Pause"))
    await expect(me.button("Resume")).to_be_visible()
    await me.inspect("jobs")
    await me.follow("Change")
    await page.get_by_role("textbox", name="Text").fill("Coffee time")
    await page.get_by_label("Fires").select_option("schedule")
    await page.get_by_label("When").fill("0 9 * * 1")
    await me.refresh()
    await me.button("Save").click()
    await expect(me.row("Coffee time")).to_contain_text("09:00 on Monday")
    await me.button("Run now").click()
    await telegram.wait_for(dm, "Coffee time")
    assert telegram.texts(dm) == ["Tea time", "Coffee time"]
    await me.refresh()
    await me.button("Remove").click()
    await me.is_told("Removed tea.")

    for person in (ada, bob, eve, sam):
        await ask(gateway, telegram, telegram.dm(person), person, f"<b>It is {person.name}</b>")
    await me.open("/approvals")
    await expect(me.row("Bob").locator("blockquote")).to_have_text("<b>It is Bob</b>")
    await me.inspect("pairing")
    for name, label, outcome in (
        ("Bob", "Refuse", "Refused Bob"),
        ("Eve", "Block", "Blocked"),
        ("Ada", "Let in", "guest"),
    ):
        await me.button(label, name).click()
        await me.is_told(outcome)
    await telegram.wait_for(telegram.dm(bob), "declined")
    await telegram.wait_for(telegram.dm(ada), "echo")
    assert gateway.query("select name from access_grant") == [("Ada",)]

    await gateway.cli("token", "create", "--scope", "api", "--name", "reports")
    await me.open("/people")
    await expect(me.row("Ada")).to_contain_text("pairing request was accepted")
    await expect(me.row("Sam")).to_contain_text("channels.telegram.allowFrom")
    await me.inspect("people")
    for name, label in (("Ada", "Revoke"), ("Sam", "Block"), ("Eve", "Unblock"), ("reports", "Revoke")):
        await page.get_by_role("listitem").filter(has_text=name).get_by_role("button", name=label).click()
        await me.is_told(label)
    assert gateway.query("select subject from access_block union all select subject from access_grant") == [(sam.id,)]
    assert gateway.query("select id from token where revoked_at is null") == []
    assert "pairing code" in await ask(gateway, telegram, telegram.dm(ada), ada, "again")

    telegram.fail_sends_with = 403
    await ask(gateway, telegram, dm, owner, "lost")
    await ask(gateway, telegram, dm, owner, "stale")
    telegram.fail_sends_with = None
    await me.open("/timeline")
    await expect(me.row("stale").locator(".badge")).to_have_text("reply failed")
    await me.follow("stale")
    await expect(page.locator("#undelivered")).to_contain_text("bot was blocked")
    await me.follow("Outbox")
    await me.button("Discard", "echo: stale").click()
    await me.is_told("Discarded.")
    await me.open("/")
    await expect(me.row("given up")).to_contain_text("given up: 1")
    await me.follow("Send again")
    await me.inspect("outbox")
    await me.press_twice(me.button("Send again", "echo: lost"))
    await gateway.settled()
    assert telegram.texts(dm).count("echo: lost") == 1 and "echo: stale" not in telegram.texts(dm)


async def test_a_job_changes_its_agent_and_chat_and_a_bad_connection_loses_and_repeats_nothing(
    gateway, model, telegram, owner, me
):
    page, dm, group, sam = me.page, telegram.dm(owner), telegram.group(), telegram.person("Sam")
    add = steps(lambda seen: call("cron", action="add", id=seen.last_user.split()[-1], every="1d", message="Go"), "Set")
    model.script = by_words({"remind": add, "": lambda seen: f"{agent_of(seen)} here"})
    await me.start(gateway, telegram, owner=owner, channel=OPEN, agents=[{"id": "main"}, {"id": "ops"}, CODER])
    await ask(gateway, telegram, dm, owner, "remind mine")
    await ask(gateway, telegram, group, sam, "remind theirs", mention=True)
    await me.open("/chat")
    await expect(page.locator(".tabs a")).to_have_text(["main", "ops"])
    await me.open("/jobs?id=theirs")
    await expect(me.row("theirs")).to_contain_text("made by Sam")
    await expect(page.get_by_label("Delivers to")).to_have_count(0)

    await me.open("/jobs?id=mine")
    agent, to = page.locator("[name=agent]"), page.get_by_label("Delivers to")
    await to.focus()  # its list may be open
    offered = await to.locator("option").all_inner_texts()
    await ask(gateway, telegram, telegram.dm(sam), sam, "hello")
    await me.refresh()
    assert await to.locator("option").all_inner_texts() == offered
    await expect(agent.locator("option")).to_have_text(["The receiving chat’s", "main", "ops"])
    await agent.select_option("ops")
    await to.select_option(label=f"Team (group:telegram:{group.chat})")
    await me.inspect("change-job")
    await me.button("Save").click()
    await expect(me.row("mine")).to_contain_text("asks ops · to Team")
    await expect(page.get_by_label("That chat’s id")).to_have_value(group.chat)

    async def lose_answer(route):
        await route.fetch()
        await gateway.settled()
        await route.fulfill(status=502, content_type="text/html", body="<h1>Bad Gateway</h1>")

    await page.route("**/do/job", lose_answer, times=1)
    await me.button("Run now").click()
    await me.is_told("It is safe to try again.")
    await expect(page.locator("#history")).to_contain_text("delivered")
    await me.button("Run now").click()
    await me.is_told("mine has just been started.")
    assert telegram.texts(group).count("ops here") == 1 and "502" in me.complaints.pop()

    await page.get_by_role("textbox", name="Text").fill("From a stale page")
    gateway.query("update job set written = replace(written, '\"Go\"', '\"Newer\"')")
    await me.button("Save").click()
    await me.is_told("The job has changed since you opened it")
    await me.open("/file?kind=memory&name=MEMORY.md")
    assert len(me.asked) == 1  # whether to leave the unsaved text

    typed, box = asyncio.Event(), page.get_by_label("Text of the file")

    async def delay(route):
        await typed.wait()
        await route.continue_()

    await page.route("**/do/save", delay, times=1)
    await box.fill("one")
    await me.button("Save").click()
    await box.fill("one, two")
    typed.set()
    await me.is_told("Saved")
    await expect(box).to_have_value("one, two")
    async with page.expect_response("**/do/save") as saved:
        await me.button("Save").click()
    assert (await saved.value).ok


async def test_doctor_memory_pins_and_persona_in_the_real_process(baton, model, telegram, owner, me):
    page, dm = me.page, telegram.dm(owner)
    model.script = by_words({"be terse": steps(call("write", path="SOUL.md", content="Be terse."), "Done."), "": echo})
    agents = [{"id": "main", "tools": {"deny": ["browser"]}}]
    await me.start(baton, telegram, owner=owner, agents=agents, models={"far": {"model": "openai/gpt-4o"}})
    await expect(page.locator("#needs")).to_contain_text("model far: It has no key.", timeout=90_000)
    await me.inspect("doctor")
    assert model.requests == []

    await telegram.say(dm, owner, "be terse")
    await me.open("/memory")
    await expect(me.row("Proposed change")).to_contain_text("+Be terse.")
    await me.button("Allow once").click()
    await telegram.wait_for(dm, "Done.")
    await page.get_by_label("New pin").fill("Answer in Dutch")
    await me.button("Pin").click()
    await me.is_told("Pinned.")
    await page.get_by_label("Pin 1").fill("Answer in Danish")
    await me.button("Save").click()
    await me.is_told("Saved the pin.")
    await me.inspect("memory")
    for name, before, after in (("SOUL.md", "Be terse.", "Be warm."), ("MEMORY.md", "", "- Olive drinks rooibos")):
        await me.follow(name)
        await expect(box := page.get_by_label("Text of the file")).to_have_value(before)
        await box.fill(after)
        await me.button("Save").click()
        await me.is_told(f"Saved {name}.")
        await me.follow("All files")
    await ask(baton, telegram, dm, owner, "/new")
    await ask(baton, telegram, dm, owner, "hello")
    assert all(words in model.requests[-1].system for words in ("Be warm.", "rooibos", "Danish"))

    await me.button("Unpin").click()
    await me.is_told("Unpinned.")
    assert baton.query("select id from pin") == []
    await me.button("Undo").click()
    await me.is_told("Took back the change to SOUL.md.")
    await me.follow("SOUL.md")
    await expect(page.get_by_label("Text of the file")).to_have_value("Be terse.")
    await me.inspect("file")
