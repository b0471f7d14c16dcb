"""Tools from MCP servers. The SDK is imported only when the first server is needed."""

from gateway.backends.connectors.pool import Connectors
from gateway.backends.connectors.server import Timeouts
from gateway.tools.tool_search import MAX_OFFERED, search_tool

__all__ = ["MAX_OFFERED", "Connectors", "Timeouts", "search_tool"]
