"""Carries into a restored store what must last of the one that it replaces: names, cursors, costs and open work."""

from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

from sqlmodel import col, delete, select

from gateway.admin.maintenance.rewind import cursors_at
from gateway.admin.maintenance.store_reader import StoreReader, sent_between
from gateway.server.renaming import folders as renamed_folders
from gateway.server.renaming import rows as renamed_rows
from gateway.store import inbox, jobs, outbox
from gateway.store.database import Db
from gateway.store.envelope import HookCall, UserTurn
from gateway.store.jobs import FiringRow
from gateway.store.tables import (
    CHAT_KINDS,
    ArrivalRow,
    BotRow,
    CallRow,
    ChannelStateRow,
    InboxRow,
    OutboxRow,
    RunRow,
    SessionRow,
    new_id,
)
from gateway.util.clock import now

_UNANSWERED = (col(InboxRow.state).in_(("pending", "claimed", "taken")), InboxRow.kind == "message")


def follow_renames(db: Db, replaced: StoreReader, folder: Path) -> dict[str, str]:
    """Give each bot the name that it has in the replaced store, whose rows could not be matched otherwise."""
    names = {row.fingerprint: row.channel for row in replaced.rows(BotRow)}
    known = {row.channel: names.get(row.fingerprint, row.channel) for row in db.exec(select(BotRow))}
    for channel in set(db.exec(select(ArrivalRow.channel).distinct())) - set(known):  # format 0002 records no bots
        heard = select(ArrivalRow).where(ArrivalRow.channel == channel).order_by(col(ArrivalRow.sent_at).desc())
        last = db.exec(heard.limit(1)).one()
        then = replaced.rows(ArrivalRow, sent_between(last.sent_at, last.sent_at))
        same = [row.channel for row in then if row.source_id.partition(":")[2] == last.source_id.partition(":")[2]]
        known[channel] = same[0] if same and channel not in same else channel
    moves = {old: new for old, new in known.items() if old != new}
    if not moves or len(set(known.values())) < len(known):
        return {}
    renamed_folders.pack(folder, renamed_rows.sessions_of(db, moves), moves)
    renamed_rows.rename(db, moves)
    renamed_folders.unpack(folder)
    return moves


def keep_cursors(db: Db, replaced: StoreReader) -> bool:
    """Take the channels' cursors from the replaced store, so that what it never took in is caught up on."""
    rows = replaced.rows(ChannelStateRow)
    if ChannelStateRow in replaced.unread:
        return False
    known = set(cursors_at(rows, replaced.rows(BotRow), now()))
    db.exec(delete(ChannelStateRow).where(col(ChannelStateRow.channel).in_(known)))
    db.add_all(row for row in rows if row.channel in known)
    return True


def keep_spending(db: Db, replaced: StoreReader, at: datetime) -> None:
    """Take over the cost of recent model calls, so that a budget which is spent stays spent."""
    is_recent = CallRow.day >= (at - timedelta(days=1)).date().isoformat()  # today, in any time zone
    known = {(call.run_id, call.created_at): call for call in db.exec(select(CallRow).where(is_recent))}
    for call in replaced.rows(CallRow, is_recent):
        call.id = None
        kept = known.get((call.run_id, call.created_at), call)
        if (call.cost or 0) > (kept.cost or 0):  # it was under way during the backup
            kept.cost = call.cost
        db.add(kept)


def keep_hooks(db: Db, replaced: StoreReader) -> Counter[str]:
    """Take over the webhooks that were accepted and not answered, as nobody sends them again. Each starts afresh."""
    rows = replaced.rows(InboxRow, *_UNANSWERED, InboxRow.triggered_by(HookCall))
    for row in rows:
        inbox.open_session(db, row.session_key, agent_id=row.trigger_agent or "", kind="hook", audience=row.audience)
        fired = jobs.firing(db, FiringRow.id == row.source_id) or FiringRow(
            id=row.source_id, job_id=row.session_key, due_at=row.created_at, trigger_id=row.trigger_id
        )
        fired.outcome, fired.run_id = None, new_id()
        db.add(fired)
        if row.fallback:  # the whole body, once a run has cut the message's and saved the rest in scratch/
            row.message = row.message.model_copy(update={"attached": row.fallback, "tag": ""})
        _queue_again(db, row, fired.run_id)
    accepted = replaced.rows(FiringRow, col(FiringRow.id).startswith("hook:"), col(FiringRow.outcome).is_(None))
    lost = {fired.id for fired in accepted} - {row.source_id for row in rows}
    return Counter({"webhooks that were still to be answered": len(rows), "webhooks whose body is lost": len(lost)})


def _queue_again(db: Db, row: InboxRow, run_id: str | None) -> None:
    """Queue a row of the replaced store, in place of the backup's if it was already waiting then."""
    db.exec(delete(InboxRow).where(col(InboxRow.source_id) == row.source_id))
    again = inbox.new_row(row.envelope, row.source_id, row.message, attachments=row.attachments, run_id=run_id)
    again.created_at = row.created_at
    inbox.add(db, again)


def keep_unanswered(db: Db, replaced: StoreReader) -> Counter[str]:
    """Take over the messages that a damaged store acknowledged but never acted on, and the replies it never sent."""
    done: Counter[str] = Counter()
    begun = {run.id for run in replaced.rows(RunRow, col(RunRow.state).in_(("running", "parked"))) if run.steps}
    for row in replaced.rows(InboxRow, *_UNANSWERED, InboxRow.triggered_by(UserTurn)):
        session = db.get(SessionRow, row.session_key) or _session_for(db, replaced, row)
        if session and row.run_id not in begun:
            _queue_again(db, row, run_id=None)
            done["messages that were still to be answered"] += 1
    for reply in replaced.rows(OutboxRow, OutboxRow.state == "pending"):
        if outbox.by_delivery_id(db, reply.delivery_id) is None:
            reply.id = None
            db.add(reply)
            done["replies that were still to be sent"] += 1
    return done


def _session_for(db: Db, replaced: StoreReader, row: InboxRow) -> SessionRow | None:
    for was in replaced.rows(SessionRow, SessionRow.key == row.session_key):
        if was.kind in CHAT_KINDS and not was.is_side:
            return inbox.open_session(db, was.key, agent_id=was.agent_id, kind=was.kind, audience=was.audience)
    return None
