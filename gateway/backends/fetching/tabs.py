"""One session's browser context, and what can be done in it. Actions go to its newest tab."""

import asyncio
import re
from contextlib import AsyncExitStack, suppress

from playwright.async_api import Browser, Dialog, Error, Locator, Page, Request, Response
from playwright.async_api import TimeoutError as Timeout

from gateway.agent.tool import ToolError
from gateway.backends.fetching.chromium import close_quietly, start_proxy
from gateway.backends.fetching.proxy import Proxy
from gateway.util.addresses import AddressRule

MAX_TABS = 4
MAX_NOTES = 5
MAX_OUTLINE_CHARS = 1_000_000
LOAD_SECONDS = 30
ELEMENT_SECONDS = 10
FRAME_SECONDS = 2
SETTLE_SECONDS = 3
QUIET_SECONDS = 0.2


class Tabs:
    def __init__(self) -> None:
        self._notes: list[str] = []
        """Events since the last outline that it would not show, such as dialogs and refused connections."""
        self._pages: list[Page] = []
        self._requests: set[Request] = set()
        self._traffic = asyncio.Event()

    async def start(self, browser: Browser, rule: AddressRule, stack: AsyncExitStack) -> None:
        self.proxy = Proxy(rule, self._note)
        self._context = await browser.new_context(
            proxy=await start_proxy(self.proxy, stack),
            accept_downloads=False,
            viewport={"width": 1280, "height": 800},
        )
        stack.push_async_callback(close_quietly, self._context.close)
        self._context.set_default_timeout(ELEMENT_SECONDS * 1000)
        self._context.on("page", self._adopt)
        self._context.on("dialog", self._accept)
        self._context.on("request", self._began)
        self._context.on("response", self._answered)
        self._context.on("requestfinished", self._ended)
        self._context.on("requestfailed", self._ended)

    async def open(self, url: str) -> None:
        page = self._pages[-1] if self._pages else await self._context.new_page()
        self._notes.clear()
        try:
            await page.goto(url, wait_until="domcontentloaded", timeout=LOAD_SECONDS * 1000)
        except Error:
            await self._settle()  # Or Chromium's error page, still on its way, would interrupt the next call.
            raise
        await self._settle()

    async def click(self, ref: str) -> None:
        await (await self._element(ref)).click()
        await self._settle()

    async def type(self, ref: str, text: str, submit: bool) -> None:
        element = await self._element(ref)
        options = await element.evaluate("e => e.options && [...e.options].flatMap(o => [o.label, o.value])")
        if options is None:
            await element.fill(text)
        elif text in options:
            await element.select_option(text)
        else:
            raise ToolError(f"{ref} has no such option. Give one as the outline spells it.")
        if submit:
            await element.press("Enter")
        await self._settle()

    async def screenshot(self) -> bytes:
        return await self._page.screenshot(type="png")

    async def outline(self) -> str:
        page = self._page
        try:
            # A frame that never loads takes all the time given, and is then left out.
            tree = await page.aria_snapshot(mode="ai", timeout=FRAME_SECONDS * 1000)
        except Timeout:
            tree = await page.aria_snapshot(mode="ai", timeout=LOAD_SECONDS * 1000)
        tree = tree.replace(" [cursor=pointer]", "")
        if len(tree) > MAX_OUTLINE_CHARS:
            tree = tree[:MAX_OUTLINE_CHARS].rpartition("\n")[0] + "\n(The rest of the page is left out.)"
        lines = [f"URL: {page.url}", f"Title: {(await page.title())[:300]}", *self.take_notes()]
        return "\n".join([*lines, "", tree or "(empty page)"])

    async def is_responsive(self) -> bool:
        """Whether the page responds. It doesn't if it has crashed, or is stuck in a script."""
        try:
            await asyncio.wait_for(self._page.title(), SETTLE_SECONDS)
        except Exception:
            return False
        return True

    def take_notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        return notes

    @property
    def _page(self) -> Page:
        if not self._pages:
            raise ToolError("The page has closed or crashed. Open a URL.")
        return self._pages[-1]

    async def _element(self, ref: str) -> Locator:
        if re.fullmatch(r"(f\d+)?e\d+", ref):
            element = self._page.locator(f"aria-ref={ref}")
            with suppress(Error):
                if await element.count():
                    return element
        raise ToolError("The page has no such ref. Read it again, and give a ref from its outline, such as e7.")

    async def _settle(self) -> None:
        """Wait for the requests that an action started, but only briefly: some pages never stop making them."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS):
                while True:
                    self._traffic.clear()
                    await asyncio.wait_for(self._traffic.wait(), None if self._requests else QUIET_SECONDS)
        self._requests.clear()

    def _began(self, request: Request) -> None:
        if request.resource_type in ("document", "script", "xhr", "fetch"):
            self._requests.add(request)
            self._traffic.set()

    def _ended(self, request: Request) -> None:
        if request in self._requests:
            self._requests.remove(request)
            self._traffic.set()

    def _answered(self, response: Response) -> None:
        if response.status >= 400 and response.request.is_navigation_request():
            self._note(f"HTTP {response.status} from {response.url}")

    def _note(self, text: str) -> None:
        text = " ".join(text.split())[:300]
        if text not in self._notes and len(self._notes) < MAX_NOTES:
            self._notes.append(text)

    async def _adopt(self, page: Page) -> None:
        self._pages.append(page)
        page.on("close", self._forget)
        page.on("crash", self._discard)
        page.on("download", lambda _: self._note("Refused: a download. web_fetch reads PDF and text files."))
        if len(self._pages) > MAX_TABS:
            await self._discard(self._pages[0])

    def _forget(self, page: Page) -> None:
        if page in self._pages:
            self._pages.remove(page)

    async def _discard(self, page: Page) -> None:
        self._forget(page)
        await close_quietly(page.close)

    async def _accept(self, dialog: Dialog) -> None:
        self._note(f"Accepted a dialog ({dialog.type}): {dialog.message}")
        await close_quietly(dialog.accept)


def reason_for(error: Error) -> str:
    """A short reason: the first line of Playwright's error, and for a timeout the last obstacle that it logged."""
    first = re.sub(r"^\w+\.\w+: (Error: )?", "", error.message.partition("\n")[0])[:300]
    obstacles = re.findall(r"element is not \w+|intercepts pointer events", error.message)
    if not obstacles or not isinstance(error, Timeout):
        return first
    return f"{first} The {obstacles[-1].replace('intercepts pointer events', 'element is covered by another')}."
