"""Tools from MCP servers. The SDK is imported only when the first server is needed."""

from gateway.connectors.pool import Connectors
from gateway.connectors.search import MOST_OFFERED, search_tool
from gateway.connectors.server import Patience

__all__ = ["MOST_OFFERED", "Connectors", "Patience", "search_tool"]
