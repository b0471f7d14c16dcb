"""The timeline pages: each trigger with all the work that it led to."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlmodel import col, or_, select

from gateway.server.web.dashboard.page_request import PAGE, PageRequest, Values, found
from gateway.store import inbox, jobs, outbox, tasks, usage
from gateway.store.database import Db
from gateway.store.envelope import HookCall, JobFiring, Results, SessionCommand, UserTurn
from gateway.store.jobs import FiringRow
from gateway.store.tables import CallRow, InboxRow, OutboxRow, RunRow
from gateway.store.tasks import BatchRow, TaskRow
from gateway.store.usage import Spend
from gateway.util.clock import now

_FINE = ("ok", "silent")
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


def _given_up(db: Db, trigger_ids: Sequence[str]) -> dict[str, str]:
    """Return the error of each of these triggers whose answer never arrived."""
    errors: dict[str, str] = {}
    for table, delivery_id in (
        (RunRow, outbox.OF_RUN + col(RunRow.id)),
        (TaskRow, "result:" + col(TaskRow.id)),
        (InboxRow, col(InboxRow.source_id)),  # a job's or a hook's output
    ):
        sent = select(table.trigger_id, OutboxRow.error).join(OutboxRow, col(OutboxRow.delivery_id) == delivery_id)
        failed = sent.where(col(table.trigger_id).in_(trigger_ids), OutboxRow.state == "failed")
        errors |= {trigger: error or "" for trigger, error in db.exec(failed)}
    return errors


def listing(db: Db, request: PageRequest) -> Values:
    query = select(InboxRow).where(*_IS_TRIGGER).order_by(col(InboxRow.id).desc())
    rows = db.exec(query.offset(request.offset()).limit(PAGE + 1)).all()
    ids = [row.trigger_id for row in rows]
    theirs = col(TaskRow.trigger_id).in_(ids)
    spent = usage.spend_by(db, CallRow.trigger_id, col(CallRow.trigger_id).in_(ids))
    below = defaultdict[str, list[str]](list)
    for trigger, outcome in db.exec(select(TaskRow.trigger_id, col(TaskRow.outcome)).where(theirs)):
        below[trigger].append(outcome or "running")
    # Such as the run that takes in the results.
    later = select(RunRow).where(col(RunRow.trigger_id).in_(ids), RunRow.triggered_by(Results))
    last = {run.trigger_id: run for run in db.exec(later.order_by(col(RunRow.started_at)))}

    given_up = _given_up(db, ids)

    def line(row: InboxRow) -> Values:
        run, children = db.get(RunRow, row.run_id) if row.run_id else None, below[row.trigger_id]
        state = _state(run) if run else "cancelled" if row.state == "done" else "queued"
        if run and run.outcome and "running" in children:
            state = "running"
        elif state in _FINE and row.trigger_id in last:
            state = _state(last[row.trigger_id])
        trouble = Counter(each for each in children if each not in (*_FINE, "running"))
        if state in _FINE and trouble:
            state = "child cancelled" if trouble.keys() == {"cancelled"} else "child failed"
        if state in _FINE and row.trigger_id in given_up:
            state = "reply failed"
        spend = spent.get(row.trigger_id, Spend())
        return {"row": row, "state": state, "children": len(children), "trouble": trouble, "spent": spend}

    return {"triggers": request.paged([line(row) for row in rows])}


def runs_of(db: Db, trigger_id: str) -> Sequence[RunRow]:
    """Return a trigger's runs, with those that its message joined: a run has only its last message's trigger."""
    joined = select(InboxRow.run_id).where(InboxRow.trigger_id == trigger_id)
    return db.exec(select(RunRow).where(or_(RunRow.trigger_id == trigger_id, col(RunRow.id).in_(joined)))).all()


def _nodes(db: Db, trigger_id: str) -> list[Node]:
    by_id = {task.id: task for task in tasks.where(db, TaskRow.trigger_id == trigger_id)}
    nodes = {
        run.id: Node(
            run.id, by_id.get(run.task_id or ""), run.cause, run.session_key, _state(run), run.started_at, run.ended_at
        )
        for run in runs_of(db, trigger_id)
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


def notice_id(work_id: str) -> str:
    """The delivery id of the notice that a run or a trigger was cancelled from the dashboard."""
    return f"cancelled:{work_id}"


def _why(db: Db, trigger_id: str, node: Node) -> str:
    """Say why a run has not succeeded. That is empty if it has, or still may."""
    if node.end is None or node.state in _FINE:
        return ""
    if node.state == "cancelled":
        return _why_cancelled(db, trigger_id, node)
    if node.task:
        return node.task.result
    firing, reply = jobs.firing(db, FiringRow.run_id == node.id), outbox.by_delivery_id(db, outbox.reply_id(node.id))
    return firing.detail if firing else reply.text if reply else ""


def _why_cancelled(db: Db, trigger_id: str, node: Node) -> str:
    if any(outbox.by_delivery_id(db, notice_id(each)) for each in (node.id, trigger_id)):
        return "The owner cancelled it from the dashboard."
    if (task := node.task) is None:
        return "It was stopped with /stop, or because its job, its caller or its sender’s access was gone."
    stops = select(InboxRow).where(InboxRow.trigger_id == trigger_id, col(InboxRow.source_id).startswith("stopped:"))
    if any(task.label in row.message.content for row in db.exec(stops)):
        return "It was stopped from the chat."
    parent = db.get(RunRow, task.parent_run_id)
    if parent and parent.outcome and parent.outcome not in _FINE:
        return f"The run that started it ended first ({parent.outcome})."
    is_chained = task.batch_id and not task.started_at and db.get_one(BatchRow, task.batch_id).mode == "chain"
    return "An earlier step of its chain did not succeed." if is_chained else "The agent that started it withdrew it."


def _has_live_children(db: Db, run_id: str) -> bool:
    return bool(tasks.unfinished(db, TaskRow.parent_run_id == run_id))


def tree(db: Db, request: PageRequest) -> Values:
    trigger_id = request.text("id")
    theirs = select(InboxRow).where(InboxRow.trigger_id == trigger_id).order_by(col(InboxRow.id))
    first, nodes = found(db.exec(theirs.limit(1)).first(), "trigger"), _nodes(db, trigger_id)
    calls, moment = CallRow.trigger_id == trigger_id, now()
    spent = usage.spend_by(db, CallRow.run_id, calls)
    start = min([first.created_at, *(node.start for node in nodes)])
    lines = [
        {"node": node, "depth": depth, "spent": spent.get(node.id, Spend())}
        | {"why": _why(db, trigger_id, node), "is_tree": not node.end and _has_live_children(db, node.id)}
        | {"after": (node.start - start).total_seconds(), "took": ((node.end or moment) - node.start).total_seconds()}
        for depth, node in _in_tree_order(nodes)
    ]
    return {
        "first": first,
        "lines": lines,
        "undelivered": _given_up(db, [trigger_id]).get(trigger_id),
        "seconds": (max((node.end or moment for node in nodes), default=start) - start).total_seconds(),
        "spent": usage.spend(db, calls),
        "busy": any(node.end is None for node in nodes) or inbox.trigger_is_busy(db, trigger_id),
    }
