"""Each trigger with all the work that it led to, and cancelling that."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlmodel import col, func, or_, select

from gateway.agent.prompt import gateway_note
from gateway.server.web.dashboard.page_request import PAGE, PageRequest, Problem, Values, found
from gateway.sessions.runs import outcomes
from gateway.sessions.runs.delegation import settle, task_lifecycle
from gateway.store import inbox, tasks, usage
from gateway.store.database import Db
from gateway.store.tables import CallRow, InboxRow, RunRow
from gateway.store.tasks import TaskRow
from gateway.store.usage import Spend
from gateway.util.clock import now

_IS_TRIGGER = (InboxRow.kind == "message", col(InboxRow.cause).not_in(("results", "task", "send", "fold")))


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


def listing(db: Db, visit: PageRequest) -> Values:
    query = select(InboxRow).where(*_IS_TRIGGER).order_by(col(InboxRow.id).desc())
    rows = db.exec(query.offset(visit.offset()).limit(PAGE + 1)).all()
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

    return {"triggers": visit.paged([line(row) for row in rows])}


def _runs(db: Db, trigger_id: str) -> Sequence[RunRow]:
    """A run takes the trigger of the last message that joined it, so the earlier ones find it by their rows."""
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


def tree(db: Db, visit: PageRequest) -> Values:
    trigger_id = visit.text("id")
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


def cancel(db: Db, visit: PageRequest) -> str:
    if not (_cancel_one(db, visit, visit.text("run")) if visit.text("run") else _cancel_all(db, visit)):
        raise Problem("That work has ended already, or there is none.", 409)
    return "Cancelled."


def _waiting(db: Db, trigger_id: str) -> Sequence[InboxRow]:
    pending = select(InboxRow).where(InboxRow.state == "pending", InboxRow.kind == "message")
    return db.exec(pending.where(InboxRow.trigger_id == trigger_id)).all()


def _cancel_one(db: Db, visit: PageRequest, run_id: str) -> bool:
    """With its descendants. Its parent goes on, and learns of it as of any other outcome."""
    if run := db.get(RunRow, run_id):
        if is_live := run.state != "ended":
            outcomes.cancel_run(db, visit.config, run)
        return is_live
    for task in (unstarted := tasks.unfinished(db, TaskRow.run_id == run_id)):
        for row in _waiting(db, task.trigger_id):
            row.state = "done" if row.run_id == run_id else row.state
        task_lifecycle.end(db, visit.config, task, "cancelled", "")
        settle.settle(db, visit.config, task.session_key)
    return bool(unstarted)


def _cancel_all(db: Db, visit: PageRequest) -> bool:
    trigger_id = visit.text("trigger")
    doomed = tasks.unfinished(db, TaskRow.trigger_id == trigger_id)
    outcomes.cancel_tasks(db, visit.config, doomed)
    stopped = [_cancel_one(db, visit, run.id) for run in _runs(db, trigger_id)]
    for row in (waiting := _waiting(db, trigger_id)):  # last, since cancelling brings results home
        outcomes.drop(db, visit.config, row)
    if doomed:
        note = gateway_note(f"The owner stopped these children: {'; '.join(task.label for task in doomed)}")
        inbox.add_note(db, doomed[0], doomed[0].session_key, f"stopped:{doomed[0].id}", note)
    return bool(doomed or waiting or any(stopped))
