"""Checks that every model under a money budget has a known price, without which the budget can't hold."""

from pathlib import Path

from gateway.agent.models.endpoint import resolve
from gateway.agent.models.facts import look_up
from gateway.config import AgentSettings, Config, ConfigError, Report, load_config


def _money_setting(config: Config, index: int, agent: AgentSettings) -> tuple[str | int, ...] | None:
    """The path of the first money budget that applies to the agent."""
    own = ("agents", "list", index, "limits", "usd_per_day")
    limit = own if own in config.lines else ("agents", "defaults", "limits", "usd_per_day")
    budgets = (("budget", name) for name, usd in config.budget if usd is not None)
    return next(budgets, None if agent.limits.usd_per_day is None else limit)


def unpriced_models(config: Config) -> Report:
    """Report models that have a money budget and no price. With such a budget, it blocks to read the price table."""
    report, has_price = Report(config.path), {name: True for name, model in config.models.items() if model.price}
    report.lines.update(config.lines)
    for index, agent in enumerate(config.agents.list):
        setting = _money_setting(config, index, agent)
        for name in filter(None, [*agent.models, agent.priced_as, config.memory.called_model]) if setting else ():
            if name not in has_price:
                has_price[name] = look_up(resolve(name, config)).price is not None
            if setting and not has_price[name]:
                advice = "give it `price: {input: ..., output: ...}` under models, in USD per million tokens"
                report.add(setting, f"the model '{name}' has no known price, so this budget could not hold; {advice}")
    return report


def load_priced_config(path: Path | None) -> Config:
    config = load_config(path)
    if problems := unpriced_models(config).problems:
        raise ConfigError(*problems)
    return config
