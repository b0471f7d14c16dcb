"""Commands about work in progress and the agents that do it."""

from collections.abc import Iterator
from datetime import timedelta

from sqlmodel import col

from gateway.agent.giving_up import GAVE_UP
from gateway.engine.commands.command import CommandContext
from gateway.routing.formatting import counted
from gateway.sessions.runs.cancelling import Selection, cancel, tell_parent
from gateway.sessions.runs.delegation import choice, reports, spawn
from gateway.store import inbox, outbox, tasks, waiting_replies
from gateway.store.database import Db, notify
from gateway.store.envelope import Results
from gateway.store.tables import InboxRow, SessionRow, WorkRow
from gateway.store.tasks import TaskRow
from gateway.util.clock import now

_GIVEN_UP_SHOWN = 5
_GIVEN_UP_WITHIN = timedelta(hours=1)


def stop(ctx: CommandContext) -> str:
    db, me = ctx.db, ctx.row
    dropped = children = 0
    stopped = others_work = False

    def is_mine(work: WorkRow) -> bool:
        if isinstance(work, InboxRow) and work.kind == "command":
            return False
        if isinstance(work, InboxRow) and me.in_group and not isinstance(work.trigger, Results):
            return work.sender == me.sender  # other members' messages keep their turn
        return work.sender == me.sender or (me.by_admin and work.session_key == me.session_key)

    replies = _drop_replies(ctx, in_threads=False)
    in_threads = not replies and _reaches_threads(ctx)
    replies += _drop_replies(ctx, in_threads=True) if in_threads else 0
    for key in _group_sessions_at_work(ctx) if in_threads else [me.session_key]:
        cancelled = cancel(db, ctx.config, Selection(is_mine, key))
        tell_parent(db, "The chat", cancelled.tasks)
        if not me.is_guest_among_others:
            for session_key in (key, *inbox.descendants(db, key)):
                notify(db, "release", session_key)  # commands that finished runs have left in the background
        stopped |= bool(cancelled.runs or cancelled.approvals)
        dropped += sum(row.sender == me.sender or not me.in_group for row in cancelled.rows)
        children += len(cancelled.tasks)
        others_work |= bool(inbox.live_run(db, key) or tasks.unfinished(db, TaskRow.session_key == key))
    also = [f"cancelled {counted(children, 'task')}"] if children else []
    also += [f"dropped {counted(dropped, 'waiting message')} of yours"] if dropped else []
    also += [f"left out the rest of {'my reply' if replies == 1 else 'my replies'}"] if replies else []
    if stopped or also:
        return ", and ".join(["Stopped", *also]) + "."
    return "Somebody else started what is running, so I left it alone." if others_work else "Nothing is running."


def _drop_replies(ctx: CommandContext, *, in_threads: bool) -> int:
    """Drop the chat's unsent replies, and return how many. In a group, a guest drops only their own."""
    me, count = ctx.row, 0
    for row, sender in waiting_replies.in_chat(ctx.db, me.channel, me.chat):
        is_here = row.thread == me.thread or not me.in_group
        if (sender == me.sender and (is_here or in_threads)) or (is_here and not me.is_guest_among_others):
            outbox.drop(ctx.db, row)
            count += 1
    return count


def _reaches_threads(ctx: CommandContext) -> bool:
    """Whether /stop, sent outside a group's threads, also stops the sender's work in them. A bot may answer there."""
    db, row = ctx.db, ctx.row
    is_busy = inbox.is_busy(db, row.session_key) or tasks.unfinished(db, TaskRow.session_key == row.session_key)
    return row.in_group and row.thread is None and not is_busy


def _group_sessions_at_work(ctx: CommandContext) -> list[str]:
    db, row = ctx.db, ctx.row
    roots = (inbox.ancestry(db, key)[-1] for key in inbox.sessions_with_work(db, row.channel, row.chat))
    return list(dict.fromkeys(session.key for session in roots if session.kind == "group"))


def list_tasks(ctx: CommandContext) -> str:
    db, audience = ctx.db, ctx.audience_shown
    shown = [TaskRow.audience == audience] if audience else []
    unfinished = tasks.unfinished(db, *shown)
    below = {task.child_key for task in unfinished if task.kind == "spawn"}
    busy = [task.session_key for task in unfinished] + inbox.sessions_with_work(db)
    roots = [db.get_one(SessionRow, key) for key in dict.fromkeys(busy) if key not in below]
    lines = []
    for session in roots:
        if audience in (None, session.audience):
            lines += [f"- `{session.key}`: {_activity(db, session.key)}", *_branches(db, session.key, 1)]
    lately = (col(TaskRow.outcome).in_(GAVE_UP), col(TaskRow.ended_at) > now() - _GIVEN_UP_WITHIN)
    given_up = [
        f"- {reports.title(task)}: {spawn.label_of(task.result)}"
        for task in tasks.latest_finished(db, _GIVEN_UP_SHOWN, *lately, *shown)
    ]
    return "\n".join(
        [*(lines or ["Nothing is running."]), *(["", "Not done, in the last hour:", *given_up] if given_up else [])]
    )


def _activity(db: Db, key: str) -> str:
    run, state = inbox.live_run(db, key), inbox.state_of(db, key)
    return f"running step {run.steps + 1}" if run and state == "running" else state


def _branches(db: Db, key: str, depth: int) -> Iterator[str]:
    for task in tasks.unfinished(db, TaskRow.session_key == key):
        doing = f"{_activity(db, task.child_key)}, {reports.duration(task.seconds)}" if task.started_at else task.state
        yield f"{'  ' * depth}- {task.label} ({task.agent_id}): {doing}"
        if task.kind == "spawn":
            yield from _branches(db, task.child_key, depth + 1)


def rate(ctx: CommandContext) -> str:
    db, me = ctx.db, ctx.row
    if ctx.arguments not in ("1", "2", "3", "4", "5"):
        return (
            f"Rate the last result from 1 to 5, as in {ctx.format_command('rate', '4')}. A 1 or 2 counts as a failure."
        )
    here = [col(TaskRow.delivered), *_rated_here(me)]
    last = tasks.latest_finished(db, 1, *here)
    if not last:
        return "No child of yours has delivered a result here yet."
    rated = tasks.latest_finished(db, 100, TaskRow.batch_id == last[0].batch_id) if last[0].batch_id else last
    for task in rated:
        task.rating = int(ctx.arguments)
    return f"Rated {ctx.arguments} of 5: " + ", ".join(f"{task.label} ({task.agent_id})" for task in rated[::-1]) + "."


def _rated_here(me: InboxRow) -> Iterator[object]:
    if me.in_group and me.thread is None:  # a slash command can't always be sent in the result's thread
        yield from (TaskRow.audience == me.audience, col(TaskRow.task_id).is_(None))
    else:
        yield TaskRow.session_key == me.session_key
    if not me.by_admin:
        yield TaskRow.sender == me.sender


def agents(ctx: CommandContext) -> str:
    lines, record = [], choice.metrics(ctx.db, ctx.config, ctx.audience_shown)
    listed = ctx.config.agents.list
    if not ctx.row.by_admin:
        within_reach = {agent.id for agent in spawn.allowed_agents(ctx.config, ctx.agent, ctx.session, ctx.row)}
        listed = tuple(agent for agent in listed if agent.id in within_reach or agent.id == ctx.agent.id)
    for agent in listed:
        lines.append(f"- **{agent.id}** (`{agent.runs_on}`) {agent.description}".rstrip())
        for row in (row for row in record if row["agentId"] == agent.id and row["tasks"]):
            cost = "cost unknown" if row["avgCost"] is None else f"${row['avgCost']:.4f}"
            rating = f", rated {row['avgRating']} ({row['ratings']})" if row["ratings"] else ""
            lines.append(
                f"  - {row['taskType']}: {counted(row['tasks'], 'task')}, {row['successRate']:.0%} success{rating}; "
                f"on average {row['avgTokens']:,} tokens, {cost}, {reports.duration(row['avgSeconds'])}"
            )
    return "\n".join(lines)
