"""Creates a child session and its task."""

import uuid
from difflib import get_close_matches
from typing import Any

from gateway.agent.models.catalog import Catalog
from gateway.agent.policy import without_narrowing
from gateway.agent.tool import Arguments, Texts, ToolError
from gateway.backends.workspace.folders import workspace_host
from gateway.config import AgentSettings, Config, ToolSettings
from gateway.sessions.runs import guests
from gateway.sessions.runs.delegation import choice
from gateway.sessions.runs.run_context import RunContext
from gateway.store.database import Db
from gateway.store.tables import SessionRow, WorkRow, new_id
from gateway.store.tasks import GENERAL, BatchRow, TaskRow

MAX_LABEL_CHARS = 60


class SpawnRequest(Arguments):
    task: str
    label: str | None = None
    agent_id: str | None = None
    model: str | None = None
    run_timeout_seconds: float | None = None
    task_type: str | None = None
    files: Texts = ()


def allowed_agents(config: Config, parent: AgentSettings, session: SessionRow, work: WorkRow) -> list[AgentSettings]:
    """The agents that this work may spawn. For a guest, `*` leaves out other people's agents and workspaces."""
    names = parent.subagents.allow_agents
    allowed = [a for a in config.agents.list if "*" in names or a.id in names or (names and a.id == parent.id)]
    if work.role != "guest":
        return allowed
    reserved = guests.reserved_for_others(config, work)
    here = (None, workspace_host(config, parent, session.workspace_of).workspace)
    return [a for a in allowed if a.id in (parent.id, *names) or (a.id not in reserved and a.workspace in here)]


def ceiling_for(caller: RunContext, agent_id: str) -> tuple[ToolSettings, ...]:
    own = caller.agent.tools
    granted = agent_id in caller.agent.subagents.grant
    return tuple(dict.fromkeys([*caller.run.ceiling, without_narrowing(own) if granted else own]))


def label_of(text: str) -> str:
    words = " ".join(text.replace("*", "").split())
    return words if len(words) <= MAX_LABEL_CHARS else words[: MAX_LABEL_CHARS - 1].rstrip() + "…"


def new_task(caller: RunContext, child: SessionRow, text: str, **more: Any) -> TaskRow:
    task_id = new_id()
    return TaskRow.of(
        caller.run.envelope,
        parent_run_id=caller.run.id,
        id=task_id,
        run_id=task_id,
        child_key=child.key,
        agent_id=child.agent_id,
        text=text,
        **more,
    )


def spawn(
    db: Db, caller: RunContext, catalog: Catalog, request: SpawnRequest, batch: BatchRow | None = None
) -> dict[str, str]:
    """Store the child and its task, for `settle` to start. Returns what the parent is told."""
    if not request.task.strip():
        raise ToolError("task is empty.")
    if request.model and caller.run.role == "guest":
        raise ToolError("Refused: a guest's request can't choose a model. Leave model out.")
    if request.model and request.model not in caller.config.named_models:
        raise ToolError(f"Unknown model {request.model!r}. agents.yaml names: {', '.join(caller.config.named_models)}.")
    if (request.run_timeout_seconds or 0) < 0:
        raise ToolError("runTimeoutSeconds must be more than 0.")
    task_type = label_of(request.task_type or "").casefold() or GENERAL
    agent, why = _agent_for(db, caller, catalog, request.agent_id, task_type)
    parent = caller.session
    child = SessionRow(
        key=f"agent:{agent.id}:subagent:{uuid.uuid4()}",
        agent_id=agent.id,
        kind="subagent",
        audience=parent.audience,
        model=request.model or None,
        parent_key=parent.key,
        depth=parent.depth + 1,
        depth_limit=caller.depth_limit,
        workspace_of=parent.agent_id if caller.agent.workspace else parent.workspace_of or parent.agent_id,
    )
    granted = agent.id in caller.agent.subagents.grant
    child.narrowed_by = parent.narrowed_by if granted else (*parent.narrowed_by, parent.agent_id)
    if agent.workspace in (None, workspace_host(caller.config, caller.agent, parent.workspace_of).workspace):
        child.workspace_access = parent.workspace_access if granted else caller.folders.workspace_access
    task = new_task(
        caller,
        child,
        request.task,
        kind="spawn",
        label=label_of(request.label or request.task),
        task_type=task_type,
        files=request.files,
        child_ceiling=ceiling_for(caller, agent.id),
        child_timeout=request.run_timeout_seconds or caller.agent.subagents.run_timeout_seconds,
        batch_id=batch and batch.id,
        state="held" if batch and not batch.started_at else "queued",
    )
    db.add_all([child, task])
    return {"runId": task.id, "childSessionKey": child.key} | ({"agentId": agent.id, "why": why} if why else {})


def _agent_for(
    db: Db, caller: RunContext, catalog: Catalog, name: str | None, task_type: str
) -> tuple[AgentSettings, str]:
    allowed = {agent.id: agent for agent in allowed_agents(caller.config, caller.agent, caller.session, caller.run)}
    if name == "auto":
        return choice.pick(db, caller, catalog, list(allowed.values()), task_type)
    name = name or caller.agent.id
    if name not in allowed:
        why = "is not in subagents.allowAgents" if name in caller.config.agent_by_id else "does not exist"
        if caller.run.role == "guest":  # they are not to learn which agents there are
            why = "does not exist, or for a guest subagents.allowAgents must name it"
        choices = ", ".join(get_close_matches(name, allowed, 1) or allowed) or "none"
        raise ToolError(f"Refused: the agent {name!r} {why}. You may spawn: {choices}.")
    return allowed[name], ""
