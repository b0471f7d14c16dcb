"""GET /metrics. The figures come from the store, so they outlast a restart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from sqlmodel import col, func, select
from starlette.responses import Response

from gateway.server.web.deps import WebDeps
from gateway.sessions.runs.budgets import today
from gateway.store import bulk, usage
from gateway.store.database import Db
from gateway.store.tables import ArrivalRow, CallRow, InboxRow, OutboxRow, RunRow, SessionRow
from gateway.util.clock import now


@dataclass
class _Collected:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def _metric(kind: type[Counter | Gauge], name: str, about: str, labels: str, rows: Iterable[Sequence[Any]]) -> Metric:
    """Build a metric from rows, each of which has the labels' values and then the figure."""
    metric = kind(f"baton_{name}", about, labels=labels.split())
    for *values, figure in rows:
        metric.add_metric(values, figure or 0)
    return metric


def _stored(db: Db, day: str) -> list[Metric]:
    def counted(columns: list[Any], *conditions: Any) -> Sequence[Any]:
        return db.exec(select(*[*columns, func.count()]).where(*conditions).group_by(*columns)).all()

    def by_state(column: Any, *states: str) -> Iterable[Sequence[Any]]:
        return (dict.fromkeys(states, 0) | dict(counted([column], column.in_(states)))).items()

    by: list[Any] = [CallRow.agent_id, CallRow.model]
    kinds = ("input", "output", "cached", "cache_write")
    figures: list[Any] = [*by, func.count(), func.sum(CallRow.cost)]
    figures += [func.sum(getattr(CallRow, f"{kind}_tokens")) for kind in kinds]
    # A call in flight holds an estimate, and a counter must not fall when that is corrected.
    calls: Sequence[Any] = db.exec(select(*figures).where(CallRow.held_tokens == 0).group_by(*by)).all()
    tokens = [(*row[:2], kind, figure) for row in calls for kind, figure in zip(kinds, row[4:], strict=True)]
    by = [SessionRow.agent_id, RunRow.outcome]
    figures = [*by, func.count(), func.sum(RunRow.seconds)]
    ended = select(*figures).where(RunRow.session_key == SessionRow.key)
    runs: Sequence[Any] = db.exec(ended.where(RunRow.state == "ended").group_by(*by)).all()
    arrivals = counted([ArrivalRow.channel, ArrivalRow.fate])
    queued = db.exec(select(func.count()).where(InboxRow.state == "pending", InboxRow.kind == "message")).one()
    oldest = db.exec(select(func.min(OutboxRow.created_at)).where(OutboxRow.state == "pending")).one()
    waited = (now() - oldest).total_seconds() if oldest else 0
    return [
        _metric(Counter, "messages", "Messages from chats, by what became of them.", "channel fate", arrivals),
        _metric(Counter, "runs", "Runs that have ended.", "agent outcome", (row[:3] for row in runs)),
        _metric(Counter, "run_seconds", "Time that they worked.", "agent outcome", ((*r[:2], r[3]) for r in runs)),
        _metric(Counter, "model_calls", "Model calls.", "agent model", (row[:3] for row in calls)),
        _metric(Counter, "cost_usd", "Cost, where the price is known.", "agent model", ((*r[:2], r[3]) for r in calls)),
        _metric(Counter, "tokens", "Tokens. Input includes the two cache kinds.", "agent model kind", tokens),
        _metric(Gauge, "cost_today_usd", "Cost since midnight.", "", [[usage.spend(db, CallRow.day == day).cost]]),
        _metric(Gauge, "live_runs", "Runs under way.", "state", by_state(col(RunRow.state), "running", "parked")),
        _metric(Gauge, "queued_messages", "Work that waits for a run.", "", [[queued]]),
        _metric(
            Gauge, "outbox", "Messages not delivered.", "state", by_state(col(OutboxRow.state), "pending", "failed")
        ),
        _metric(Gauge, "outbox_oldest_seconds", "Age of the oldest pending message.", "", [[waited]]),
    ]


async def respond(deps: WebDeps) -> Response:
    health = [(name, state.ok) for name, state in deps.channel_health().items()]
    up = _metric(Gauge, "channel_up", "Whether the channel is connected.", "channel", health)
    stored = await bulk.scan(deps.store, _stored, today(deps.live_config.current).isoformat())
    return Response(generate_latest(_Collected([up, *stored])), media_type=CONTENT_TYPE_LATEST)
