"""/cron: listing a chat's jobs, and acting on one."""

from datetime import datetime

from channels.types import Button
from gateway.engine.commands.command import Answer, CommandContext
from gateway.sessions.runs.delegation.spawn import label_of
from gateway.sessions.runs.jobs import editing
from gateway.sessions.runs.jobs.editing import JobError
from gateway.store.jobs import JobRow
from gateway.util.clock import now

_ACTIONS = ("pause", "resume", "run", "remove")
_MAX_LISTED = 30
_MAX_WITH_BUTTONS = 5
_MAX_HISTORY = 10


def cron(ctx: CommandContext) -> str | Answer:
    action, _, job_id = ctx.arguments.partition(" ")
    action, job_id = action.lower(), job_id.strip()
    if action in ("", "list"):
        return _listing(ctx)
    if action not in (*_ACTIONS, "history") or not job_id:
        return f"Use {ctx.format_command('cron', 'pause|resume|run|remove|history ID')}. To add a job, just ask me."
    try:
        job = editing.find(ctx.db, job_id, action, ctx.row, ctx.audience_shown)
        return _history(ctx, job) if action == "history" else editing.act(ctx.db, ctx.config, job, action, now())
    except JobError as error:
        return str(error)


def _listing(ctx: CommandContext) -> str | Answer:
    found = editing.visible_to(ctx.db, ctx.audience_shown)
    lines, buttons = [], []
    for job in found[:_MAX_LISTED]:
        about = editing.described(job)
        state = f"next {_local(ctx, job.next_due)}" if about["state"] == "active" else about["state"]
        state += job.paused_because and f", as {job.paused_because}"
        lines.append(f"- `{job.id}`: {label_of(about.get('text') or about['message'])}\n  {about['schedule']}; {state}")
    for job in [job for job in found if ctx.row.may_change(job)][:_MAX_WITH_BUTTONS]:
        actions = ["resume" if job.paused else "pause", "run", *([] if job.source == "file" else ["remove"])]
        buttons += [Button(f"{action.title()} {job.id}", f"/cron {action} {job.id}") for action in actions]
    if len(found) > _MAX_WITH_BUTTONS:
        lines.append(
            f"\nThere are {len(found)}. For any of them: {ctx.format_command('cron', 'pause|resume|run|remove ID')}"
        )
    fitting = tuple(button for button in buttons if len(button.command.encode()) <= 64)
    return Answer("\n".join(lines), fitting) if found else "No jobs here. Ask me to remind you of something."


def _local(ctx: CommandContext, moment: datetime | None) -> str:
    return f"{moment.astimezone(ctx.config.zone):%a %Y-%m-%d %H:%M}" if moment else "never"


def _history(ctx: CommandContext, job: JobRow) -> str:
    lines = [
        f"- {_local(ctx, row['dueAt'])}: {row['outcome']}{f' ×{count}' if (count := row['count']) > 1 else ''}"
        + (f", ${row['cost']:.4f}" if row["cost"] else "")
        + (", delivered" if row["delivered"] else ", not delivered" if row["delivery"] else "")
        for row in editing.history(ctx.db, job.id, _MAX_HISTORY)
    ]
    return "\n".join(lines) or f"{job.id} has not fired yet."
