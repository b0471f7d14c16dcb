"""`tool_search`, which stands in for MCP tools when there are too many to send with every request."""

import asyncio
import re
from collections import Counter
from collections.abc import Sequence

from gateway.agent.tool import Output, Tool
from gateway.backends.connectors.tools import McpTool
from gateway.tools.tool import ToolContext, tool
from gateway.util.ranking import best_matches

MAX_OFFERED = 20
MAX_LOADED = 5
_SUMMARY_CHARS = 200


def search_tool(tools: Sequence[Tool]) -> Tool:
    descriptions = {each.name: each.schema.description for each in tools}
    servers = Counter(each.server if isinstance(each, McpTool) else each.name.partition("__")[0] for each in tools)

    async def tool_search(context: ToolContext, query: str) -> Output:
        named = [word for word in dict.fromkeys(re.findall(r"[\w-]+", query)) if word in descriptions]
        found = named[:MAX_OFFERED] or await asyncio.to_thread(best_matches, query, descriptions, MAX_LOADED)
        if not found:
            return Output(f"No tool matches. Try other words, or one of these names: {', '.join(descriptions)}")
        lines = (f"{name}: {' '.join(descriptions[name].split())[:_SUMMARY_CHARS]}" for name in found)
        return Output("\n".join(["Loaded, and ready to call:", *lines]), tools_loaded=tuple(found))

    listing = ", ".join(f"{server} ({count})" for server, count in servers.items())
    tool_search.__doc__ = f"Load tools by keywords or by name, to call them next. Servers, with tool counts: {listing}."
    return tool(group="mcp", repeatable=True, looks_up=True)(tool_search)
