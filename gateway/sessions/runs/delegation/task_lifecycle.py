"""Starts and ends a task, and passes the turns of a conversation between two sessions back and forth."""

from dataclasses import replace
from datetime import timedelta

from gateway.agent.models.entries import Outcome, ToolResult, UserMessage
from gateway.agent.prompt import as_data, stamp
from gateway.agent.result import RunResult
from gateway.config import Config
from gateway.sessions.runs.delegation import reports
from gateway.store import inbox, states, tasks, transcript, usage
from gateway.store.database import Db
from gateway.store.envelope import ChildTask, Envelope, PeerMessage
from gateway.store.tables import CallRow, InboxRow, SessionRow, new_id
from gateway.store.tasks import TaskRow
from gateway.util.clock import now

_TO_TARGET = "It writes for the sender above, whose request this is. Your reply goes to it; REPLY_SKIP ends the talk."
_TO_REQUESTER = (
    "This answers your sessions_send. Your reply goes back to it, not to the chat. "
    "Reply REPLY_SKIP to end the talk; the chat is then shown this answer."
)


def holder(task: TaskRow) -> str:
    """The key of the session that is working on the task now."""
    return task.session_key if task.turns and task.turns % 2 == 0 else task.child_key


def max_hops(config: Config) -> int:
    return 1 + 2 * config.session.agent_to_agent.max_ping_pong_turns


def message(config: Config, task: TaskRow, text: str, speaker: str, *, is_parent: bool = False) -> UserMessage:
    preface = stamp(now().astimezone(config.zone), f"agent {speaker} for {task.sender}", task.role)
    if task.kind == "send":
        preface += " " + (_TO_TARGET if holder(task) == task.child_key else _TO_REQUESTER)
        text = text if is_parent else as_data(f"agent {speaker}", text)
    return UserMessage(content=text, name=speaker, sent_at=now(), preface=preface)


def row_for(db: Db, task: TaskRow, source_id: str, entry: UserMessage) -> InboxRow:
    session = db.get_one(SessionRow, holder(task))
    session.archive_at = None
    ceiling = task.child_ceiling if session.key == task.child_key else task.ceiling
    principal = replace(task.principal, audience=session.audience, ceiling=ceiling)
    lineage = replace(task.lineage, hops=task.hops + (task.turns if task.kind == "send" else 0))
    trigger = (ChildTask if task.kind == "spawn" else PeerMessage)(task.id, task.child_timeout)
    envelope = Envelope(session.key, task.address, principal, lineage, trigger)
    return inbox.new_row(envelope, source_id, entry, run_id=task.run_id)


def next_turn(db: Db, config: Config, task: TaskRow, text: str) -> None:
    """Queue `text` for the session whose turn is next, and mark the task as running."""
    speaker = db.get_one(SessionRow, holder(task) if task.turns else task.session_key)
    task.run_id = new_id() if task.turns else task.id
    task.turns += 1
    states.start_task(db, task)
    listener = db.get_one(SessionRow, holder(task))
    is_parent = listener.kind == "subagent" and listener.parent_key == speaker.key
    entry = message(config, task, text, speaker.agent_id, is_parent=is_parent)
    inbox.add(db, row_for(db, task, f"task:{task.id}:{task.turns}", entry))


def answered(db: Db, config: Config, task: TaskRow, result: RunResult) -> None:
    _count(db, task)
    if holder(task) == task.child_key:
        text = "\n\n".join(filter(None, [result.text, task.result if result.outcome != "ok" else ""]))
        end(db, config, task, result.outcome, text)
    elif result.outcome == "ok" and not task.delivered:
        next_turn(db, config, task, result.text)
    else:
        end(db, config, task, "cancelled" if result.outcome == "cancelled" else "silent", task.result)


def _count(db: Db, task: TaskRow) -> None:
    own, below = usage.spend(db, CallRow.run_id == task.run_id), tasks.where(db, TaskRow.parent_run_id == task.run_id)
    results = (entry for entry in transcript.of_run(db, task.run_id) if isinstance(entry, ToolResult))
    task.tokens += own.tokens + sum(each.tokens for each in below)
    cost = reports.total_cost([task, *below])
    task.cost = None if cost is None or own.unpriced_calls else cost + own.cost
    written = {name for each in (task, *below) for name in each.files_written}
    written.update(name for result in results for name in result.files_written)
    task.files_written = tuple(sorted(name for name in written if not name.startswith("scratch/")))


def end(db: Db, config: Config, task: TaskRow, outcome: Outcome, result: str) -> None:
    states.end_task(db, task, outcome, result)
    child, parent = db.get_one(SessionRow, task.child_key), db.get_one(SessionRow, task.session_key)
    if child.kind == "subagent" and not inbox.is_busy(db, child.key):
        settings = config.agent_by_id.get(parent.agent_id, config.default_agent).subagents
        child.archive_at = now() + timedelta(minutes=min(settings.archive_after_minutes, 1e8))
