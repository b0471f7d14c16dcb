"""How tasks and their results are worded, for people and for models."""

from collections.abc import Sequence
from typing import Any

from gateway.agent.models import tokens
from gateway.agent.prompt import as_data, as_previous
from gateway.agent.tool import as_json
from gateway.store.tasks import BatchRow, TaskRow

MAX_RESULT_TOKENS = 4000
"""The most of one result that a model is given. A chat gets all of it."""
_MAX_FILES_NAMED = 10
_OUTCOMES = {
    "ok": "finished",
    "silent": "finished",
    "error": "failed",
    "failed": "failed",
    "blocked": "blocked",
    "timeout": "timed out",
    "limit": "stopped at a limit",
    "cancelled": "cancelled",
}
_LATER = {
    "pending": "A message has come. If you see none yet, end this turn. The rest is delivered when it is ready.",
    "timeout": "The work goes on, and is delivered when it is ready.",
}


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def total_cost(members: Sequence[TaskRow]) -> float | None:
    costs = [task.cost for task in members]
    return None if None in costs else sum(cost or 0 for cost in costs)


def statistics(members: Sequence[TaskRow], seconds: float) -> str:
    cost, files = total_cost(members), sorted({name for task in members for name in task.files_written})
    named = ", ".join(f"`{name.replace('`', '')}`" for name in files[:_MAX_FILES_NAMED])
    more = f" and {len(files) - _MAX_FILES_NAMED} more" if len(files) > _MAX_FILES_NAMED else ""
    used = sum(task.tokens for task in members)
    parts = [
        duration(seconds),
        f"{used:,} tokens" if used or cost == 0 else "tokens not reported",
        "cost unknown" if cost is None else f"${cost:.4f}",
        f"files changed: {named}{more}" if files else "no files changed",
    ]
    return " · ".join(parts)


def title(task: TaskRow) -> str:
    if task.outcome is None:
        return f"**{task.label}** ({task.agent_id}): {'running' if task.state == 'running' else 'waiting'}"
    return f"**{task.label}** ({task.agent_id}): {_OUTCOMES[task.outcome] if task.started_at else 'not started'}"


def announcement(task: TaskRow) -> str:
    figures = statistics([task], task.seconds) if task.started_at else ""
    return "\n\n".join(filter(None, [title(task), task.result, figures]))


def _clipped(task: TaskRow) -> str:
    text = tokens.head(task.result, MAX_RESULT_TOKENS)
    return text if text == task.result else f"{text}\n[Cut. sessions_history of {task.child_key} has the rest.]"


def for_model(task: TaskRow) -> str:
    """Describe a task's result for the parent's model, with the child's words marked as data."""
    about = f"{title(task)}, {statistics([task], task.seconds)}, session {task.child_key}"
    return f"{about}\n{as_data(f'agent {task.agent_id}', _clipped(task))}" if task.result else about


def for_next_step(task: TaskRow) -> str:
    """What stands for `{previous}` in the step after this one."""
    if task.outcome == "silent" or not task.result:
        return f"(The previous step, by agent {task.agent_id}, finished with no result to pass on.)"
    return as_previous(f"agent {task.agent_id}", task.result)


def batch_results(batch: BatchRow, members: Sequence[TaskRow]) -> str:
    listed = (f"{title(task)} (you have this already)" if task.delivered else for_model(task) for task in members)
    return "\n\n".join([f"Your batch {batch.id} has ended. Merge its results into one answer.", *listed])


def progress(batch: BatchRow, members: Sequence[TaskRow]) -> str:
    done = sum(task.state == "ended" for task in members)
    head = f"Worked for {duration(batch.seconds)}" if batch.ended_at else "Working"
    return "\n".join([f"{head}: {done} of {len(members)} ended", "", *(f"- {title(task)}" for task in members)])


def state(task: TaskRow) -> dict[str, Any]:
    about = {"runId": task.id, "label": task.label, "childSessionKey": task.child_key, "state": task.state}
    about |= {"batchId": task.batch_id} if task.batch_id else {}
    if task.state != "ended":
        return about | {"seconds": round(task.seconds)}
    cost = task.cost and round(task.cost, 6)
    figures = {"seconds": round(task.seconds), "tokens": task.tokens, "cost": cost, "filesChanged": task.files_written}
    return about | {"outcome": task.outcome} | figures


def _with_advice(answer: dict[str, Any]) -> str:
    return as_json(answer | ({"note": _LATER[answer["status"]]} if answer["status"] in _LATER else {}))


def results(members: Sequence[TaskRow], status: str) -> str:
    listed = [state(task) | ({"result": _clipped(task)} if task.state == "ended" else {}) for task in members]
    return _with_advice({"status": status, "tasks": listed})


def posting(posted: bool | None) -> dict[str, Any]:
    """Say whether the people in a session's chat have seen anything of a talk with it. None is for no chat."""
    if posted is None:
        return {}
    return {"posted": True} if posted else {"posted": False, "warning": "Nobody in that session's chat sees this."}


def reply(task: TaskRow, status: str, posted: bool | None) -> str:
    if task.state != "ended":
        return _with_advice({"status": status} | posting(posted))
    status, field = ("ok", "reply") if task.succeeded else (str(task.outcome), "error")
    return as_json({"status": status, field: _clipped(task)} | posting(posted))
