"""Tools from MCP servers. The SDK is imported only when the first server is needed."""

from gateway.backends.connectors.pool import Connectors
from gateway.backends.connectors.server import Patience
from gateway.tools.tool_search import MOST_OFFERED, search_tool

__all__ = ["MOST_OFFERED", "Connectors", "Patience", "search_tool"]
