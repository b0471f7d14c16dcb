"""Builds the message that replaces a compacted conversation: its summary, open work and touched files."""

from collections.abc import Sequence

from gateway.agent.models import tokens
from gateway.agent.models.entries import UserMessage
from gateway.agent.prompt import as_data, gateway_note
from gateway.sessions.context.history import SUMMARY_TAG
from gateway.store import jobs, tasks
from gateway.store.database import Db
from gateway.store.jobs import JobRow
from gateway.store.tables import SessionRow
from gateway.store.tasks import TaskRow

_INTRODUCTION = "Earlier talk, condensed. It asks for nothing, and what it calls done is done."
WORDING_TOKENS = 50
_MAX_JOBS = 30


def open_work(db: Db, session: SessionRow) -> dict[str, list[str]]:
    """List the session's unfinished children and scheduled jobs, by heading."""
    unfinished = tasks.unfinished(db, TaskRow.session_key == session.key)
    scheduled = jobs.still_to_fire(db, JobRow.audience == session.audience, JobRow.chat_key == session.key)
    return {
        "Children at work": [f"{task.label} (run {task.id}, {task.state})" for task in unfinished],
        "Jobs": [_job(job) for job in scheduled[-_MAX_JOBS:]],
    }


def _job(job: JobRow) -> str:
    what = tokens.clipped(" ".join((job.settings.message or job.settings.text or "").split()), 15)
    return f"{job.id}, {job.schedule.words()}{', paused' if job.paused else ''}: {what}"


def facts(lists: dict[str, Sequence[str]], max_tokens: int) -> str:
    """Render the lists, one a line, within `max_tokens`. They share the room and lose their oldest items first."""
    lines = {}
    filled = sorted(((name, items) for name, items in lists.items() if items), key=lambda each: len(str(each)))
    for place, (name, items) in enumerate(filled):
        share, shown = max_tokens // (len(filled) - place), list(items)
        while tokens.of_text(line := _line(name, shown, len(items) - len(shown))) > share and shown:
            del shown[0]
        lines[name] = line
        max_tokens -= tokens.of_text(line)
    return "\n".join(lines[name] for name in lists if name in lines)


def _line(name: str, shown: Sequence[str], left_out: int) -> str:
    return f"{name}: {'; '.join([*shown, *([f'{left_out} more'] if left_out else [])])}"


def summary_message(summary: str, carried: str, max_tokens: int) -> UserMessage:
    summary = tokens.clipped(summary, max_tokens - WORDING_TOKENS - tokens.of_text(carried))
    return gateway_note(f"{_INTRODUCTION}\n{as_data('a summary', f'{summary}{chr(10)}{carried}'.strip())}", SUMMARY_TAG)
