"""The life of a run in the store. Each function is part of one transaction."""

from collections.abc import Sequence
from itertools import takewhile

from gateway.agent.calls import interrupted, unanswered_calls
from gateway.agent.entries import AssistantMessage, Entry
from gateway.agent.loop import Ending
from gateway.agent.prompt import gateway_note
from gateway.clock import now
from gateway.store import inbox, outbox, transcript
from gateway.store.database import Db, hint
from gateway.store.tables import InboxRow, RunRow, SessionRow

MAX_RESUMES = 5


def reply_id(run: RunRow) -> str:
    return f"run:{run.id}"


def start(db: Db, session: SessionRow, first: InboxRow) -> RunRow:
    run = RunRow(**first.envelope(), session_id=session.session_id)
    db.add(run)
    take_messages(db, session, run)
    return run


def resume(db: Db, session: SessionRow, run: RunRow) -> bool:
    """False if the run has been ended instead, because it may be what brings the gateway down."""
    if run.resumes >= MAX_RESUMES:
        notice = (
            f"I gave up on this: the gateway restarted {MAX_RESUMES} times and the work got no further. "
            "Send it again, and if this repeats, the gateway's log will say why."
        )
        end(db, session, run, Ending("error", notice))
        return False
    run.resumes += 1
    return True


def joining(db: Db, run: RunRow) -> list[InboxRow]:
    """What the same sender has written at the same address, short of a command that must come between."""
    waiting = takewhile(lambda row: row.kind != "command", inbox.in_state(db, run.session_key, "pending"))
    terms = (run.sender, run.role, run.address, run.ceiling)
    return [
        row for row in waiting if row.kind == "message" and (row.sender, row.role, row.address, row.ceiling) == terms
    ]


def take_messages(db: Db, session: SessionRow, run: RunRow) -> list[Entry]:
    rows = joining(db, run)
    for row in rows:
        row.state, row.run_id = "taken", run.id
        append(db, session, run, row.message)
    return [row.message for row in rows]


def append(db: Db, session: SessionRow, run: RunRow, entry: Entry) -> None:
    transcript.append(db, session, run.id, entry)
    run.resumes = 0
    run.steps += isinstance(entry, AssistantMessage)


def end(db: Db, session: SessionRow, run: RunRow, ending: Ending) -> None:
    """The last entry, the reply and the inbox rows are committed as one, so a run is answered once."""
    text = ending.text
    if ending.reply is not None:
        append(db, session, run, ending.reply)
    else:
        entries = transcript.of_run(db, run.id)
        for call in unanswered_calls(entries):
            append(db, session, run, interrupted(call))
        append(db, session, run, gateway_note(_WHY_NO_ANSWER[ending.outcome]))
        if ending.outcome in ("limit", "timeout") and (partial := last_remark(entries)):
            text += f"\n\nWhere I had got to:\n\n{partial}"
    run.state, run.outcome, run.ended_at = "ended", ending.outcome, now()
    for row in inbox.in_state(db, session.key, "taken"):
        row.state = "done"
    outbox.post(db, reply_id(run), run.address, text)


_WHY_NO_ANSWER = {
    "cancelled": "The request above was stopped. Do not go on with it unless you are asked to.",
    "error": "The request above failed before it was answered.",
    "timeout": "The request above ran out of time before it was answered.",
    "limit": "The request above reached a limit before it was answered.",
}


def last_remark(entries: Sequence[Entry]) -> str:
    remarks = (entry.content for entry in reversed(entries) if isinstance(entry, AssistantMessage))
    return next((remark for remark in remarks if remark.strip()), "")


def cancel(db: Db, run: RunRow) -> None:
    """Take the session from whoever is running it, so that nothing they still do is written."""
    session = db.get_one(SessionRow, run.session_key)
    session.epoch += 1
    end(db, session, run, Ending("cancelled"))
    hint(db, "interrupt", run.id)
    hint(db, "session", session.key)
