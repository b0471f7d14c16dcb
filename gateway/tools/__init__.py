"""The tools that agents can call, their registry, and the executor that checks and runs each call."""
