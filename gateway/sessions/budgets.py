"""The limits on tokens and money. A call sets its estimate aside first, so that parallel runs see one another."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from gateway.clock import now
from gateway.config import AgentSettings, Config
from gateway.sessions.owner import owners_dm
from gateway.store import outbox, usage
from gateway.store.database import Db
from gateway.store.tables import CallRow, Envelope

WARN_AT = 0.8


class BudgetReached(Exception):
    """Its text says which budget, and when it resets."""


@dataclass(frozen=True)
class Daily:
    setting: str
    whose: str
    usd: float
    calls: tuple[Any, ...]
    """The conditions that pick the calls which count."""


def today(config: Config) -> date:
    return now().astimezone(config.zone).date()


def daily_budgets(config: Config, agent: AgentSettings, sender: str, is_guest: bool) -> Iterator[Daily]:
    budget = config.budget

    def daily(setting: str, whose: str, usd: float, **columns: str) -> Daily:
        wanted = {"day": today(config).isoformat(), **columns}
        return Daily(setting, whose, usd, tuple(getattr(CallRow, name) == value for name, value in wanted.items()))

    if budget.usd_per_day is not None:
        yield daily("budget.usdPerDay", "the gateway", budget.usd_per_day)
    if agent.limits.usd_per_day is not None:
        yield daily("limits.usdPerDay", f"agent {agent.id}", agent.limits.usd_per_day, agent_id=agent.id)
    if is_guest and budget.guests_usd_per_day is not None:
        yield daily("budget.guestsUsdPerDay", "all guests", budget.guests_usd_per_day, role="guest")
    if is_guest and budget.per_guest_usd_per_day is not None:
        yield daily("budget.perGuestUsdPerDay", sender, budget.per_guest_usd_per_day, sender=sender)


def _agent_of(config: Config, call: CallRow) -> AgentSettings:
    """It may have been taken out of the file while its run went on."""
    return config.agent_by_id.get(call.agent_id) or AgentSettings(
        id=call.agent_id, limits=config.agents.defaults.limits
    )


def _budgets_of(config: Config, call: CallRow) -> list[Daily]:
    return list(daily_budgets(config, _agent_of(config, call), call.sender, call.role == "guest"))


def reserve(db: Db, config: Config, work: Envelope, call: CallRow) -> str | None:
    """Store the call, or return why it must not be made."""
    refusal = _over_tokens(db, config, work, call) or _over_money(db, config, call)
    if refusal is None:
        db.insert(call)
    return refusal


def _over_tokens(db: Db, config: Config, work: Envelope, call: CallRow) -> str | None:
    first, own = config.agent_by_id.get(work.trigger_agent or ""), _agent_of(config, call)
    limits: list[tuple[int, str | None]] = [((first or own).limits.tokens_per_trigger, None)]
    if own.limits.tokens_per_trigger < limits[0][0]:
        limits.append((own.limits.tokens_per_trigger, own.id))
    for limit, agent_id in limits:
        if usage.tokens_committed(db, call.trigger_id, agent_id) + call.input_tokens + call.held_tokens > limit:
            return (
                f"I stopped because this request, with all the work it started, would pass {limit:,} tokens, "
                "the limit in `limits.tokensPerTrigger`. It resets with each new message or job."
            )
    return None


def _over_money(db: Db, config: Config, call: CallRow) -> str | None:
    for budget in _budgets_of(config, call):
        if call.cost is None:
            return (
                f"`{call.model}` has no known price, so `{budget.setting}` could not hold. "
                "Choose another model, or give it a `price` under `models`."
            )
        if usage.money_committed(db, *budget.calls) + call.cost + call.held_cost > budget.usd:
            reset = f"It resets at midnight ({config.zone}), on {today(config) + timedelta(days=1)}."
            _warn(db, config, budget, "reached", f"has no room left in today's ${budget.usd:g}")
            return f"I stopped because today's budget for {budget.whose} is used up (`{budget.setting}`). {reset}"
    return None


def warn_if_near(db: Db, config: Config, call: CallRow) -> None:
    for budget in _budgets_of(config, call):
        spent = usage.spend(db, *budget.calls).cost
        if budget.usd and spent >= WARN_AT * budget.usd:
            _warn(db, config, budget, "near", f"has used {spent / budget.usd:.0%} of today's ${budget.usd:g}")


def _warn(db: Db, config: Config, budget: Daily, level: str, news: str) -> None:
    about = f"budget:{today(config)}:{budget.setting}:{budget.whose}:{budget.usd}:{level}"
    if outbox.by_delivery_id(db, about) is None:
        text = f"Budget: spending for {budget.whose} {news} (`{budget.setting}`). It resets at midnight."
        outbox.post(db, about, owners_dm(db, config), text)
