"""Advances a parent's tasks: starts those that may start, and delivers the results of those that have ended.

`settle` looks only at the store and may be called at any time, so no order of events needs code of its own.
"""

from collections.abc import Sequence
from dataclasses import replace

from gateway.agent.giving_up import GAVE_UP
from gateway.agent.prompt import gateway_note
from gateway.config import Config
from gateway.sessions.runs.delegation import reports, task_lifecycle
from gateway.store import inbox, outbox, states, tasks
from gateway.store.database import Db
from gateway.store.envelope import Results
from gateway.store.tables import RunRow, SessionRow
from gateway.store.tasks import BatchRow, Delegated, TaskRow
from gateway.util.clock import now

_WOKEN = "You asked for this result. Go on with what it was for, or reply NO_REPLY if nothing is left to do."


def progress_id(batch: BatchRow) -> str:
    return f"progress:{batch.id}"


def awaited_by(db: Db, run: RunRow) -> list[TaskRow]:
    """The tasks that the run has started and has no result of yet."""
    return [t for t in tasks.undelivered(db, run.session_key) if t.parent_run_id == run.id and t.state != "held"]


def settle(db: Db, config: Config, parent_key: str) -> None:
    open_tasks = tasks.undelivered(db, parent_key)
    live = inbox.live_run(db, parent_key)
    if live and live.state == "parked":
        inbox.wake(db, live)
    if not open_tasks:
        return
    waited = {task_id for wait in inbox.waits_of(db, live) for task_id in wait.ids} if live else set()

    def is_ready(task: TaskRow) -> bool:
        return task.state == "ended" and task.id not in waited and not _is_in_review(task, open_tasks)

    for task in open_tasks:
        if task.kind == "send" and is_ready(task):
            _deliver_result(db, config, task)
    _start_ready(db, config, parent_key, open_tasks)
    for batch in tasks.open_batches(db, BatchRow.session_key == parent_key):
        if all(map(is_ready, members := tasks.of_batch(db, batch.id))):
            _deliver_batch(db, batch, members)
    for task in open_tasks:
        if task.kind == "spawn" and not task.batch_id and is_ready(task):
            _deliver_result(db, config, task)


def _reviews(send: TaskRow, spawned: TaskRow) -> bool:
    """Whether `send` is a parent's message to a child whose result it has not shown yet."""
    is_pair = (send.kind, spawned.kind, send.child_key) == ("send", "spawn", spawned.child_key)
    return is_pair and send.address == spawned.address and not spawned.delivered


def _is_in_review(task: TaskRow, open_tasks: Sequence[TaskRow]) -> bool:
    return any(_reviews(each, task) and not each.delivered for each in open_tasks)


def _reviewed_by(db: Db, send: TaskRow) -> TaskRow | None:
    return next((t for t in tasks.undelivered(db, send.session_key) if t.state == "ended" and _reviews(send, t)), None)


def replace_result(db: Db, send: TaskRow) -> None:
    """Put a child's reply in the place of its result, if that has not been shown. The review's cost moves with it."""
    if send.outcome not in ("ok", "silent", *GAVE_UP) or not (task := _reviewed_by(db, send)):
        return
    if send.outcome != "silent":
        task.outcome, task.result = send.outcome, send.result
    elif news := send.result.removesuffix(task.result).strip():  # it said nothing, but its branch has changed
        task.result = send.result = f"{task.result}\n\nAfter the review: {news}".lstrip()
    else:
        return
    task.ended_at = send.ended_at
    task.tokens, task.cost = task.tokens + send.tokens, reports.total_cost([task, send])
    task.files_written = tuple(sorted({*task.files_written, *send.files_written}))
    send.tokens, send.cost = 0, 0


def _start_ready(db: Db, config: Config, parent_key: str, open_tasks: Sequence[TaskRow]) -> None:
    agent = config.agent_by_id.get(db.get_one(SessionRow, parent_key).agent_id, config.default_agent)
    room = agent.subagents.max_children - sum(t.kind == "spawn" and t.state == "running" for t in open_tasks)
    for task in (task for task in open_tasks if task.state == "queued"):
        before = _step_before(db, task)
        if before and (before.state != "ended" or _is_in_review(before, open_tasks)):
            continue
        if before and not before.succeeded:
            task_lifecycle.end(db, config, task, "cancelled", "")
        elif room > 0:
            room -= 1
            previous = reports.for_next_step(before) if before else "{previous}"
            task_lifecycle.next_turn(db, config, task, task.text.replace("{previous}", previous))


def _step_before(db: Db, task: TaskRow) -> TaskRow | None:
    if task.batch_id is None or db.get_one(BatchRow, task.batch_id).mode != "chain":
        return None
    members = tasks.of_batch(db, task.batch_id)
    return dict(zip((each.id for each in members[1:]), members, strict=False)).get(task.id)


def _recipient(db: Db, work: Delegated) -> RunRow | bool:
    """Where a result goes: the run that it is to join, True for the chat, or False while it has to be held.

    It is held while the run that asked is at work, since that may still wait for it or collect it.
    """
    run = db.get_one(RunRow, work.parent_run_id)
    if run.state == "ended":
        return True
    return run if any(wait.kind == "children" for wait in inbox.waits_of(db, run)) else False


def _join(db: Db, run: RunRow, source_id: str, text: str) -> None:
    inbox.add(db, inbox.new_row(run.envelope, source_id, gateway_note(text), run_id=run.id))


def _deliver_result(db: Db, config: Config, task: TaskRow) -> None:
    way, source_id = _recipient(db, task), f"result:{task.id}"
    if not way:
        return
    has_turns = task.kind == "send" and not task.wake and task.hops + task.turns + 2 <= task_lifecycle.max_hops(config)
    if way is True and has_turns and task.outcome == "ok":
        return task_lifecycle.next_turn(db, config, task, task.result)
    reviewed = _reviewed_by(db, task) if task.kind == "send" else None
    if reviewed and task.result in ("", reviewed.result):  # it has nothing to add to that task's delivery
        reviewed.wake |= task.wake
    elif isinstance(way, RunRow):
        _join(db, way, source_id, reports.for_model(task))
    else:
        _announce(db, task, source_id)
    task.delivered = True


def _announce(db: Db, task: TaskRow, source_id: str) -> None:
    """Post a result, and leave it for the parent: as a note, or as a message that wakes it."""
    shown = task.outcome != "cancelled" and (task.outcome != "silent" or task.result)
    if shown:
        outbox.post(db, source_id, task.address, reports.announcement(task), answers=task)
    text = f"{'The chat has been shown this.' if shown else 'The chat was not told.'} {reports.for_model(task)}"
    asked_in = db.get_one(RunRow, task.parent_run_id).session_id  # after /new, the parent knows nothing of the work
    if task.wake and task.outcome != "cancelled" and asked_in == db.get_one(SessionRow, task.session_key).session_id:
        _wake(db, task, source_id, f"{_WOKEN} {text}")
    else:
        inbox.add_note(db, task, task.session_key, source_id, gateway_note(text))


def _wake(db: Db, work: Delegated, source_id: str, text: str, footer: str = "", fallback: str = "") -> None:
    envelope = replace(work.envelope, trigger=Results(work.message_id, work.streaming))
    message = gateway_note(text).model_copy(update={"note": False})
    inbox.add(db, inbox.new_row(envelope, source_id, message, footer=footer, fallback=fallback))


def _deliver_batch(db: Db, batch: BatchRow, members: Sequence[TaskRow]) -> None:
    way, source_id = _recipient(db, batch), f"result:{batch.id}"
    if not way:
        return
    text, unseen = reports.batch_results(batch, members), [task for task in members if not task.delivered]
    close_batch(db, batch)
    if isinstance(way, RunRow):
        _join(db, way, source_id, text)
    else:
        fallback = "\n\n".join(["Here are the results as they came:", *map(reports.announcement, unseen)])
        _wake(db, batch, source_id, text, reports.statistics(members, batch.seconds), fallback)
    for task in members:
        task.delivered = True


def close_batch(db: Db, batch: BatchRow) -> None:
    members = tasks.of_batch(db, batch.id)
    batch.delivered = True
    batch.ended_at = max(task.ended_at or now() for task in members)
    if draft := outbox.by_delivery_id(db, progress_id(batch)):
        showing = draft.preview_id or draft.unsure_since
        outbox.post(db, draft.delivery_id, batch.address, reports.progress(batch, members) if showing else "")


def mark_collected(db: Db, given: Sequence[TaskRow]) -> None:
    """Mark results that the parent has collected, so that they are not delivered again."""
    for task in given:
        if task.wake and (waking := inbox.by_source(db, f"result:{task.id}")) and waking.state == "pending":
            states.finish(db, waking)
        if task.state == "ended":
            task.delivered = True
    for batch_id in {task.batch_id for task in given if task.batch_id}:
        members = tasks.of_batch(db, batch_id)
        if all(task.delivered for task in members) and not (batch := db.get_one(BatchRow, batch_id)).delivered:
            close_batch(db, batch)
        queued = inbox.by_source(db, f"result:{batch_id}")
        if queued and queued.state == "pending" and all(task in given for task in members):
            states.finish(db, queued)
