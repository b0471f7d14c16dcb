"""Starts and closes a run in the store, with its inbox rows and entries. The caller holds the transaction."""

from collections.abc import Sequence
from itertools import takewhile

from gateway.agent.calls import interrupted, unanswered_calls
from gateway.agent.models.entries import AssistantMessage, Entry
from gateway.agent.prompt import gateway_note
from gateway.agent.result import RunResult
from gateway.store import inbox, states, transcript, usage
from gateway.store.database import Db
from gateway.store.envelope import Fold, HookCall, JobFiring, SessionCommand, UserTurn
from gateway.store.tables import InboxRow, RunRow, SessionRow, new_id

_WHY_NO_ANSWER = {
    "cancelled": "The request above was stopped. Do not go on with it unless you are asked to.",
    "error": "The request above failed before it was answered.",
    "timeout": "The request above ran out of time before it was answered.",
    "limit": "The request above reached a limit before it was answered.",
}


def start(db: Db, session: SessionRow, first: InboxRow) -> RunRow:
    # A hook's own session has its audience's name. Those of its pull requests go on from event to event.
    if isinstance(first.trigger, JobFiring | HookCall) and (session.kind == "cron" or session.key == session.audience):
        session.start_afresh()
    run = RunRow.of(first.envelope, id=first.run_id or new_id(), session_id=session.session_id)
    db.insert(run, watch=True)
    session.channel = run.channel
    states.claim(db, first, run)
    if first.call:  # the loop finds it unanswered, as if the model had just made it
        states.take(db, first, run)
        for entry in (first.message, AssistantMessage.of(calls=(first.call,))):
            append(db, session, run, entry)
    return run


def joining(db: Db, run: RunRow) -> list[InboxRow]:
    """The pending rows that join a run: those meant for it, and its sender's messages there up to the next command."""
    pending = inbox.in_state(db, run.session_key, "pending")
    before_command = list(takewhile(_is_no_command, pending))
    terms = ("message", run.sender, run.role, run.address, run.ceiling)
    turns = (row for row in before_command if isinstance(row.trigger, UserTurn))
    added = [row for row in turns if (row.kind, row.sender, row.role, row.address, row.ceiling) == terms]
    if not added or not run.answers_chat:
        return [row for row in pending if row.run_id == run.id]
    # A note that was shown before they wrote may be what they are answering.
    return [row for row in before_command[: before_command.index(added[-1]) + 1] if row.kind == "note" or row in added]


def _is_no_command(row: InboxRow) -> bool:
    return row.kind == "note" or (row.kind == "message" and not isinstance(row.trigger, Fold | SessionCommand))


def take(db: Db, run: RunRow, *, join: bool = True) -> list[InboxRow]:
    """Mark the run's waiting inbox rows as taken, and return them to be added to the transcript."""
    rows = [*inbox.in_state(db, run.session_key, "claimed"), *(joining(db, run) if join else ())]
    for row in rows:
        states.take(db, row, run)
        if isinstance(row.trigger, UserTurn) and row.kind == "message":  # each message brings a budget of its own
            run.trigger_id = row.trigger_id
    return rows


def append(db: Db, session: SessionRow, run: RunRow, entry: Entry) -> None:
    transcript.append(db, session, run.id, entry)
    run.resumes = 0
    run.steps += isinstance(entry, AssistantMessage)


def close(db: Db, session: SessionRow, run: RunRow, result: RunResult) -> list[InboxRow]:
    """End the run with a valid transcript, and return the inbox rows that it has answered."""
    if result.reply is not None:
        append(db, session, run, result.reply)
    elif result.outcome in _WHY_NO_ANSWER and not isinstance(run.trigger, Fold | SessionCommand):
        for call in unanswered_calls(transcript.of_run(db, run.id)):
            append(db, session, run, interrupted(call))
        for row in take(db, run, join=False):
            # A hook's body is not yet marked as data.
            append(
                db, session, run, row.message if row.from_person else row.message.model_copy(update={"attached": ""})
            )
        append(db, session, run, gateway_note(_WHY_NO_ANSWER[result.outcome], "ending"))
    for wait in () if result.reply else inbox.waits_of(db, run):
        db.delete(wait)
    if not result.succeeded:
        usage.release(db, run.id)
    states.end_run(db, run, result.outcome)
    return finish_rows(db, session.key, run.id)


def finish_rows(db: Db, session_key: str, run_id: str) -> list[InboxRow]:
    """Mark as done all that is meant for a run, which need not have started."""
    rows = [row for row in inbox.in_state(db, session_key, "pending", "claimed", "taken") if row.run_id == run_id]
    for row in rows:
        states.finish(db, row)
    return rows


def replies(entries: Sequence[Entry]) -> list[AssistantMessage]:
    return [entry for entry in entries if isinstance(entry, AssistantMessage)]
