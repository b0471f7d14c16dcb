"""Detects sessions that would wait for each other for ever."""

from collections.abc import Iterable

from gateway.agent.tool import ToolError
from gateway.sessions.runs.delegation import settle, task_lifecycle
from gateway.store import inbox, tasks
from gateway.store.database import Db


def refuse_cycle(db: Db, waiter: str, awaited: Iterable[str]) -> None:
    """Raise `ToolError` if any awaited session is waiting, however indirectly, for the session `waiter`."""
    seen, ahead = set(), list(awaited)
    while ahead:
        if (key := ahead.pop()) == waiter:
            raise ToolError("Refused: that session is waiting for this one, so waiting for it would close a circle.")
        if key not in seen:
            seen.add(key)
            ahead += _awaited_by(db, key)


def _awaited_by(db: Db, key: str) -> list[str]:
    run = inbox.live_run(db, key)
    if run is None:
        return []
    awaited = [*tasks.by_ids(db, [task_id for wait in inbox.waits_of(db, run) for task_id in wait.ids])]
    awaited += [] if run.answers_chat else settle.awaited_by(db, run)
    return [task_lifecycle.holder(task) for task in awaited if task.state != "ended"]
