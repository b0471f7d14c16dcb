from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from gateway.cli.shared import ConfigOption, JsonOption, config_of, fail, print_rows, to_json, transaction
from gateway.config import Config, ConfigError, load_config
from gateway.config.schedule import ScheduleError, parse
from gateway.sessions.runs.jobs import editing
from gateway.sessions.runs.jobs.editing import JobError, described, sync_file
from gateway.store import jobs
from gateway.store.database import Db
from gateway.store.tables import new_id
from gateway.util.clock import machine_zone, now

app = typer.Typer(no_args_is_help=True)


@contextmanager
def _job_transaction(config: Config) -> Iterator[Db]:
    """Open a write transaction with the file's jobs copied to the store, as no gateway may have started yet."""
    try:
        with transaction(config, write=True) as db:
            sync_file(db, config, now())
            yield db
    except JobError as error:
        fail(str(error))


@app.command("list")
def list_jobs(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the jobs that are still to fire."""
    config = config_of(config_path)
    with _job_transaction(config) as db:
        found = jobs.still_to_fire(db)
    rows = [
        described(job)
        | {"nextDue": job.next_due, "source": job.source, "sender": job.sender}
        | {"channel": job.channel, "chat": job.chat_label, "thread": job.thread}
        for job in found
    ]
    print_rows(config, rows, ["id", "state", "nextDue", "schedule", "source", "channel", "chat"], as_json, "No jobs.")


@app.command()
def add(
    name: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: one is made up.")] = None,
    job_id: Annotated[str | None, typer.Option("--id", hidden=True)] = None,
    schedule: Annotated[str | None, typer.Option(help="Five cron fields, or @daily and its kin.")] = None,
    every: Annotated[str | None, typer.Option(help="An interval such as 30m.")] = None,
    at: Annotated[
        str | None, typer.Option(help="A date and time, such as '5 Jan 2027 9am', or a delay such as 20m.")
    ] = None,
    timezone: Annotated[str | None, typer.Option(help="Default: the file's.")] = None,
    message: Annotated[str | None, typer.Option(help="What the agent is asked.")] = None,
    text: Annotated[str | None, typer.Option(help="Sent as it is, with no model call.")] = None,
    agent: Annotated[str | None, typer.Option(help="Default: the receiving chat's.")] = None,
    channel: Annotated[str | None, typer.Option(help="With --chat. Default: the owner's direct chat.")] = None,
    chat: str | None = None,
    thread: str | None = None,
    session: Annotated[str | None, typer.Option(help="isolated, or chat for the receiving chat's own.")] = None,
    catch_up: Annotated[str | None, typer.Option(help="Default: 1h.")] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a job of the owner's."""
    config = config_of(config_path)
    if (channel in config.channels and not chat) or (not channel and (chat or thread)):
        fail("Give --channel and --chat together.")
    fields = {"id": name or job_id or f"job-{new_id()[:4]}", "schedule": schedule, "every": every, "at": at}
    fields |= {"timezone": timezone, "message": message, "text": text, "agent_id": agent, "session": session}
    with _job_transaction(config) as db:
        settings = editing.checked_for_owner(config, fields | {"catch_up": catch_up}, channel, chat, thread)
        job = editing.described(editing.add(db, config, settings, now()))
    typer.echo(to_json(job) if as_json else "\n".join([f"Added {job['id']}: {job['schedule']}", *job["next"]]))


def _add_job_command(action: str, help_text: str) -> None:
    @app.command(action, help=help_text)
    def command(job_id: Annotated[str, typer.Argument(metavar="ID")], config_path: ConfigOption = None) -> None:
        config = config_of(config_path)
        with _job_transaction(config) as db:
            outcome = editing.act(db, config, editing.find(db, job_id, action), action, now())
        typer.echo(outcome)


_add_job_command("remove", "Remove a job, and cancel a firing that is under way.")
_add_job_command("pause", "Keep a job from firing.")
_add_job_command("resume", "Let a paused job fire again.")
_add_job_command("run", "Fire a job now. The gateway does the work.")


@app.command()
def history(
    job_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A job, or hook:<id>. Default: all.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List firings, the newest first."""
    config = config_of(config_path)
    with _job_transaction(config) as db:
        rows = editing.history(db, job_id, limit)
        if job_id and not rows and job_id not in [f"hook:{hook.id}" for hook in config.hooks]:
            editing.find(db, job_id, "history")
    columns = ["jobId", "dueAt", "outcome", "count", "cost", "delivered", "detail"]
    print_rows(config, rows, columns, as_json, "Nothing has fired yet.")


@app.command("next")
def next_times(
    expression: str,
    timezone: Annotated[str | None, typer.Option(help="Default: the file's, or the machine's.")] = None,
    after: Annotated[str | None, typer.Option(help="An ISO time. Default: now.")] = None,
    count: Annotated[int, typer.Option(min=1, max=10_000)] = 5,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print when a cron expression fires. It needs no config."""
    try:
        zone = timezone or _default_zone(config_path)
        schedule = parse(schedule=expression, every=None, at=None, zone=zone, now=now())
    except ScheduleError as error:
        fail(str(error))
    try:
        start = datetime.fromisoformat(after.upper()) if after else now()
        due: datetime | None = start if start.tzinfo else start.replace(tzinfo=ZoneInfo(schedule.zone))
        times: list[str] = []
        while due and len(times) < count and (due := schedule.next_after(due, due)):
            times.append(due.astimezone(ZoneInfo(schedule.zone)).isoformat())
    except (ValueError, OverflowError):
        fail(f"--after {after} is not a time. Write one like 2027-01-05T09:00.")
    typer.echo(to_json(times) if as_json else "\n".join(times))


def _default_zone(path: Path | None) -> str:
    try:
        return str(load_config(path).zone)
    except ConfigError:
        return str(machine_zone())
