"""Outside coding agents, run in the sandbox and driven over the Agent Client Protocol."""
