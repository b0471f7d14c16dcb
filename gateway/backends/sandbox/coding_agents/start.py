"""Starts a coding agent in the sandbox."""

import asyncio
from collections.abc import Hashable
from importlib import import_module
from typing import TYPE_CHECKING, cast

from gateway.agent.tool import ToolError
from gateway.backends.sandbox.coding_agents import keys
from gateway.backends.sandbox.coding_agents.events import AgentFailed
from gateway.backends.sandbox.coding_agents.program import NO_SDK, Program, has_sdk
from gateway.backends.sandbox.shells import Shells
from gateway.backends.workspace.folders import Folders
from gateway.config import AgentSettings, Config

if TYPE_CHECKING:
    from gateway.backends.sandbox.coding_agents.client import Client


async def start(
    config: Config, agent: AgentSettings, shells: Shells, session_key: str, folders: Folders, network: Hashable = None
) -> "Client":
    """Start the agent's program as `exec` would start a command. The caller must close the client."""
    if not has_sdk():
        raise AgentFailed(NO_SDK)
    if why := keys.why_refused(config, agent):
        raise AgentFailed(why)
    agent = keys.without_inherited_keys(config, agent)
    module = await asyncio.to_thread(import_module, "gateway.backends.sandbox.coding_agents.client")
    program = Program(config, agent)
    try:
        await shells.start(session_key, agent, folders, program, network)
    except ToolError as error:
        raise AgentFailed(str(error)) from None
    return cast("Client", module.Client(program))
