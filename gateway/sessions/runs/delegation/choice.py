"""Picks the agent for `agentId: "auto"`, and reports each agent's track record."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from gateway.agent.models.catalog import Catalog
from gateway.agent.sizes import usable_context
from gateway.config import AgentSettings, Config
from gateway.sessions.runs.delegation.ranking import Candidate, Result, rank, reputation_from
from gateway.sessions.runs.run_context import RunContext
from gateway.store import tasks
from gateway.store.database import Db
from gateway.store.tables import SessionRow
from gateway.store.tasks import TaskRow

RESULTS_WEIGHED = 500
RESULTS_REPORTED = 10_000
FULL_CONTEXT = 0.8


def _result(task: TaskRow, age: int = 0, typical_tokens: int = 0) -> Result:
    """A task as a result to rank by. One whose tokens were not reported counts as typical, not as free."""
    return Result(task.succeeded, task.tokens or (typical_tokens if task.cost != 0 else 0), task.rating, age)


def pick(
    db: Db, caller: RunContext, catalog: Catalog, allowed: Sequence[AgentSettings], task_type: str
) -> tuple[AgentSettings, str]:
    specialists = {agent.id: agent for agent in allowed if task_type in map(str.casefold, agent.specializes_in)}
    if not specialists:
        return caller.agent, f"no allowed agent specializes in {task_type!r}, so it is the current agent"
    finished = tasks.latest_finished(db, RESULTS_WEIGHED, TaskRow.task_type == task_type)
    busy = [task for task in tasks.unfinished(db, TaskRow.kind == "spawn") if task.state != "held"]
    typical = round(median([task.tokens for task in finished if task.tokens] or [1]))
    candidates = [
        Candidate(
            agent.id,
            [_result(task, age, typical) for age, task in enumerate(finished) if task.agent_id == agent.id],
            agent.reputation,
            agent.fee,
            running=sum((task.agent_id, task.task_type) == (agent.id, task_type) for task in busy),
        )
        for agent in specialists.values()
    ]
    mode = caller.agent.subagents.selection
    ranked = rank(candidates, mode)
    loads = {each.agent_id: _load(db, caller.config, catalog, specialists[each.agent_id], busy) for each in ranked}
    best, peer = ranked[0], min(loads, key=lambda agent_id: (bool(loads[agent_id][1]), loads[agent_id][0]))
    if (trouble := loads[best.agent_id][1]) and peer != best.agent_id:
        return specialists[peer], f"{best.agent_id} ranks first, but {trouble}; this is the least busy peer"
    return specialists[best.agent_id], f"first of {len(ranked)} for {task_type} by {mode}: {best.why}"


def _load(db: Db, config: Config, catalog: Catalog, agent: AgentSettings, busy: Sequence[TaskRow]) -> tuple[float, str]:
    """Return the share of an agent's children that are busy, and any reason to prefer another agent."""
    main_key = f"agent:{agent.id}:{config.session.main_key}"
    children = max(sum(t.agent_id == agent.id for t in busy), sum(t.session_key == main_key for t in busy))
    share = children / agent.subagents.max_children
    main = db.get(SessionRow, main_key)
    usable = main and usable_context(catalog, agent, main.model)
    if main and usable and main.context_tokens > FULL_CONTEXT * usable:
        return share, f"its main session is over {FULL_CONTEXT:.0%} full"
    return share, "its children are all busy" if share >= 1 else ""


def metrics(db: Db, config: Config, audience: str | None) -> list[dict[str, Any]]:
    """Return a row of figures for each agent and task type, from one audience's tasks or, with None, from all."""
    by_agent: dict[str, dict[str, list[TaskRow]]] = defaultdict(lambda: defaultdict(list))
    for task in tasks.latest_finished(db, RESULTS_REPORTED, *([TaskRow.audience == audience] if audience else [])):
        by_agent[task.agent_id][task.task_type].append(task)
    return [
        {"agentId": agent.id, "taskType": task_type or None} | _figures(agent, done)
        for agent in config.agents.list
        for task_type, done in sorted(by_agent[agent.id].items()) or [("", [])]
    ]


def _figures(agent: AgentSettings, done: Sequence[TaskRow]) -> dict[str, Any]:
    def mean(values: Sequence[float | None], digits: int | None = None) -> float | None:
        known = [value for value in values if value is not None]
        return round(fmean(known), digits) if known else None

    ratings = [task.rating for task in done if task.rating]
    return {
        "tasks": len(done),
        "successRate": mean([_result(task).good for task in done], 2),
        "avgTokens": mean([task.tokens for task in done]),
        "avgCost": mean([task.cost for task in done], 6),
        "avgSeconds": mean([task.seconds for task in done], 1),
        "ratings": len(ratings),
        "avgRating": mean(ratings, 1),
        "reputation": round(reputation_from(ratings), 1) if agent.reputation is None else agent.reputation,
    }
