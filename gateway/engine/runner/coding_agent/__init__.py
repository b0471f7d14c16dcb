"""The run of a child whose agent has `runtime: acp`."""
