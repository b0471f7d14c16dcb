"""The tools that start child agents and manage them."""

from collections.abc import Sequence
from typing import Annotated, Literal

from sqlmodel import col, or_

from gateway.agent.tool import Texts, ToolError, Wait, as_json
from gateway.sessions.runs import outcomes
from gateway.sessions.runs.delegation import choice, deadlocks, reports, settle, spawn, task_lifecycle
from gateway.sessions.runs.delegation.spawn import SpawnRequest
from gateway.sessions.runs.run_context import RunContext
from gateway.store import bulk, inbox, states
from gateway.store import tasks as stored
from gateway.store.database import Db
from gateway.store.tables import RunRow, SessionRow, new_id
from gateway.store.tasks import BatchRow, TaskRow
from gateway.tools import named_files
from gateway.tools.shell import exec_command
from gateway.tools.tool import Effect, ToolContext, tool
from gateway.util.clock import now

MAX_BATCH_TASKS = 50
MAX_LISTED = 50
WAIT_SECONDS = 600


async def _prepare(context: ToolContext, requests: Sequence[SpawnRequest], *, is_chain: bool) -> None:
    for place, request in enumerate(requests):
        await named_files.check(context.caller, context.workspace, request.files, must_exist=not (is_chain and place))
    if any(request.agent_id == "auto" for request in requests):
        await context.meter.catalog.prepare(context.caller.config.named_models)


@tool(group="sessions", repeatable=True)
async def sessions_spawn(
    context: ToolContext,
    task: str,
    label: Annotated[str | None, "Short title"] = None,
    agent_id: Annotated[str | None, 'Default: you. "auto" picks by taskType'] = None,
    model: str | None = None,
    run_timeout_seconds: float | None = None,
    task_type: Annotated[str | None, "Kind of work, as in review"] = None,
    files: Annotated[Texts, "Paths to show it"] = (),
    wake: Annotated[bool, "Its result starts your next turn"] = False,
) -> Effect:
    """Start a child that sees only task and files. Returns at once. In a chat its result is posted for you: to act
    on it, use wake or session_manage wait."""
    caller = context.caller
    request = SpawnRequest(
        task=task,
        label=label,
        agent_id=agent_id,
        model=model,
        run_timeout_seconds=run_timeout_seconds,
        task_type=task_type,
        files=files,
    )
    await _prepare(context, [request], is_chain=False)

    def effect(db: Db) -> str:
        child = spawn.spawn(db, caller, context.meter.catalog, exec_command, request, wake=wake)
        settle.settle(db, caller.config, caller.session.key)
        return as_json({"status": "accepted"} | child)

    return effect


@tool(group="sessions", repeatable=True)
async def agent_spawn(
    context: ToolContext,
    tasks: Annotated[list[SpawnRequest], "Each as for sessions_spawn"],
    mode: Annotated[
        Literal["parallel", "chain"],
        "In a chain, {previous} in a task is the result before it, and a failure stops the rest",
    ] = "parallel",
    start: Annotated[bool, "false holds it for session_manage start"] = True,
) -> Effect:
    """Spawn a batch. Returns at once; you get one message with every result when it ends."""
    caller = context.caller
    if not 1 <= len(tasks) <= MAX_BATCH_TASKS:
        raise ToolError(f"A batch has 1 to {MAX_BATCH_TASKS} tasks.")
    await _prepare(context, tasks, is_chain=mode == "chain")

    def effect(db: Db) -> str:
        started_at = now() if start else None
        batch = BatchRow.of(caller.run.envelope, parent_run_id=caller.run.id, mode=mode, started_at=started_at)
        db.add(batch)
        children = [spawn.spawn(db, caller, context.meter.catalog, exec_command, request, batch) for request in tasks]
        settle.settle(db, caller.config, caller.session.key)
        return as_json({"status": "accepted" if start else "held", "batchId": batch.id, "tasks": children})

    return effect


@tool(group="sessions", repeatable=True, looks_up=("status", "collect"))
async def session_manage(
    context: ToolContext,
    action: Literal["start", "status", "wait", "collect", "steer", "cancel"],
    ids: Annotated[Texts, "Batch ids, run ids or child keys. Default: all open"] = (),
    message: Annotated[str | None, "To steer a running child"] = None,
    timeout_seconds: float = WAIT_SECONDS,
) -> Effect:
    """Act on your children. collect gives the results that are ready."""
    caller = context.caller
    if action == "steer" and not (ids and message and message.strip()):
        raise ToolError("steer needs ids and message.")

    def effect(db: Db) -> str | Wait:
        chosen = _chosen(db, caller, action, ids)
        unfinished = [task for task in chosen if task.state != "ended"]
        if action == "wait" and not chosen:
            raise ToolError("There is nothing to wait for. Wait in a step after the spawn.")
        if action in ("wait", "collect"):
            if action == "wait" and unfinished and timeout_seconds > 0:
                if any(task.state == "held" for task in unfinished):
                    raise ToolError("That batch has not been started. Use action start first.")
                deadlocks.refuse_cycle(db, caller.session.key, map(task_lifecycle.holder, unfinished))
                for task in chosen:  # in case the wait ends before they do
                    task.wake = True
                return Wait("tasks", tuple(task.id for task in chosen), timeout_seconds)
            answer = reports.results(chosen, "running" if unfinished else "ok")
            settle.mark_collected(db, chosen)
            return answer
        if action == "start":
            _start(db, caller, chosen)
        elif action == "steer":
            _steer(db, caller, unfinished, message or "")
        elif action == "cancel":
            outcomes.cancel_tasks(db, caller.config, unfinished)
            if db.get_one(RunRow, caller.run.id).state == "ended":
                raise ToolError("Refused: that would cancel this very run. To end a talk, reply REPLY_SKIP.")
        return as_json({"status": "ok", "tasks": [reports.state(task) for task in chosen]})

    return effect


def _chosen(db: Db, caller: RunContext, action: str, ids: Sequence[str]) -> list[TaskRow]:
    mine, run = TaskRow.session_key == caller.session.key, caller.run
    if not ids and action == "status":
        listed = (task for task in stored.where(db, mine)[-MAX_LISTED:])
        return [task for task in listed if not db.get_one(SessionRow, task.child_key).is_archived]
    if not ids:
        held = action == "start"
        open_tasks = (task for task in stored.undelivered(db, caller.session.key) if run.may_change(task))
        return [task for task in open_tasks if action == "cancel" or held == (task.state == "held")]
    chosen: dict[str, TaskRow] = {}
    for name in ids:
        found = stored.where(
            db, mine, or_(*(col(c) == name for c in (TaskRow.id, TaskRow.batch_id, TaskRow.child_key)))
        )
        if not found:
            raise ToolError(f"You have no batch, run or child {name!r}. Use action status to list them.")
        if name == found[0].child_key:
            found = [task for task in found if task.state != "ended"] or found[-1:]
        chosen |= {task.id: task for task in found}
    if action != "status" and not all(map(run.may_change, chosen.values())):
        raise ToolError("Refused: somebody else started that, and a guest may act only on their own work.")
    return list(chosen.values())


def _start(db: Db, caller: RunContext, chosen: Sequence[TaskRow]) -> None:
    batch_ids = {task.batch_id for task in chosen if task.batch_id and task.state == "held"}
    if not batch_ids:
        raise ToolError("No batch is waiting to be started.")
    for batch_id in batch_ids:
        batch = db.get_one(BatchRow, batch_id)
        batch.started_at, batch.parent_run_id = now(), caller.run.id
        for task in stored.unfinished(db, TaskRow.batch_id == batch_id):
            states.queue_task(db, task, caller.run)
    settle.settle(db, caller.config, caller.session.key)


def _steer(db: Db, caller: RunContext, unfinished: Sequence[TaskRow], text: str) -> None:
    if not unfinished:
        raise ToolError("That work has ended. Use sessions_send to give a finished child more to do.")
    for task in unfinished:
        if not set(spawn.ceiling_for(caller, task.agent_id)) <= set(task.child_ceiling):
            raise ToolError("Refused: that child has tools which this run may not pass on.")
        if task.state == "running":
            entry = task_lifecycle.message(caller.config, task, text, caller.agent.id)
            inbox.add(db, task_lifecycle.row_for(db, task, f"steer:{new_id()}", entry))
        else:
            task.text += f"\n\n{text}"


@tool(group="sessions", repeatable=True, looks_up=True)
async def agents_list(context: ToolContext) -> str:
    """The agents you may spawn, with their specialties and record."""
    caller = context.caller
    audience = None if caller.session.audience == "owner" else caller.session.audience
    record = await bulk.scan(context.store, choice.metrics, caller.config, audience)
    return as_json(
        [
            {"id": agent.id, "description": agent.description, "model": agent.runs_on}
            | {"specializesIn": agent.specializes_in}
            | {"record": [row for row in record if row["agentId"] == agent.id and row["tasks"]]}
            for agent in spawn.allowed_agents(caller.config, caller.agent, caller.session, caller.run)
        ]
    )
