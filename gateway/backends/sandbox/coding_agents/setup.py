"""Finds what is amiss in a coding agent's set-up, without starting it. This blocks."""

from collections.abc import Iterator

from channels.checks import Finding, failure
from gateway.backends.sandbox.coding_agents import keys, program
from gateway.config import AgentSettings, Config


def findings(config: Config, agent: AgentSettings) -> Iterator[Finding]:
    if not program.has_sdk():
        yield failure(program.NO_SDK)
    if why := program.why_not_found(config, agent):
        yield failure(why)
    if agent.sandbox.mode == "auto" and not agent.sandbox.network:
        yield Finding("warning", "It has no network, so it can't reach a model.", "Put its host in sandbox.network.")
    if why := keys.why_refused(config, agent):
        yield failure(why)
