"""Advances a parent's tasks: starts those that may start, and delivers the results of those that have ended.

`settle` looks only at the store and may be called at any time, so no order of events needs code of its own.
"""

from collections.abc import Sequence
from dataclasses import replace

from gateway.agent.prompt import as_data, gateway_note
from gateway.config import Config
from gateway.sessions.runs.delegation import reports, task_lifecycle
from gateway.store import inbox, outbox, states, tasks
from gateway.store.database import Db
from gateway.store.envelope import Results
from gateway.store.tables import RunRow, SessionRow
from gateway.store.tasks import BatchRow, Delegated, TaskRow
from gateway.util.clock import now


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
    _start_ready(db, config, parent_key, open_tasks)
    waited = {task_id for wait in inbox.waits_of(db, live) for task_id in wait.ids} if live else set()
    for batch in tasks.open_batches(db, BatchRow.session_key == parent_key):
        members = tasks.of_batch(db, batch.id)
        if all(task.state == "ended" and task.id not in waited for task in members):
            _deliver_batch(db, batch, members)
    for task in open_tasks:
        if task.state == "ended" and not task.batch_id and task.id not in waited:
            _deliver_result(db, config, task)


def _start_ready(db: Db, config: Config, parent_key: str, open_tasks: Sequence[TaskRow]) -> None:
    agent = config.agent_by_id.get(db.get_one(SessionRow, parent_key).agent_id, config.default_agent)
    room = agent.subagents.max_children - sum(t.kind == "spawn" and t.state == "running" for t in open_tasks)
    for task in (task for task in open_tasks if task.state == "queued"):
        before = _step_before(db, task)
        if before and before.state == "ended" and not before.succeeded:
            task_lifecycle.end(db, config, task, "cancelled", "")
        elif room > 0 and (before is None or before.state == "ended"):
            room -= 1
            previous = as_data(f"agent {before.agent_id}", before.result) if before else "{previous}"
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
    if isinstance(way, RunRow):
        _join(db, way, source_id, reports.for_model(task))
    elif task.kind == "send" and task.outcome == "ok" and task.hops + task.turns + 2 <= task_lifecycle.max_hops(config):
        return task_lifecycle.next_turn(db, config, task, task.result)
    else:
        shown = task.outcome != "cancelled" and (task.outcome != "silent" or task.result)
        if shown:
            outbox.post(db, source_id, task.address, reports.announcement(task))
        note = f"{'The chat has been shown this.' if shown else 'The chat was not told.'} {reports.for_model(task)}"
        inbox.add_note(db, task, task.session_key, source_id, gateway_note(note))
    task.delivered = True


def _deliver_batch(db: Db, batch: BatchRow, members: Sequence[TaskRow]) -> None:
    way, source_id = _recipient(db, batch), f"result:{batch.id}"
    if not way:
        return
    text, unseen = reports.batch_results(batch, members), [task for task in members if not task.delivered]
    close_batch(db, batch)
    if isinstance(way, RunRow):
        _join(db, way, source_id, text)
    else:
        envelope = replace(batch.envelope, trigger=Results(batch.message_id, batch.streaming))
        message = gateway_note(text).model_copy(update={"note": False})
        footer = reports.statistics(members, batch.seconds)
        fallback = "\n\n".join(["Here are the results as they came:", *map(reports.announcement, unseen)])
        inbox.add(db, inbox.new_row(envelope, source_id, message, footer=footer, fallback=fallback))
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
        if task.state == "ended":
            task.delivered = True
    for batch_id in {task.batch_id for task in given if task.batch_id}:
        members = tasks.of_batch(db, batch_id)
        if all(task.delivered for task in members) and not (batch := db.get_one(BatchRow, batch_id)).delivered:
            close_batch(db, batch)
        queued = inbox.by_source(db, f"result:{batch_id}")
        if queued and queued.state == "pending" and all(task in given for task in members):
            states.finish(db, queued)
