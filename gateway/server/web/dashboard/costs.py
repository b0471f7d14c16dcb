"""The costs page: spend and tokens by day, and by each other grouping."""

from datetime import timedelta

from sqlmodel import func, select

from gateway.server.web.dashboard.page_request import PageRequest, Values
from gateway.sessions.runs import budgets, spending
from gateway.sessions.runs.delegation.choice import metrics
from gateway.store import usage
from gateway.store.database import Db
from gateway.store.tables import CallRow
from gateway.store.usage import Spend


def _dearest_first(row: tuple[str, Spend]) -> tuple[float, int]:
    return -row[1].cost, -row[1].tokens


def page(db: Db, request: PageRequest) -> Values:
    count, today = request.number("days", 30, 366), budgets.today(request.config)
    days = [(today - timedelta(days=back)).isoformat() for back in reversed(range(count))]
    grouped = spending.by_grouping(db, request.config, count)
    spent = dict(grouped["day"])
    in_period = CallRow.day >= days[0]
    inputs = select(CallRow.day, func.sum(CallRow.input_tokens)).where(in_period).group_by(CallRow.day)
    prompts = {day: int(tokens) for day, tokens in db.exec(inputs)}
    total = Spend(**{name: sum(getattr(each, name) for each in spent.values()) for name in vars(Spend())})
    return {
        "days": [{"day": day, "spent": spent.get(day, Spend()), "prompt": prompts.get(day, 0)} for day in days],
        "grouped": grouped,
        "chats": sorted(usage.spend_by(db, CallRow.audience, in_period).items(), key=_dearest_first),
        "total": total,
        "prompt": sum(prompts.values()),
        "records": metrics(db, request.config, None),
    }
