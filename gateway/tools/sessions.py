"""The tools that look at other sessions and write to them."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, Message, ToolResult, UserMessage
from gateway.agent.tool import ToolError, Wait, as_json, listed
from gateway.config import ToolSettings
from gateway.sessions.context.masks import Phrase
from gateway.sessions.runs import worlds
from gateway.sessions.runs.delegation import deadlocks, reports, spawn, task_lifecycle, visibility
from gateway.sessions.runs.run_context import RunContext
from gateway.store import bulk, forgotten, inbox, tasks, transcript, usage
from gateway.store.database import Db
from gateway.store.forgotten import ForgetRow
from gateway.store.tables import CHAT_KINDS, CallRow, EntryRow, SessionRow
from gateway.store.tasks import TaskRow
from gateway.tools.tool import Effect, ToolContext, tool
from gateway.util.clock import now

Kinds = Annotated[
    tuple[Literal["main", "direct", "group", "subagent", "world", "cron", "hook"], ...], BeforeValidator(listed)
]
SEND_SECONDS = 120
MAX_ROWS = 200
_PREVIEW_TOKENS = 100


@tool(group="sessions", repeatable=True)
async def sessions_send(
    context: ToolContext,
    session_key: str,
    message: str,
    timeout_seconds: Annotated[float, "0: don't wait"] = SEND_SECONDS,
) -> Effect:
    """Write to another session, such as a finished child, and wait for its reply. A late one still arrives.
    To agent:ID:world:NAME, it adds to shared state."""
    caller = context.caller
    if not message.strip():
        raise ToolError("message is empty.")

    def effect(db: Db) -> str | Wait:
        db.add(target := visibility.find(db, caller, session_key, may_create=True))
        if target.kind == "world":
            worlds.update(db, caller, target, message)
            return as_json({"status": "ok"})
        _check(db, caller, target)
        if timeout_seconds > 0 or not caller.run.answers_chat:
            deadlocks.refuse_cycle(db, caller.session.key, [target.key])
        task = spawn.new_task(
            caller,
            target,
            message,
            kind="send",
            label=spawn.label_of(f"Reply to: {message}"),
            child_ceiling=_ceiling(caller, target),
            child_timeout=caller.agent.subagents.run_timeout_seconds if target.kind == "subagent" else None,
        )
        db.add(task)
        task_lifecycle.next_turn(db, caller.config, task, message)
        if timeout_seconds > 0:
            return Wait("reply", (task.id,), timeout_seconds)
        # In the owner's own chat, the late reply is shown to the only person whom a main session has.
        is_seen = target.kind == "main" and caller.run.answers_chat
        return as_json(
            {"status": "accepted"} | reports.posting(False if target.kind in CHAT_KINDS and not is_seen else None)
        )

    return effect


def _check(db: Db, caller: RunContext, target: SessionRow) -> None:
    if target.key == caller.session.key:
        raise ToolError("That is this session.")
    if target.agent_id not in caller.config.agent_by_id:
        raise ToolError(f"Its agent {target.agent_id} is no longer set up.")
    if caller.run.hops >= task_lifecycle.max_hops(caller.config):
        raise ToolError("Refused: this talk has reached session.agentToAgent.maxPingPongTurns. Give your answer.")
    if tasks.unfinished(db, TaskRow.child_key == target.key, TaskRow.state != "running"):
        raise ToolError("That child has not started yet. Use session_manage steer to add to its task.")
    if not all(map(caller.run.may_change, tasks.where(db, TaskRow.child_key == target.key, TaskRow.kind == "spawn"))):
        raise ToolError("Refused: somebody else started that child, and a guest may act only on their own work.")


def _ceiling(caller: RunContext, target: SessionRow) -> tuple[ToolSettings, ...]:
    if target.parent_key == caller.session.key:
        return spawn.ceiling_for(caller, target.agent_id)
    return caller.layers


def _shown(row: EntryRow, include_tools: bool, to_forget: Sequence[ForgetRow]) -> dict[str, Any] | None:
    entry, at = row.entry, {"at": row.created_at.isoformat(timespec="seconds")}
    for request in to_forget:
        if isinstance(entry, Message) and request.confirmed_at and row.created_at <= request.confirmed_at:
            entry = Phrase(request.text).apply_to_message(entry)
    if isinstance(entry, UserMessage):
        return {"role": "user", "name": entry.name or "gateway", "content": entry.content} | at
    if isinstance(entry, ToolResult):
        return {"role": "tool", "name": entry.name, "content": entry.content}
    if not isinstance(entry, AssistantMessage) or not (entry.content or include_tools):
        return None
    calls = [{"name": call.name, "arguments": call.arguments} for call in entry.calls if include_tools]
    return {"role": "assistant", "content": entry.content} | ({"toolCalls": calls} if calls else {}) | at


def _messages(db: Db, session: SessionRow, limit: int, include_tools: bool = False) -> list[dict[str, Any]]:
    limit = min(limit, MAX_ROWS)
    if limit <= 0:
        return []
    kinds = ("user", "assistant", "result") if include_tools else ("user", "assistant")
    rows = transcript.latest(db, session, kinds, limit if include_tools else limit + 100)
    to_forget = forgotten.confirmed(db, session.audience)
    return [message for row in rows if (message := _shown(row, include_tools, to_forget))][-limit:]


def _described(db: Db, session: SessionRow) -> dict[str, Any]:
    return {
        "key": visibility.key_of(session),
        "kind": session.kind,
        "channel": session.channel,
        "sessionId": session.session_id,
        "totalTokens": usage.spend(db, CallRow.session_key == session.key).tokens,
        "contextTokens": session.context_tokens,
        "state": inbox.state_of(db, session.key),
    }


@tool(group="sessions", repeatable=True, looks_up=True)
async def sessions_list(
    context: ToolContext,
    kinds: Annotated[Kinds, "Only these"] = (),
    limit: int = 20,
    active_minutes: Annotated[float | None, "Only if active this recently"] = None,
    message_limit: Annotated[int, "Last messages of each"] = 1,
) -> str:
    """List the sessions you can see."""

    def is_wanted(db: Db, session: SessionRow) -> bool:
        # A session that the config only promises is not stored, and has never been active.
        idle_minutes = (now() - session.updated_at).total_seconds() / 60 if session in db else math.inf
        return idle_minutes <= (active_minutes or math.inf) and (not kinds or session.kind in kinds)

    def row(db: Db, session: SessionRow) -> dict[str, Any]:
        last = _messages(db, session, message_limit)
        previews = [each | {"content": tokens.clipped(each["content"], _PREVIEW_TOKENS)} for each in last]
        return _described(db, session) | {"messages": previews}

    def query(db: Db) -> list[dict[str, Any]]:
        sessions = [session for session in visibility.listed(db, context.caller) if is_wanted(db, session)]
        return [row(db, session) for session in sessions[: max(0, min(limit, MAX_ROWS))]]

    return as_json(await bulk.scan(context.store, query))


@tool(group="sessions", repeatable=True, looks_up=True)
async def sessions_history(
    context: ToolContext,
    session_key: str,
    limit: int = 20,
    include_tools: Annotated[bool, "Calls and results too"] = False,
) -> str:
    """A session's last messages, or a world's snapshot and updates."""

    def query(db: Db) -> dict[str, Any]:
        session = visibility.find(db, context.caller, session_key)
        if session.kind != "world":
            return {"messages": _messages(db, session, limit, include_tools)}
        entries = transcript.conversation(db, session)
        updates = worlds.updates_of(entries)
        shown = updates[max(0, len(updates) - limit) :]
        return {"snapshot": worlds.snapshot_of(entries), "leftOut": len(updates) - len(shown), "updates": shown}

    return as_json(await bulk.scan(context.store, query))


@tool(group="sessions", repeatable=True, looks_up=True)
async def session_status(context: ToolContext, session_key: str | None = None) -> str:
    """A session's model, tokens, cost and state. The default is this one."""
    caller = context.caller

    def query(db: Db) -> dict[str, Any]:
        session = visibility.find(db, caller, session_key or caller.session.key)
        agent = caller.config.agent_by_id.get(session.agent_id)
        own = session.key == caller.session.key
        return _described(db, session) | {
            "agentId": session.agent_id,
            "model": caller.models[0] if own else session.model or (agent and agent.runs_on),
            "cost": usage.spend(db, CallRow.session_key == session.key).cost_text,
            "openTasks": len(tasks.unfinished(db, TaskRow.session_key == session.key)),
        }

    return as_json(await bulk.scan(context.store, query))
