import io

import pytest
from PIL import Image
from playwright.async_api import expect

from tests.loopback.model import Say
from tests.loopback.platform import eventually
from tests.process.scripts import by_words, call, echo, steps

pytestmark = pytest.mark.long
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
ANSWER = f"Steps:\n\n1. **one**\n2. two\n\n```py\nif a < b: go()\n```\n\n{MARKUP} ![far](http://example.invalid/a.png)"


async def test_chat(gateway, model, monkeypatch, me):
    monkeypatch.setattr("gateway.server.web.dashboard.chat.PAGE", 12)
    page, picture = me.page, io.BytesIO()
    Image.new("RGB", (320, 200), "teal").save(picture, "PNG")
    model.script = by_words(
        {
            "a list": ANSWER,
            "save": steps(call("write", path="page.html", content=MARKUP), "Saved."),
            "hand over": steps(call("send_file", path="page.html", caption="Here it is."), "Sent."),
            "at length": Say("**Half** of a long answer, which stalls. " * 9, stall_after=5),
            "": echo,
        }
    )
    agents = [{"id": name} for name in ("main", "researcher", "reviewer", "support", "finance", "writer", "ops")]
    await me.start(gateway, agents=agents, defaults={"tools": {"ask": ["write"]}})
    await me.open("/chat?agent=ops")
    box, log = page.get_by_label("Message", exact=True), page.get_by_role("log")

    async def say(text, answer):
        await box.fill(text)
        await box.press("Enter")
        await expect(log.locator(".message").last).to_contain_text(answer)

    for control in (box, me.button("Send"), page.get_by_role("link", name="ops")):
        await expect(control).to_be_in_viewport(ratio=0.99)
    await say(f"a list {MARKUP}", MARKUP + " far")
    await expect(log.locator("ol > li")).to_have_text(["one", "two"])
    await expect(log.locator("pre code")).to_have_text("if a < b: go()")
    await expect(log.locator("img, script")).to_have_count(0)
    await me.inspect("markdown")

    await say("save", "Allow once")
    await box.fill("a draft")
    await gateway.say("/approve " + gateway.query("select id from approval")[0][0])
    await expect(log).to_contain_text("Saved.")
    await expect(log.get_by_role("button")).to_have_count(0)
    await expect(box).to_be_focused()
    await expect(box).to_have_value("a draft")
    await say("/whoami", "owner")
    await say("/compact the plan", "ompact")
    await expect(log.locator(".mine .text")).to_contain_text(["save", "/whoami", "/compact the plan"])

    files = [("photo.png", "image/png", picture.getvalue()), ("notes é.txt", "text/plain", b"the gate code is 4711")]
    await page.get_by_label("Attach").set_input_files([{"name": n, "mimeType": t, "buffer": b} for n, t, b in files])
    await say("look", "echo: look")
    assert "4711" in model.requests[-1].last_user and "image 1 of this message" in model.requests[-1].last_user
    await expect(log.locator(".mine img")).to_have_js_property("naturalWidth", 320)
    await say("hand over", "Sent.")
    sent = await page.request.get(me.base + await log.get_by_role("link", name="page.html").get_attribute("href"))
    assert await sent.text() == MARKUP and sent.headers["content-disposition"].startswith("attachment")
    await me.inspect("files")

    await log.evaluate("(log) => { log.scrollTop = -log.scrollHeight }")
    await say("from above", "echo: from above")
    await expect(log.get_by_text("echo: from above")).to_be_in_viewport()
    await me.follow("Earlier")
    await expect(log).to_contain_text("Steps:")
    await box.fill("from the past")
    await me.press_twice(me.button("Send"))
    for words in ("from the past", "echo: from the past"):
        await expect(log.get_by_text(words, exact=True)).to_be_in_viewport()

    await say("save again", "Allow once")
    await me.press_twice(me.button("Deny"))
    await eventually(lambda: gateway.query("select 1 from approval where state = 'denied'"))
    await expect(log.locator(".mine", has_text="/deny")).to_have_count(1)
    await page.mouse.move(0, 0)
    await gateway.settled()
    await say("at length", "of a long answer")
    await expect(page.locator("#preview strong").first).to_have_text("Half")
    await expect(box).to_be_in_viewport(ratio=0.99)
