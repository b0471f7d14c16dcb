"""The tool that drives Chromium."""

import asyncio
import base64
import hashlib
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Literal

from gateway.agent.models.entries import Image
from gateway.agent.prompt import as_data
from gateway.agent.tool import Output, ToolError
from gateway.backends.sandbox.shells import Shells
from gateway.sessions.runs.networks import network_key
from gateway.tools.tool import ToolContext, tool


@cache
def is_installed() -> bool:
    """Whether Playwright is installed. Chromium is looked for on first use."""
    return find_spec("playwright") is not None


@tool(group="web", looks_up=("open", "read", "screenshot"))
async def browser(
    context: ToolContext,
    action: Literal["open", "read", "click", "type", "screenshot", "close"],
    url: str = "",
    ref: Annotated[str, "From the page's outline"] = "",
    text: Annotated[str | None, "A field's new text, or an option"] = None,
    submit: Annotated[bool, "Then press Enter"] = False,
) -> str | Output:
    """Use a real browser. Only open takes url."""
    if action == "open" and not url:
        raise ToolError("open needs url.")
    if action != "open" and url:
        raise ToolError(f"{action} works on the open page and takes no url. Use open first.")
    if action in ("click", "type") and not ref:
        raise ToolError(f"{action} needs ref, such as e7, from the page's outline.")
    if action == "type" and text is None:
        raise ToolError("type needs text.")
    if not await asyncio.to_thread(is_installed):
        raise ToolError(
            "The browser needs Playwright. The owner can run `pip install '/path/to/the/clone[browser]'`, "
            "with the pip of its virtual environment."
        )
    await asyncio.to_thread(import_module, "gateway.backends.fetching.browsers")
    from gateway.backends.fetching.browsers import Browsers
    from gateway.backends.fetching.guard import web_url

    browsers, key = context.resources.get(Browsers), context.caller.session.key
    if action == "close":
        await browsers.release(key)
        return "Closed."
    url = url and str(web_url(url))
    async with browsers.tabs(key, start=action == "open") as tabs:
        tabs.proxy.dev_servers = context.resources.get(Shells).loopback(network_key(context.caller)).connect
        if action == "open":
            await tabs.open(url)
        elif action == "click":
            await tabs.click(ref)
        elif action == "type":
            await tabs.type(ref, text or "", submit)
        if action != "screenshot":
            return as_data("browser", await tabs.outline())
        picture = await tabs.screenshot()
    path = await context.workspace.save(f"scratch/screenshot-{hashlib.sha256(picture).hexdigest()[:12]}.png", picture)
    image = Image(media_type="image/png", data=base64.b64encode(picture).decode())
    return Output(f"Saved {path}.", files_written=(path,), images=(image,))
