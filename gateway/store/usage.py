"""What model calls have cost."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, case
from sqlmodel import col, func, select, update

from gateway.store.database import Db
from gateway.store.tables import CallRow, RunRow


@dataclass(frozen=True)
class Spend:
    calls: int = 0
    tokens: int = 0
    cached_tokens: int = 0
    cost: float = 0.0
    unpriced_calls: int = 0

    @property
    def cost_text(self) -> str:
        if self.unpriced_calls == self.calls > 0:
            return "price unknown"
        unpriced = f" and {self.unpriced_calls} calls of unknown price" if self.unpriced_calls else ""
        return f"${self.cost:.4f}{unpriced}"


_TOTALS: list[Any] = [
    func.count(),
    func.coalesce(func.sum(col(CallRow.input_tokens) + CallRow.output_tokens), 0),
    func.coalesce(func.sum(CallRow.cached_tokens), 0),
    func.coalesce(func.sum(CallRow.cost), 0.0),
    func.count() - func.count(col(CallRow.cost)),
]


def spend_by(db: Db, column: Any, *conditions: Any) -> dict[str, Spend]:
    rows = db.exec(select(*[column, *_TOTALS]).where(*conditions).group_by(column))
    return {row[0]: Spend(*row[1:]) for row in rows}


def spend(db: Db, *conditions: Any) -> Spend:
    return Spend(*db.exec(select(*_TOTALS).select_from(CallRow).where(*conditions)).one())


_TOKENS = func.sum(col(CallRow.input_tokens) + CallRow.output_tokens + CallRow.held_tokens)
_OF_TRIGGER = select(_TOKENS).where(CallRow.trigger_id == bindparam("trigger"))
_OF_AGENT = _OF_TRIGGER.where(CallRow.agent_id == bindparam("agent"))
_RUNNING = select(RunRow.id).where(RunRow.state == "running")
_CHANGE = update(CallRow).where(col(CallRow.id) == bindparam("call_id"))


def tokens_committed(db: Db, trigger_id: str, agent_id: str | None = None) -> int:
    """The tokens that a trigger's calls have used or reserved."""
    return db.first(_OF_AGENT if agent_id else _OF_TRIGGER, trigger=trigger_id, agent=agent_id) or 0


def money(db: Db, *conditions: Any) -> tuple[float, float]:
    """What has been spent, and what is set aside for the calls under way."""
    cost = func.coalesce(CallRow.cost, 0.0)
    is_open = (col(CallRow.held_tokens) > 0) & col(CallRow.run_id).in_(_RUNNING)
    sums = (func.sum(case((is_open, 0.0), else_=cost)), func.sum(case((is_open, cost + CallRow.held_cost), else_=0.0)))
    spent, held = db.exec(select(*sums).where(*conditions)).one()
    return spent or 0, held or 0


def settle(db: Db, /, call_id: int | None, **values: Any) -> None:
    db.run(_CHANGE, call_id=call_id, held_tokens=0, held_cost=0, **values)


def advance(db: Db, call_id: int | None, tokens: int, cost: float) -> None:
    """Count part of an answer that is still being written as spent, so that a crash does not make it free."""
    more = {"output_tokens": CallRow.output_tokens + tokens, "cost": func.coalesce(CallRow.cost, 0.0) + cost}
    is_open = (col(CallRow.id) == call_id, col(CallRow.held_tokens) > 0)
    db.exec(update(CallRow).where(*is_open).values(**more, held_cost=CallRow.held_cost - cost))


def release(db: Db, run_id: str | None = None) -> None:
    """Free what a run, or every running one, has reserved. A call that was cut off counts with what it has used."""
    cut_off = (col(CallRow.run_id).in_([run_id] if run_id else _RUNNING), col(CallRow.held_tokens) > 0)
    db.exec(update(CallRow).where(*cut_off).values(held_tokens=0, held_cost=0))
