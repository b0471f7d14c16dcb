"""Checks that a coding agent starts in the sandbox and speaks the protocol. It is given no task."""

import asyncio
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from channels.checks import Check, Finding
from gateway.backends.sandbox.coding_agents import setup
from gateway.backends.sandbox.coding_agents.events import AgentFailed
from gateway.backends.sandbox.coding_agents.start import start
from gateway.backends.sandbox.shells import Shells
from gateway.backends.workspace.folders import Folders
from gateway.config import AgentSettings, Config


async def check(config: Config, agent: AgentSettings) -> Check:
    found = await asyncio.to_thread(list, setup.findings(config, agent))
    for finding in found:
        yield finding
    if not any(finding.level == "error" for finding in found):
        yield await _greet(config, agent)


async def _greet(config: Config, agent: AgentSettings) -> Finding:
    async with AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="baton-", ignore_cleanup_errors=True)))
        stack.push_async_callback((shells := Shells(config)).close)
        if await shells.obstacle(agent):
            return Finding("note", "It was not started, since that would be outside the sandbox.")
        folders = Folders(home / "workspace", home / "memory", home / "scratch", home / "state")
        client = await start(config, agent, shells, "doctor", folders)
        stack.push_async_callback(client.close)
        try:
            await client.greet()
        except AgentFailed as failure:
            text = " ".join(f"{failure} {client.program.last_words()}".split())
            return Finding("error", text, "Correct its command, args or sandbox.readPaths.")
    return Finding("ok", "It starts and speaks the protocol. Its key and model were not tried.")
