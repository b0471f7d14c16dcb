"""Which agents and named workspaces are open to a guest. Only the settings and where they wrote decide."""

from gateway.config import API, AgentSettings, Config, Match
from gateway.routing.bindings import mismatch, winner
from gateway.store.tables import WorkRow


def _holds(config: Config, match: Match, work: WorkRow) -> bool:
    if work.origin:
        return mismatch(config, match, work.origin) is None
    return match == Match() or (work.audience.startswith(f"{API}:") and match == Match(channel=API))


def entry(config: Config, work: WorkRow) -> tuple[AgentSettings, bool]:
    """The agent that the guest reaches first, and whether a binding or a hook names it for them."""
    if work.origin:
        index = winner(config, work.origin)
        named = None if index is None else config.bindings[index].agent_id
    elif hook := next((hook for hook in config.hooks if f"hook:{hook.id}" == work.sender), None):
        named = hook.agent_id
    else:  # a caller of the API chooses the agent
        agent = config.agent_by_id.get(work.trigger_agent or "", config.default_agent)
        return agent, any(each.agent_id == agent.id and _holds(config, each.match, work) for each in config.bindings)
    return config.agent_by_id[named] if named else config.default_agent, bool(named)


def reserved_for_others(config: Config, work: WorkRow) -> set[str]:
    """The agents that have bindings, none of which matches this guest."""
    theirs = {each.agent_id for each in config.bindings if _holds(config, each.match, work)}
    return {each.agent_id for each in config.bindings} - theirs - {entry(config, work)[0].id}


def private_instead(config: Config, work: WorkRow, host: AgentSettings) -> str | None:
    """The agent whose private folder a guest gets in place of the host's named workspace, or None if that is open."""
    first, is_named = entry(config, work)
    if host.workspace == first.workspace:
        return None if is_named else first.id
    spawnable = (config.agent_by_id[name] for name in _named_below(config, first))
    return None if any(agent.workspace == host.workspace for agent in spawnable) else host.id


def _named_below(config: Config, first: AgentSettings) -> set[str]:
    """The agents that `allowAgents` spells out, in the first one or in any that it leads to."""
    names: set[str] = set()
    reached = {first.id}
    while new := {name for each in reached for name in config.agent_by_id[each].subagents.allow_agents} - names:
        names |= new
        reached = set(config.agent_by_id) if "*" in new else new
    return names - {"*"}
