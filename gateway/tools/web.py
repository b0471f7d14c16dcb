"""The tools that read the web without a browser."""

import asyncio
from importlib import import_module

from gateway.agent.prompt import as_data
from gateway.agent.tool import ToolError
from gateway.tools.tool import ToolContext, tool


@tool(group="web", repeatable=True, looks_up=True)
async def web_fetch(context: ToolContext, url: str) -> str:
    """Get a web page's main text as Markdown. Also reads PDF, JSON and plain text."""
    await asyncio.to_thread(import_module, "gateway.backends.fetching.pages")
    from gateway.backends.fetching.pages import Pages

    return as_data("web page", await context.resources.get(Pages).read(url))


@tool(group="web", repeatable=True, looks_up=True)
async def web_search(context: ToolContext, query: str) -> str:
    """Search the web. Gives titles, URLs and snippets."""
    settings = context.caller.config.tools.web_search
    if not settings.provider:
        raise ToolError("No search engine is set up. The owner can name one in tools.webSearch.")
    if not query.strip():
        raise ToolError("query is empty.")
    await asyncio.to_thread(import_module, "gateway.backends.fetching.search")
    from gateway.backends.fetching.search import search

    results = await search(settings, query.strip())
    return as_data("web search", "\n\n".join(results)) if results else "Nothing was found."
