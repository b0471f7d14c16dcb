"""The timeline pages: each trigger with all the work that it led to, and the action that cancels it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlmodel import col, func, or_, select

from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values, found
from gateway.sessions.runs import cancelling
from gateway.store import inbox, tasks, usage
from gateway.store.database import Db
from gateway.store.envelope import HookCall, JobFiring, SessionCommand, UserTurn
from gateway.store.tables import CallRow, InboxRow, RunRow, WorkRow
from gateway.store.tasks import TaskRow
from gateway.store.usage import Spend
from gateway.util.clock import now

_IS_TRIGGER = (InboxRow.kind == "message", InboxRow.triggered_by(UserTurn, SessionCommand, JobFiring, HookCall))


@dataclass(frozen=True)
class Node:
    """A run, or a task that has none yet."""

    id: str
    task: TaskRow | None
    cause: str
    session_key: str
    state: str
    start: datetime
    end: datetime | None


def _state(run: RunRow) -> str:
    return run.outcome or ("waiting" if run.state == "parked" else "running")


def listing(db: Db, request: PageRequest) -> Values:
    query = select(InboxRow).where(*_IS_TRIGGER).order_by(col(InboxRow.id).desc())
    rows = db.exec(query.offset(request.offset()).limit(PAGE + 1)).all()
    ids = [row.trigger_id for row in rows]
    theirs = col(TaskRow.trigger_id).in_(ids)
    children = dict(db.exec(select(TaskRow.trigger_id, func.count()).where(theirs).group_by(TaskRow.trigger_id)).all())
    spent = usage.spend_by(db, CallRow.trigger_id, col(CallRow.trigger_id).in_(ids))
    busy = {task.trigger_id for task in tasks.unfinished(db, theirs)}

    def line(row: InboxRow) -> Values:
        run, trigger = db.get(RunRow, row.run_id) if row.run_id else None, row.trigger_id
        state = _state(run) if run else "cancelled" if row.state == "done" else "queued"
        state = "running" if trigger in busy and run and run.outcome else state
        return {"row": row, "state": state, "children": children.get(trigger, 0), "spent": spent.get(trigger, Spend())}

    return {"triggers": request.paged([line(row) for row in rows])}


def _runs(db: Db, trigger_id: str) -> Sequence[RunRow]:
    """Return a trigger's runs, with those that its message joined: a run has only its last message's trigger."""
    joined = select(InboxRow.run_id).where(InboxRow.trigger_id == trigger_id)
    return db.exec(select(RunRow).where(or_(RunRow.trigger_id == trigger_id, col(RunRow.id).in_(joined)))).all()


def _nodes(db: Db, trigger_id: str) -> list[Node]:
    by_id = {task.id: task for task in tasks.where(db, TaskRow.trigger_id == trigger_id)}
    nodes = {
        run.id: Node(
            run.id, by_id.get(run.task_id or ""), run.cause, run.session_key, _state(run), run.started_at, run.ended_at
        )
        for run in _runs(db, trigger_id)
    }
    for task in by_id.values():
        state = task.outcome or ("held" if task.state == "held" else "queued")
        unstarted = Node(task.run_id, task, "task", task.child_key, state, task.created_at, task.ended_at)
        nodes.setdefault(task.run_id, unstarted)
    return sorted(nodes.values(), key=lambda node: node.start)


def _in_tree_order(nodes: Sequence[Node]) -> Iterator[tuple[int, Node]]:
    ids, below = {node.id for node in nodes}, defaultdict[str | None, list[Node]](list)
    for node in nodes:
        below[node.task.parent_run_id if node.task and node.task.parent_run_id in ids else None].append(node)

    def walk(parent: str | None, depth: int) -> Iterator[tuple[int, Node]]:
        for node in below[parent]:
            yield depth, node
            yield from walk(node.id, depth + 1)

    return walk(None, 0)


def tree(db: Db, request: PageRequest) -> Values:
    trigger_id = request.text("id")
    theirs = select(InboxRow).where(InboxRow.trigger_id == trigger_id).order_by(col(InboxRow.id))
    first, nodes = found(db.exec(theirs.limit(1)).first(), "trigger"), _nodes(db, trigger_id)
    calls, moment = CallRow.trigger_id == trigger_id, now()
    spent = usage.spend_by(db, CallRow.run_id, calls)
    start = min([first.created_at, *(node.start for node in nodes)])
    lines = [
        {"node": node, "depth": depth, "spent": spent.get(node.id, Spend())}
        | {"after": (node.start - start).total_seconds(), "took": ((node.end or moment) - node.start).total_seconds()}
        for depth, node in _in_tree_order(nodes)
    ]
    return {
        "first": first,
        "lines": lines,
        "seconds": (max((node.end or moment for node in nodes), default=start) - start).total_seconds(),
        "spent": usage.spend(db, calls),
        "busy": any(node.end is None for node in nodes) or inbox.trigger_is_busy(db, trigger_id),
    }


def cancel(db: Db, request: PageRequest) -> str:
    run_id = request.text("run")
    if not (cancelling.cancel_one(db, request.config, run_id) if run_id else _cancel_trigger(db, request)):
        raise PageError("That work has ended already, or there is none.", 409)
    return "Cancelled."


def _cancel_trigger(db: Db, request: PageRequest) -> bool:
    trigger_id = request.text("trigger")
    run_ids = {run.id for run in _runs(db, trigger_id)}

    def is_its(work: WorkRow) -> bool:
        return work.id in run_ids if isinstance(work, RunRow) else work.trigger_id == trigger_id

    cancelled = cancelling.cancel(db, request.config, cancelling.Selection(is_its))
    cancelling.tell_parent(db, "The owner", cancelled.tasks)
    return bool(cancelled)
