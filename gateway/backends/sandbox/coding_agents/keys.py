"""Keeps the gateway's own keys from a coding agent, whose commands can read all that it is given."""

from urllib.parse import urlsplit

from gateway.agent.models.endpoint import resolve
from gateway.config import AgentSettings, Config
from gateway.config.credentials import secrets_in
from gateway.util.addresses import loopback_addresses


def without_inherited_keys(config: Config, agent: AgentSettings) -> AgentSettings:
    """The agent without those variables of the shared `sandbox.env` that hold a key of the gateway's."""
    shared, keys = config.agents.defaults.sandbox.env, _keys(config, with_local_models=True)
    env = {
        name: value
        for name, value in agent.sandbox.env.items()
        if value != shared.get(name) or not any(key in (value or "") for key in keys)
    }
    return agent.model_copy(update={"sandbox": agent.sandbox.model_copy(update={"env": env})})


def why_refused(config: Config, agent: AgentSettings) -> str:
    """Which of the agent's own settings holds a key of the gateway's. Empty if none does.

    The key of a model server on loopback may be named: such a server often has just one, of no use elsewhere.
    """
    env = without_inherited_keys(config, agent).sandbox.env
    given = {f"{name} in sandbox.env": value or "" for name, value in env.items()} | {"`args`": " ".join(agent.args)}
    keys = _keys(config, with_local_models=False)
    for place, value in given.items():
        if any(key in value for key in keys):
            advice = "Give it a key of its own, with a spending limit."
            return f"{place} holds a key that Baton uses itself, so the agent is not started. {advice}"
    return ""


def _keys(config: Config, *, with_local_models: bool) -> frozenset[str]:
    models = [resolve(name, config) for name in config.named_models]
    remote = [each for each in models if not loopback_addresses(urlsplit(each.api_base or "").hostname or "")]
    keys = [each.api_key for each in (models if with_local_models else remote)]
    keys += [getattr(channel, name) for channel in config.channels.values() for name in channel.tokens()]
    services = config.model_dump(mode="json", include={"github", "web", "database", "tools", "hooks"})
    return secrets_in({"key": keys}, services, [dict(each.variables) for each in remote]) & config.secrets
