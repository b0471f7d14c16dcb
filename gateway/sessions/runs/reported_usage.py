"""Bills a coding agent, whose model calls Baton does not see: one row for each process, with what it reports."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from sqlmodel import col, select

from gateway.agent.models.catalog import Catalog
from gateway.agent.models.entries import Usage
from gateway.agent.models.facts import priced
from gateway.agent.models.protocol import Price
from gateway.backends.sandbox.coding_agents.events import Spent
from gateway.config import AgentSettings
from gateway.sessions.runs import budgets
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.meter import new_call
from gateway.sessions.runs.run_context import RunContext
from gateway.store import usage
from gateway.store.database import Db
from gateway.store.tables import CallRow


async def price_of(agent: AgentSettings, catalog: Catalog) -> Price | None:
    if agent.priced_as is None:
        return None
    await catalog.prepare([agent.priced_as])
    price = catalog.get(agent.priced_as).facts.price
    return price and replace(price, above=())  # its tokens are a sum of prompts, and not one long one


def begin(db: Db, caller: RunContext) -> CallRow:
    """Store a bill of unknown cost. Raises `BudgetReached` if a budget is already used up."""
    bill = new_call(caller, caller.agent.runs_on)
    if reached := budgets.used_up(db, caller.config, caller.run, bill):
        raise reached
    db.insert(bill)
    return bill


def update(db: Db, caller: RunContext, bill: CallRow, spent: Spent, price: Price | None) -> BudgetReached | None:
    """Record what it has used so far, at `price` unless it has said what that cost."""
    usage.settle(db, bill.id, **asdict(replace(spent, cost=priced(Usage(**asdict(spent)), price).cost)))
    budgets.warn_if_near(db, caller.config, bill)
    return budgets.used_up(db, caller.config, caller.run, bill)


def bills_of(db: Db, run_id: str) -> Sequence[int | None]:
    return db.exec(select(CallRow.id).where(CallRow.run_id == run_id).order_by(col(CallRow.id))).all()
