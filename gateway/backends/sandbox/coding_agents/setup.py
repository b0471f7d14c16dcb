"""Finds what is amiss in a coding agent's set-up, without starting it. This blocks."""

from collections.abc import Iterator

from channels.checks import Finding, failure
from gateway.agent.models.endpoint import resolve
from gateway.agent.models.facts import look_up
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
    if not agent.priced_as:
        if config.budget.usd_per_day is not None or agent.limits.usd_per_day is not None:
            problem = "Money budgets don't bind it unless it reports its cost."
            yield Finding("warning", problem, "Set its `pricedAs` to the model that it uses.")
    elif not _has_price(config, agent.priced_as):
        advice = "Name an alias that has a `price` under models."
        yield Finding("warning", f"Its `pricedAs` does nothing, as '{agent.priced_as}' has no known price.", advice)


def _has_price(config: Config, name: str) -> bool:
    alias = config.models.get(name)
    return bool(alias and alias.price) or look_up(resolve(name, config)).price is not None
