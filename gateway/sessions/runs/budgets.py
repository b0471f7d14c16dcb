"""Limits on tokens and money. A call first reserves the most that it can cost, so parallel runs can't exceed one."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from gateway.config import AgentSettings, Config
from gateway.store import outbox, usage
from gateway.store.access import owners_dm
from gateway.store.database import Db
from gateway.store.tables import CallRow, WorkRow
from gateway.util.clock import now

WARN_AT = 0.8


class BudgetReached(Exception):
    """A budget does not allow a model call. The message says which, and when it resets."""

    def __init__(self, text: str, *, is_daily: bool = False) -> None:
        super().__init__(text)
        self.is_daily = is_daily
        """Whether it is a daily budget, so that the same call may succeed tomorrow."""


@dataclass(frozen=True)
class DailyBudget:
    setting: str
    whose: str
    usd: float
    calls: tuple[Any, ...]
    """The SQL conditions that select the model calls which count against it."""

    @property
    def is_for_guests(self) -> bool:
        return "guest" in self.setting.lower()


@dataclass(frozen=True)
class Output:
    """The room that a model call wants for its answer, in tokens."""

    min_tokens: int = 0
    max_tokens: int = 0
    usd_per_token: float = 0
    prompt_margin: float = 0
    """What the prompt may cost beyond its estimate, in USD."""
    enough: int = 4096
    """The call waits for others to end rather than start with less room than this."""


@dataclass(frozen=True)
class Grant:
    tokens: int
    is_capped: bool
    """Whether a money budget applies, so that the answer must not exceed `tokens`."""


def today(config: Config) -> date:
    return now().astimezone(config.zone).date()


def daily_budgets(config: Config, agent: AgentSettings, sender: str, is_guest: bool) -> Iterator[DailyBudget]:
    budget = config.budget

    def daily(setting: str, whose: str, usd: float, **columns: str) -> DailyBudget:
        wanted = {"day": today(config).isoformat(), **columns}
        return DailyBudget(
            setting, whose, usd, tuple(getattr(CallRow, name) == value for name, value in wanted.items())
        )

    if budget.usd_per_day is not None:
        yield daily("budget.usdPerDay", "the gateway", budget.usd_per_day)
    if agent.limits.usd_per_day is not None:
        yield daily("limits.usdPerDay", f"agent {agent.id}", agent.limits.usd_per_day, agent_id=agent.id)
    if is_guest and budget.guests_usd_per_day is not None:
        yield daily("budget.guestsUsdPerDay", "all guests", budget.guests_usd_per_day, role="guest")
    if is_guest and budget.per_guest_usd_per_day is not None:
        yield daily("budget.perGuestUsdPerDay", sender, budget.per_guest_usd_per_day, sender=sender)


def _agent_of(config: Config, call: CallRow) -> AgentSettings:
    """The call's agent, or one with the default limits if it has been removed from the config since."""
    agent = config.agent_by_id.get(call.agent_id)
    return agent or AgentSettings(id=call.agent_id, limits=config.agents.defaults.limits)


def _budgets_of(config: Config, call: CallRow) -> list[DailyBudget]:
    return list(daily_budgets(config, _agent_of(config, call), call.sender, call.role == "guest"))


def reserve(
    db: Db, config: Config, work: WorkRow | None, call: CallRow, wanted: Output
) -> Grant | BudgetReached | None:
    """Store the call and return how much it may write, or a refusal, or None if it must wait for other calls."""
    if work and (refusal := _over_tokens(db, config, work, call)):
        return BudgetReached(refusal)
    tokens, daily = wanted.max_tokens, _budgets_of(config, call)
    for budget in daily:
        db.lock("budget", budget.setting, budget.whose)
        if not isinstance(affordable := _affordable(db, config, budget, call, wanted), int):
            return affordable
        tokens = min(tokens, affordable)
    call.held_cost = wanted.prompt_margin + tokens * wanted.usd_per_token
    db.insert(call)
    return Grant(tokens, is_capped=bool(wanted.usd_per_token and daily))


def used_up(db: Db, config: Config, work: WorkRow, call: CallRow) -> BudgetReached | None:
    """The budget that has no room left, for work whose cost is known only afterwards."""
    if refusal := _over_tokens(db, config, work, call):
        return BudgetReached(refusal)
    for budget in _budgets_of(config, call):
        if (spent := usage.money(db, *budget.calls)[0]) >= budget.usd:
            return BudgetReached(_refusal(db, config, budget, spent, 0), is_daily=True)
    return None


def _over_tokens(db: Db, config: Config, work: WorkRow, call: CallRow) -> str | None:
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


def _affordable(
    db: Db, config: Config, budget: DailyBudget, call: CallRow, wanted: Output
) -> int | BudgetReached | None:
    """The tokens of answer that this budget allows, a refusal, or None while other calls hold what it needs."""
    if call.cost is None:
        return BudgetReached(
            f"`{call.model}` has no known price, so `{budget.setting}` could not hold. "
            "Choose another model, or give it a `price` under `models`."
        )
    prompt, price = call.cost + wanted.prompt_margin, wanted.usd_per_token
    if not (prompt or price):
        return wanted.max_tokens
    spent, held = usage.money(db, *budget.calls)
    left = budget.usd - spent - prompt
    if left < wanted.min_tokens * price:
        return BudgetReached(_refusal(db, config, budget, spent, prompt + wanted.min_tokens * price), is_daily=True)
    if call.role == "guest" and not budget.is_for_guests:  # leave room for the owner, whose prompt may be longer
        kept = min(left / 2, max(left / 4 if held else 0, 2 * prompt + wanted.min_tokens * price))
        left = max(left - kept, wanted.min_tokens * price)
    free, enough = left - held, min(left, min(wanted.max_tokens, max(wanted.min_tokens, wanted.enough)) * price)
    if free < enough:
        return None
    # Half, so that other calls can go on beside this one.
    return int(max(enough, free / 2) / price + 1e-6) if price else wanted.max_tokens


def _refusal(db: Db, config: Config, budget: DailyBudget, spent: float, needed: float) -> str:
    reset = f"It resets at midnight ({config.zone}), on {today(config) + timedelta(days=1)}."
    name = f"today's budget for {budget.whose}"
    if not budget.usd:
        return f"I stopped because `{budget.setting}` is 0, which allows no call that costs money."
    if spent >= WARN_AT * budget.usd:
        _warn(db, config, budget, "reached", f"has no room left in today's ${budget.usd:g}")
        return f"I stopped because {name} is used up (`{budget.setting}`). {reset}"
    figures = f"needs about ${needed:.4f}, and ${budget.usd - spent:.4f} is left"
    _warn(db, config, budget, "short", f"was refused a call that {figures} of today's ${budget.usd:g}")
    advice = "A fresh conversation costs less." + (f" {reset}" if spent else "")
    return f"I stopped because this request is too large for {name} (`{budget.setting}`): it {figures}. {advice}"


def warn_if_near(db: Db, config: Config, call: CallRow) -> None:
    for budget in _budgets_of(config, call):
        spent = usage.spend(db, *budget.calls).cost
        if budget.usd and spent >= WARN_AT * budget.usd:
            _warn(db, config, budget, "near", f"has used {spent / budget.usd:.0%} of today's ${budget.usd:g}")


def _warn(db: Db, config: Config, budget: DailyBudget, level: str, news: str) -> None:
    about = f"budget:{today(config)}:{budget.setting}:{budget.whose}:{budget.usd}:{level}"
    if outbox.by_delivery_id(db, about) is None:
        text = f"Budget: spending for {budget.whose} {news} (`{budget.setting}`). It resets at midnight."
        outbox.post(db, about, owners_dm(db, config), text)
