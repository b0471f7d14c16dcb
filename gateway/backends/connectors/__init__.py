"""Tools from MCP servers. The SDK is imported only when the first server is needed."""

from gateway.backends.connectors.pool import Connectors
from gateway.backends.connectors.server import Timeouts

__all__ = ["Connectors", "Timeouts"]
