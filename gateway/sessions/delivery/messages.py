"""Follows what the `message` tool has queued for another chat, and tells both sessions what became of it."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.agent.models import tokens
from gateway.agent.prompt import as_data, gateway_note
from gateway.agent.tool import as_json
from gateway.store import inbox, outbox
from gateway.store.database import Db
from gateway.store.envelope import Envelope, Lineage, Principal, Results
from gateway.store.scopes import OutOfScope
from gateway.store.tables import OutboxRow, RunRow, SessionRow

WAIT_KIND = "delivery"
_NOTED_TOKENS = 2000
_PENDING = "It has not arrived yet. It stays queued, and this chat is told if it fails. Do not send it again."


def _failure(row: OutboxRow) -> str | None:
    if row.dropped:
        return "it was dropped from the outbox"
    if row.state != "failed":
        return None
    return f"{row.error} (only its start arrived)" if row.receipts else row.error


def content_of(row: OutboxRow) -> str:
    return f"[the file {row.file_name}]" if row.file_name else tokens.clipped(row.text, _NOTED_TOKENS)


def outcome(db: Db, delivery_ids: Sequence[str], *, is_due: bool) -> str | None:
    """Return the tool's result. While something is still queued, that is None unless the answer `is_due`."""
    rows = list(filter(None, (outbox.by_delivery_id(db, each) for each in delivery_ids)))
    parts = {row.file_name or "text": row for row in rows}
    failed = {name: reason for name, row in parts.items() if (reason := _failure(row))}
    queued = [row for row in rows if row.state == "pending" and not row.dropped]
    if queued and not is_due:
        return None
    if len(rows) < len(delivery_ids):
        return as_json({"status": "failed", "error": "it was deleted from the outbox"})
    if failed:
        others = {name: row.state for name, row in parts.items() if name not in failed}
        error = "; ".join(f"{name}: {reason}" if len(rows) > 1 else reason for name, reason in failed.items())
        return as_json({"status": "failed", "error": error} | ({"others": others} if others else {}))
    if queued:
        why = {"reason": queued[0].error} if queued[0].error else {}
        return as_json({"status": "pending", **why, "note": _PENDING})
    return as_json({"status": "sent"})


def concluded(db: Db, row: OutboxRow) -> None:
    """Note a sent row in the receiving session, and tell its sender. Call this with the row's change of state."""
    if db.held:  # the run may be giving up its wait just now
        raise OutOfScope("a message between two sessions")
    if (run := db.get(RunRow, row.run_id)) is None:
        return
    failure, session = _failure(row), db.get(SessionRow, row.chat_key)
    if session and not failure and session.key != run.session_key:
        sent = as_data("a message", content_of(row))
        note = gateway_note(f"You sent this to the chat from another conversation:\n{sent}")
        principal = Principal(run.sender, run.role, session.audience)
        lineage = Lineage(run.trigger_id, run.trigger_agent, session.key)
        envelope = Envelope(session.key, row.address, principal, lineage, Results(None, streaming=False))
        inbox.add(db, inbox.new_row(envelope, row.delivery_id, note, kind="note"))
    if any(row.delivery_id in wait.ids for wait in inbox.waits_of(db, run)):
        inbox.wake(db, run)
    elif failure and not inbox.by_source(db, source_id := f"{row.delivery_id}:failed"):
        what = f"The file {row.file_name} for" if row.file_name else "The message to"
        notice = f"{what} `{row.channel}:{row.chat}` was not delivered: {failure}"
        outbox.post(db, source_id, run.address, notice)
        envelope = replace(run.envelope, session_key=run.chat_key or run.session_key)
        inbox.add(db, inbox.new_row(envelope, source_id, gateway_note(notice), kind="note"))
