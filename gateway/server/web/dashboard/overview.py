"""The overview page: what needs the owner, and what the gateway is doing now."""

from datetime import timedelta
from typing import Any

from sqlmodel import col, func, select

from gateway.config import Config
from gateway.server.web.dashboard import decisions
from gateway.server.web.dashboard.page_request import PageRequest, Values
from gateway.sessions.runs import budgets
from gateway.store import access, jobs, usage
from gateway.store.database import Db
from gateway.store.jobs import JobRow
from gateway.store.tables import CallRow, InboxRow, OutboxRow, RunRow, WaitRow
from gateway.store.tasks import TaskRow
from gateway.util.clock import now

_SHOWN = 10
_RECENT_ROWS = 5000
_STUCK = timedelta(minutes=10)
_LATELY = timedelta(hours=1)


def page(db: Db, request: PageRequest) -> Values:
    def oldest(table: Any, order: Any, *conditions: Any) -> Values:
        count = db.exec(select(func.count()).select_from(table).where(*conditions)).one()
        return {"count": count, "rows": db.exec(select(table).where(*conditions).order_by(order).limit(_SHOWN)).all()}

    today = CallRow.day == budgets.today(request.config).isoformat()
    at_work = select(TaskRow.child_key, TaskRow.agent_id, TaskRow.label).where(
        col(TaskRow.state).in_(("held", "queued", "running")), TaskRow.kind == "spawn"
    )
    recent = select(InboxRow.run_id).order_by(col(InboxRow.id).desc()).limit(_RECENT_ROWS)  # runs have no index by time
    lately = (col(RunRow.outcome).in_(("error", "timeout", "limit")), col(RunRow.ended_at) > now() - _LATELY)
    return {
        "calls": len(decisions.waiting(db)),
        "pairings": len(access.waiting_pairings(db)),
        "stuck": oldest(OutboxRow, OutboxRow.id, OutboxRow.state == "pending", OutboxRow.created_at < now() - _STUCK),
        "failures": oldest(RunRow, col(RunRow.ended_at).desc(), col(RunRow.id).in_(recent), *lately),
        "halted": jobs.still_to_fire(db, JobRow.paused_because != ""),
        # The page counts the outbox itself, so that a reply which is sent again leaves it at once.
        "findings": [
            each
            for each in request.findings or ()
            if each.level in ("error", "warning") and "baton outbox" not in each.fix
        ],
        "running": oldest(RunRow, RunRow.started_at, RunRow.state == "running"),
        "parked": oldest(RunRow, RunRow.started_at, RunRow.state == "parked"),
        "children": {child: f"{agent}: {label}" for child, agent, label in db.exec(at_work)},
        "waits": dict(db.exec(select(WaitRow.run_id, WaitRow.kind)).all()),
        "queued": oldest(InboxRow, InboxRow.id, InboxRow.state == "pending", InboxRow.kind == "message"),
        "unstarted": oldest(TaskRow, TaskRow.number, col(TaskRow.state).in_(("held", "queued"))),
        "pending": oldest(OutboxRow, OutboxRow.id, OutboxRow.state == "pending"),
        "failed": oldest(OutboxRow, col(OutboxRow.id).desc(), OutboxRow.state == "failed", ~col(OutboxRow.dropped)),
        "spent": usage.spend(db, today),
        "agents": sorted(usage.spend_by(db, CallRow.agent_id, today).items(), key=lambda row: -row[1].cost),
        "budgets": [(each, usage.spend(db, *each.calls).cost) for each in _budgets(db, request.config, today)],
    }


def _budgets(db: Db, config: Config, today: Any) -> list[budgets.DailyBudget]:
    """List the daily budgets. The one for each guest is shown for the guest who has spent most."""
    guests = usage.spend_by(db, CallRow.sender, today, CallRow.role == "guest")
    guest = max(guests, key=lambda sender: guests[sender].cost, default="each guest")
    every = (each for agent in config.agents.list for each in budgets.daily_budgets(config, agent, guest, True))
    return list({(each.setting, each.whose): each for each in every}.values())
