"""Wakes a session when one of its background commands has ended, and the agent does not know yet."""

import asyncio
from dataclasses import replace

from gateway.agent.prompt import as_data, gateway_note
from gateway.backends.sandbox.command import Command
from gateway.config import API
from gateway.sessions.runs.resources import SessionTasks
from gateway.store import inbox
from gateway.store.database import Db
from gateway.store.envelope import JobFiring, Results
from gateway.store.tables import RunRow, SessionRow
from gateway.tools.tool import ToolContext

OUTPUT_CHARS = 3000
_COMMAND_CHARS = 200
_POLL_SECONDS = 0.5


class Watchers(SessionTasks):
    """One task for each background command whose end is still news, named by the command's id."""


def watch(context: ToolContext, command: Command) -> bool:
    """Wake the run's session when the command ends. Returns False if its answer would have no chat to go to."""
    run = context.caller.run
    if run.channel == API or not (run.answers_chat or isinstance(run.trigger, JobFiring)):
        return False
    context.resources.get(Watchers).start(run.session_key, command.id, _wake_at_end(context, command))
    return True


def unwatch(context: ToolContext, command: Command) -> None:
    context.resources.get(Watchers).cancel(context.caller.session.key, command.id)


async def _wake_at_end(context: ToolContext, command: Command) -> None:
    await command.ended.wait()
    if command.outcome == "stopped":
        return
    output = command.take_output()
    command.unread.add(output.encode())  # so that `process` still has all of it
    text = f"$ {context.redact(command.text)[:_COMMAND_CHARS]}\n{output[-OUTPUT_CHARS:].rstrip()}"
    more = " process has the output before this." if len(output) > OUTPUT_CHARS else ""
    note = (
        f"Your background command {command.id} has ended. {command.status}. Go on with what it was for, "
        f"and tell the chat, or reply NO_REPLY if that is of no interest.{more}\n{as_data('a command', text)}"
    )
    # A run that is at work may yet read the result, which cancels this task.
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        is_busy = await context.store.read(inbox.is_busy, context.caller.session.key)
        if not is_busy and await context.store.write(_queue, context.caller.run.id, command.id, note):
            return


def _queue(db: Db, run_id: str, command_id: str, note: str) -> bool:
    """Queue the note on the terms of the run that started the command. Returns False if its session is busy."""
    run = db.get(RunRow, run_id)
    session = db.get(SessionRow, run.session_key) if run else None
    if run is None or session is None or session.session_id != run.session_id or run.outcome == "cancelled":
        return True
    if inbox.is_busy(db, session.key):
        return False
    envelope = replace(run.envelope, trigger=Results(run.message_id, run.streaming))
    message = gateway_note(note).model_copy(update={"note": False})
    inbox.add(db, inbox.new_row(envelope, f"command:{run.id}:{command_id}", message))
    return True
