from dataclasses import replace
from typing import Annotated, Literal

from gateway.agent.tool import ToolError, as_json
from gateway.sessions.runs.delegation.visibility import sees_all
from gateway.sessions.runs.jobs import editing
from gateway.store.database import Db
from gateway.store.envelope import Envelope, UserTurn
from gateway.store.tables import new_id
from gateway.tools.tool import Effect, ToolContext, tool
from gateway.util.clock import now

MAX_LISTED = 50


@tool(group="automation", repeatable=True, looks_up=("list",))
async def cron(
    context: ToolContext,
    action: Literal["add", "list", "update", "pause", "resume", "remove", "run"],
    id: str | None = None,
    schedule: Annotated[str | None, "Five cron fields"] = None,
    every: Annotated[str | None, "Interval: 30m"] = None,
    at: Annotated[str | None, "Once: date and time, or a delay: 20m"] = None,
    timezone: Annotated[str | None, "IANA name"] = None,
    message: Annotated[str | None, "A task for you then, without this conversation"] = None,
    text: Annotated[str | None, "A reminder, sent as it is"] = None,
) -> Effect:
    """Jobs that deliver to this chat. Give one of schedule, every and at, and either text or message."""
    caller, run = context.caller, context.caller.run
    fields = {"schedule": schedule, "every": every, "at": at, "timezone": timezone, "message": message, "text": text}
    if run.job_id and action not in ("list", "pause", "remove"):
        raise ToolError("Refused: a fired job can't create or start jobs. Do now what it says.")
    if not id and action not in ("add", "list"):
        raise ToolError(f"{action} needs id.")

    audience = None if sees_all(caller) else run.audience

    def act(db: Db) -> object:
        if action == "list":
            return [editing.described(job) for job in editing.visible_to(db, audience)[:MAX_LISTED]]
        if action == "add":
            settings = editing.checked(
                fields | {"id": "-".join((id or f"job-{new_id()[:4]}").split()), "agent_id": caller.agent.id}
            )
            principal, lineage = replace(run.principal, ceiling=caller.layers), replace(run.lineage, hops=0)
            maker = Envelope(run.session_key, run.address, principal, lineage, UserTurn())
            job = editing.add(db, caller.config, settings, now(), maker)
            job.workspace_of, job.workspace_access = caller.session.workspace_of, caller.session.workspace_access
            return editing.described(job)
        job = editing.find(db, id or "", action, run, audience)
        if action == "update":
            editing.update(db, caller.config, job, fields, now())
            job.ceiling = tuple(dict.fromkeys([*job.ceiling, *caller.layers]))  # its words are now this run's
            return editing.described(job)
        if action == "remove":
            editing.remove(db, caller.config, job, spare_trigger=run.trigger_id)
            return {"status": f"Removed {job.id}."}
        return {"status": editing.act(db, caller.config, job, action, now())}

    return lambda db: as_json(act(db))
