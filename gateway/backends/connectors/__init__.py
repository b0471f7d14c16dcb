"""Tools from MCP servers. The SDK is imported only when the first server is needed."""
