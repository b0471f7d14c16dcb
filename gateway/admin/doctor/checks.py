"""Chooses the checks that a config needs, and runs them."""

import asyncio
import logging
import os
from pathlib import Path

from channels.checks import Check, Finding
from gateway.admin.doctor import coding_agents, connections, embeddings, machine, risks, store
from gateway.admin.doctor.runner import run_checks
from gateway.config import Config, ConfigError, load_config
from gateway.sessions.runs.pricing import unpriced_models
from gateway.store import locks
from gateway.tools.registry import permitted_names
from gateway.util.logs import start_logging
from gateway.util.secrets import Redactor

_EDIT = "Change that line."


def diagnose(path: Path | None, seconds: float, probe: bool, *, billed: bool = True) -> list[Finding]:
    try:
        config = load_config(path)
    except ConfigError as error:
        return [
            Finding("error", str(each), _EDIT if each.line else "`baton init` makes a new one.", subject="config")
            for each in error.problems
        ]
    redact = Redactor(config.secrets)
    start_logging(logging.NullHandler(), redact)  # The log would only repeat the findings.
    return asyncio.run(run_checks(_checks(config, seconds, probe, billed), redact, seconds))


def _checks(config: Config, seconds: float, probe: bool, billed: bool) -> dict[str, Check]:
    stored, agents = store.read(config), config.agents.list
    running = os.access(config.state_dir / "gateway.lock", os.W_OK) and locks.gateway_is_running(config.state_dir)
    running = running or stored.is_running
    checks = {"config": _config(config), "store": store.check(config, seconds), "disk": machine.disk(config)}
    if config.database:
        checks["shared folder"] = store.shared_folder(config, stored)
    for agent in agents:
        tools = permitted_names(agent.tools, "owner", False)
        if "exec" in tools and agent.sandbox.mode == "auto":
            checks["sandbox"] = machine.sandbox(config, agent)
        if agent.runtime == "acp":
            checks[f"coding agent {agent.id}"] = coding_agents.check(config, agent)
        elif "browser" in tools:
            checks["browser"] = machine.browser()
    for name in filter(None, [*config.named_models, config.tools.transcription.model, config.tools.speech.model]):
        if name != config.memory.called_model:
            checks[f"model {name}"] = connections.model(config, name, call=billed)
    if config.memory.embeddings and billed:
        checks["embeddings"] = embeddings.check(config)
    checks |= {f"MCP server {name}": connections.mcp_server(config, name) for name in config.mcp_servers}
    checks |= {f"skills of {agent.id}": machine.skills_of(agent) for agent in agents if agent.skills}
    for name, channel in config.channels.items():
        if channel.enabled:
            checks[f"channel {name}"] = connections.bot(name, channel, probe and not running)
            if channel.platform.single_listener:
                state = stored.channel_state.get(name, {})
                checks[f"second poller on {name}"] = connections.competing_client(state, running, probe)
    return checks | {"settings": risks.check(config, stored.grants)}


async def _config(config: Config) -> Check:
    problems = (await asyncio.to_thread(unpriced_models, config)).problems
    for problem in problems:
        yield Finding("error", str(problem), "Add the price, or remove the budget.")
    if not problems:
        yield Finding("ok", f"{config.path} is valid.")
    for warning in config.warnings:
        yield Finding("warning", warning, _EDIT)
    if off := [name for name, channel in config.channels.items() if not channel.enabled]:
        yield Finding("note", f"Off for want of a token: {', '.join(off)}.")
