"""Creates a child session and its task."""

import re
import uuid
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from gateway.agent.models.catalog import Catalog
from gateway.agent.models.endpoint import resolve
from gateway.agent.policy import without_narrowing
from gateway.agent.tool import Arguments, Texts, Tool, ToolError
from gateway.backends.workspace.folders import workspace_host
from gateway.config import AgentSettings, Config, ToolSettings
from gateway.sessions.runs import guests
from gateway.sessions.runs.delegation import choice
from gateway.sessions.runs.run_context import RunContext, tree_owner
from gateway.store.database import Db
from gateway.store.tables import RunRow, SessionRow, WorkRow, new_id
from gateway.store.tasks import GENERAL, BatchRow, TaskRow

MAX_LABEL_CHARS = 60
_MODEL_NAME = re.compile(r"[\w-]+(/[\w.:@+-]+)+")
"""`provider/model`, and no address: some providers would send their key to it."""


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
    if work.by_admin:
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
    db: Db,
    caller: RunContext,
    catalog: Catalog,
    exec_tool: Tool,
    request: SpawnRequest,
    batch: BatchRow | None = None,
    *,
    wake: bool = False,
) -> dict[str, str]:
    """Store the child and its task, for `settle` to start. Returns what the parent is told."""
    if not request.task.strip():
        raise ToolError("task is empty.")
    if request.model:
        _check_model(caller, request.model)
    if (request.run_timeout_seconds or 0) < 0:
        raise ToolError("runTimeoutSeconds must be more than 0.")
    task_type = label_of(request.task_type or "").casefold() or GENERAL
    agent, why = _agent_for(db, caller, catalog, exec_tool, request.agent_id, task_type)
    if request.model and agent.runtime == "acp":
        raise ToolError(f"{agent.id} is a coding agent, which chooses its own model. Leave model out.")
    child = _child_session(caller, agent, request.model or None)
    task = new_task(
        caller,
        child,
        request.task,
        kind="spawn",
        label=label_of(request.label or request.task),
        task_type=task_type,
        files=request.files,
        wake=wake,
        child_ceiling=ceiling_for(caller, agent.id),
        child_timeout=request.run_timeout_seconds or caller.agent.subagents.run_timeout_seconds,
        batch_id=batch and batch.id,
        state="held" if batch and not batch.started_at else "queued",
    )
    db.add_all([child, task])
    return {"runId": task.id, "childSessionKey": child.key} | ({"agentId": agent.id, "why": why} if why else {})


def _child_session(caller: RunContext, agent: AgentSettings, model: str | None = None) -> SessionRow:
    parent = caller.session
    child = SessionRow(
        key=f"agent:{agent.id}:subagent:{uuid.uuid4()}",
        agent_id=agent.id,
        kind="subagent",
        audience=parent.audience,
        model=model,
        parent_key=parent.key,
        inherited_request=parent.request_id,
        depth=parent.depth + 1,
        depth_limit=caller.depth_limit,
        workspace_of=parent.agent_id if caller.agent.workspace else parent.workspace_of or parent.agent_id,
    )
    if owner := tree_owner(caller.config, parent):
        child.workspace_of = owner.id
    granted = agent.id in caller.agent.subagents.grant
    child.narrowed_by = parent.narrowed_by if granted else (*parent.narrowed_by, parent.agent_id)
    if agent.workspace in (None, workspace_host(caller.config, caller.agent, parent.workspace_of).workspace):
        child.workspace_access = parent.workspace_access if granted else caller.folders.workspace_access
    return child


def _why_it_cannot_start(caller: RunContext, agent: AgentSettings, exec_tool: Tool) -> str:
    """Why a coding agent would be denied `exec`, if it would. Its own run asks for any approval."""
    if agent.runtime != "acp":
        return ""
    principal = replace(caller.run.principal, ceiling=ceiling_for(caller, agent.id))
    run = RunRow.of(replace(caller.run.envelope, principal=principal), session_id="")
    verdict = RunContext(caller.live_config, _child_session(caller, agent), run).verdict(exec_tool)
    return verdict.reason if verdict.action == "deny" else ""


def _check_model(caller: RunContext, name: str) -> None:
    """Refuse a model that the sender may not choose. Beyond those of the config, the owner has any with a key."""
    config, role = caller.config, caller.run.role
    if role == "guest":
        raise ToolError("Refused: a guest's request can't choose a model. Leave model out.")
    if name in config.named_models:
        return
    named = f"agents.yaml names: {', '.join(config.named_models)}."
    if not caller.run.by_admin:
        raise ToolError(f"Refused: only the owner can choose a model that is not set up. {named}")
    if not _MODEL_NAME.fullmatch(name):
        raise ToolError(f"Unknown model {name!r}. Write it as provider/model. {named}")
    endpoint = resolve(name, config)
    # A provider that signs in without a key is taken to be set up if the config uses it.
    in_use = {each.provider for known in config.named_models if not (each := resolve(known, config)).has_own_server}
    if endpoint.missing_key or not (endpoint.api_key or endpoint.api_base or endpoint.provider in in_use):
        variable = endpoint.missing_key or f"{endpoint.provider.upper()}_API_KEY"
        raise ToolError(f"There is no key for {name!r}: {variable} is not set. {named}")


def _agent_for(
    db: Db, caller: RunContext, catalog: Catalog, exec_tool: Tool, name: str | None, task_type: str
) -> tuple[AgentSettings, str]:
    allowed = {agent.id: agent for agent in allowed_agents(caller.config, caller.agent, caller.session, caller.run)}
    if name == "auto":
        able = [agent for agent in allowed.values() if not _why_it_cannot_start(caller, agent, exec_tool)]
        return choice.pick(db, caller, catalog, able, task_type)
    name = name or caller.agent.id
    if name not in allowed:
        why = "is not in subagents.allowAgents" if name in caller.config.agent_by_id else "does not exist"
        if not caller.run.by_admin:  # they are not to learn which agents there are
            why = "does not exist, or for a guest subagents.allowAgents must name it"
        choices = ", ".join(get_close_matches(name, allowed, 1) or allowed) or "none"
        raise ToolError(f"Refused: the agent {name!r} {why}. You may spawn: {choices}.")
    if why := _why_it_cannot_start(caller, allowed[name], exec_tool):
        raise ToolError(f"Refused: {name} is a coding agent, which needs what exec needs, and {why}.")
    return allowed[name], ""
