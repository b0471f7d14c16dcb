import pytest
from playwright.async_api import expect

from tests.process.scripts import ask, by_words, call, echo, steps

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
    telegram.fail_sends_with = None
    await me.open("/")
    await me.follow("Send again")
    await me.inspect("outbox")
    await me.press_twice(me.button("Send again", "echo: lost"))
    await gateway.settled()
    assert telegram.texts(dm).count("echo: lost") == 1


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
