import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from gateway.config import load_config
from gateway.server.web import auth
from tests.loopback.process import free_port

AXE = Path(__file__).parents[4] / ".venv/axe-core/package/axe.min.js"
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True, "color_scheme": "dark"},
}


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    """The address of the one browser that these tests share."""
    if not ((program := shutil.which("chromium")) and AXE.exists()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this needs Chromium, and `make axe-core`")
    profile = tmp_path_factory.mktemp("chromium")
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--hide-scrollbars",
        "--disable-dev-shm-usage",
    ]
    command = [program, *flags, "--remote-debugging-port=0", f"--user-data-dir={profile}", "about:blank"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not ((file := profile / "DevToolsActivePort").exists() and file.read_text()):
            time.sleep(0.05)
        yield f"http://127.0.0.1:{file.read_text().split()[0]}"
        process.terminate()


class Owner:
    """The owner at a browser. They agree to what a page asks, unless `agrees` is false."""

    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.agrees, self.asked, self.complaints = True, [], []
        page.on("dialog", self._answer)
        page.on("pageerror", self.complaints.append)
        page.on("console", lambda said: "status of 4" in said.text or self.complaints.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(self.base) or self.complaints.append(sent.url))

    async def _answer(self, dialog):
        self.asked.append(dialog.message)
        await (dialog.accept() if self.agrees else dialog.dismiss())

    async def start(self, gateway, *platforms, **settings):
        gateway.configure(*platforms, web={"port": free_port()}, **settings)
        await gateway.start(*platforms)
        self.base = await gateway.url("")
        token = auth.token_of(load_config(gateway.folder / "agents.yaml"))
        await self.open(f"/login?pass={auth.make_pass(token, 'link', '127.0.0.1')}")

    async def open(self, path):
        await self.page.goto(self.base + path)

    async def refresh(self):
        """Have the page update itself now, and wait until it has."""
        async with self.page.expect_response(
            lambda got: (got.request.resource_type, got.request.method) == ("fetch", "GET")
        ) as answer:
            await self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        if (response := await answer.value).ok:
            await response.finished()
        await self.page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")

    def row(self, words):
        return self.page.locator("main li").filter(has_text=words).first

    def button(self, label, row=None):
        return (self.row(row) if row else self.page).get_by_role("button", name=label, exact=True)

    async def follow(self, label):
        await self.page.get_by_role("link", name=label).first.click()
        await self.page.wait_for_load_state()

    async def is_told(self, words):
        await expect(self.page.get_by_role("status")).to_contain_text(words)

    async def press_twice(self, button):
        """Double-click, slowly enough for the page to have changed in between."""
        await button.hover()
        await expect(button).to_be_enabled()
        for count in (1, 2):
            await self.page.mouse.down(click_count=count)
            await self.page.mouse.up(click_count=count)
            await self.refresh()

    async def inspect(self, name):
        """Check that the page fits the screen, and that axe-core finds no serious fault. A picture is kept."""
        await self.page.screenshot(path=self.folder / f"{name}.png")
        assert await self.page.evaluate("document.documentElement.scrollWidth") <= self.page.viewport_size["width"], (
            name
        )
        await self.page.evaluate(f"window.axe || (() => {{ {AXE.read_text()} }})(); 0")
        found = (await self.page.evaluate("axe.run({resultTypes: ['violations'], preload: false})"))["violations"]
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        assert [(node["html"], node["failureSummary"]) for each in serious for node in each["nodes"]] == [], name


@pytest.fixture(params=SCREENS)
async def me(request, chromium, tmp_path):
    """Name this after the gateway's fixture, so that the page is closed first."""
    expect.set_options(timeout=20_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.connect_over_cdp(chromium)
        context = await browser.new_context(**SCREENS[request.param])
        yield (owner := Owner(await context.new_page(), tmp_path))
        await context.close()
        assert owner.complaints == []
