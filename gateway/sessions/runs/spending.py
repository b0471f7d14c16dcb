"""What has been spent, for /usage and `baton usage`."""

from datetime import timedelta

from gateway.config import Config
from gateway.sessions.runs.budgets import today
from gateway.store import usage
from gateway.store.database import Db
from gateway.store.tables import CallRow
from gateway.store.usage import Spend

DEFAULT_DAYS = 7
MAX_DAYS = 3660
GROUPINGS = {"agent": CallRow.agent_id, "model": CallRow.model, "person": CallRow.sender, "day": CallRow.day}


def by_grouping(db: Db, config: Config, days: int, audience: str | None = None) -> dict[str, list[tuple[str, Spend]]]:
    """Total the spending by agent, model, person and day. The latest day comes first, and otherwise the dearest."""
    calls = [CallRow.day > (today(config) - timedelta(days=days)).isoformat()]
    calls += [CallRow.audience == audience] if audience else []
    return {
        name: sorted(
            usage.spend_by(db, column, *calls).items(),
            key=lambda row: row[0] if name == "day" else (row[1].cost, row[1].tokens),
            reverse=True,
        )
        for name, column in GROUPINGS.items()
    }
