"""Finds Chromium, and starts it so that all of its traffic goes through our proxies."""

import asyncio
import logging
import os
import shutil
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from playwright.async_api import Browser, Error, ProxySettings, async_playwright

from gateway.agent.tool import ToolError
from gateway.backends.fetching.proxy import Proxy

log = logging.getLogger(__name__)

START_SECONDS = 30
CLOSE_SECONDS = 5

_PROGRAMS = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"),
    *(
        f"{folder}/{name}.app/Contents/MacOS/{name}"
        for folder in ("/Applications", "~/Applications")
        for name in ("Chromium", "Google Chrome")
    ),
)
_FLAGS = (
    *("--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"),
    "--disable-sync",
    # Otherwise the shape of every form is sent to Google. `--disable-features` would replace Playwright's own list.
    "--autofill-server-url=about:blank",
    # UDP would not pass the proxy. Chrome and its headless shell each know one of the two WebRTC flags.
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
)
_INHERITED = ("TMPDIR", "LANG", "TZ")


def find_chromium(*further: str) -> str | None:
    return next(filter(None, (shutil.which(os.path.expanduser(each)) for each in (*_PROGRAMS, *further))), None)


async def start_proxy(proxy: Proxy, stack: AsyncExitStack) -> ProxySettings:
    stack.push_async_callback(proxy.close)
    # Unless told this, Chromium goes to loopback and link-local addresses directly.
    return {"server": await proxy.start(), "bypass": "<-loopback>"}


async def launch(home: Path, stack: AsyncExitStack) -> Browser:
    """Start Chromium. Closing `stack` ends all that was started."""
    playwright = await async_playwright().start()
    stack.push_async_callback(close_quietly, playwright.stop)
    program = await asyncio.to_thread(find_chromium, playwright.chromium.executable_path)
    if program is None:
        raise ToolError(
            "There is no Chromium on the gateway's machine. Its owner can install Chromium or Google Chrome "
            "(`apt install chromium`, `brew install --cask google-chrome`), or run `playwright install chromium`."
        )
    environment = await asyncio.to_thread(_environment, home)
    try:
        browser = await playwright.chromium.launch(
            executable_path=program,
            args=_FLAGS,
            env={**environment},
            chromium_sandbox=os.geteuid() != 0,
            # Each context has a proxy of its own, so this one gets only what Chromium asks for by itself.
            proxy=await start_proxy(Proxy(None), stack),
            timeout=START_SECONDS * 1000,
        )
    except Error as error:
        log.warning("%s did not start: %s", program, error.message)
        raise ToolError(
            "Chromium did not start, and the gateway's log says why. In a container, its sandbox needs user namespaces."
        ) from None
    stack.push_async_callback(close_quietly, browser.close)
    return browser


def _environment(home: Path) -> dict[str, str]:
    # Chromium hands a mailto: link to the desktop without asking. It finds these first, and they do nothing.
    (programs := home / "bin").mkdir(parents=True, exist_ok=True)
    for name in ("xdg-email", "xdg-open"):
        (programs / name).write_text("#!/bin/sh\n")
        (programs / name).chmod(0o700)
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {**inherited, "HOME": str(home), "PATH": os.pathsep.join([str(programs), *os.get_exec_path()])}


async def close_quietly(close: Callable[[], Awaitable[None]]) -> None:
    """Close a part of the browser with a timeout, ignoring errors: it may have crashed or hung."""
    try:
        await asyncio.wait_for(close(), CLOSE_SECONDS)
    except Exception as error:
        log.debug("Closing a part of the browser failed: %r", error)
