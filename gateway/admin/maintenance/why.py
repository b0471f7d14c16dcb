"""`baton why`: explains what became of each message, from its arrival through its run to its reply."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlmodel import and_, col, func, or_, select

from gateway.admin.maintenance.rewind import SET_ASIDE
from gateway.engine.inbound import bot_loops
from gateway.store import approvals, inbox, outbox, tasks
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db
from gateway.store.envelope import UserTurn
from gateway.store.tables import ArrivalRow, InboxRow, OutboxRow, PairingRow, RunRow, SessionRow
from gateway.util.clock import now


class Finding(NamedTuple):
    """What became of a message, why, and what to do about it."""

    status: str
    reason: str = ""
    advice: str = ""


def arrivals(db: Db, limit: int, place: str | None, user: str | None, **address: str | None) -> list[ArrivalRow]:
    """Return the latest arrivals, oldest first. `place` is a session key or CHANNEL[:CHAT[:THREAD]]."""
    conditions: list[Any] = [getattr(ArrivalRow, name) == value for name, value in address.items() if value]
    if user:
        conditions.append(or_(ArrivalRow.sender == user, col(ArrivalRow.sender).endswith(f":{user}", autoescape=True)))
    if place:
        conditions.append(_in_place(db, place))
    query = select(ArrivalRow).where(*conditions).order_by(col(ArrivalRow.sent_at).desc())
    # A platform may tell the time in whole seconds, and number its messages.
    query = query.order_by(func.length(ArrivalRow.source_id).desc(), col(ArrivalRow.source_id).desc())
    return list(db.exec(query.limit(limit)))[::-1]


def _in_place(db: Db, place: str) -> Any:
    if not place.startswith("agent:") and db.get(SessionRow, place) is None:
        channel, colon, chat = place.partition(":")  # a chat's id may have colons of its own
        is_there = or_(ArrivalRow.chat == chat, col(ArrivalRow.chat) + ":" + col(ArrivalRow.thread) == chat)
        return and_(ArrivalRow.channel == channel, is_there if colon else True)
    # A message that was refused or not addressed has no session, so it is found by where the others were written.
    ours = select(InboxRow.id).where(InboxRow.session_key == place, InboxRow.triggered_by(UserTurn))
    here = and_(InboxRow.channel == ArrivalRow.channel, InboxRow.chat == ArrivalRow.chat)
    same_thread = col(InboxRow.thread).is_not_distinct_from(ArrivalRow.thread)
    return ours.where(here, or_(same_thread, InboxRow.source_id == ArrivalRow.source_id)).exists()


@dataclass(frozen=True)
class Inquiry:
    db: Db
    is_running: bool

    def explain(self, arrival: ArrivalRow) -> dict[str, Any]:
        row = inbox.by_source(self.db, arrival.source_id)
        finding = self._follow(arrival, row) if arrival.fate in ("queued", "answered") else self._kept_out(arrival)
        where = {"channel": arrival.channel, "chat": arrival.chat, "thread": arrival.thread}
        work = {"sessionKey": row and row.session_key, "runId": row and row.run_id}
        return {"sentAt": arrival.sent_at, **where, "sender": arrival.sender, **finding._asdict(), **work}

    def _kept_out(self, arrival: ArrivalRow) -> Finding:
        if arrival.fate == "noted":
            return Finding("edit", arrival.reason)
        if arrival.reason.endswith("groupAllowFrom"):
            status = "not addressed" if arrival.fate == "overheard" else "refused"
            return Finding(status, arrival.reason, "To let them start runs there, add their id to that list.")
        if arrival.reason.endswith(" is blocked"):
            blocked = arrival.reason.removesuffix(" is blocked")
            return Finding("refused", f"{arrival.reason} by /block", f"To lift it, send /unblock {blocked} to the bot.")
        if arrival.reason == bot_loops.REASON:
            advice = (
                "This keeps two bots from answering each other for ever. A bot is answered again once a person has "
                f"been, or {bot_loops.QUIET_MINUTES} minutes after its last answer."
            )
            return Finding("rate-limited", arrival.reason, advice)
        if arrival.fate == "overheard":
            advice = f"Mention the bot or reply to it, or set channels.{arrival.channel}.requireMention to false."
            return Finding("not addressed", "requireMention is on", advice)
        if arrival.fate == "limited":
            return Finding("rate-limited", arrival.reason, "Wait a minute and send it again, or list them in members.")
        if arrival.fate == "refused":
            allow = ", or send /allow in the group" if "not in groups" in arrival.reason else ""
            advice = f"To let such messages in, change that under channels.{arrival.channel}{allow}."
            return Finding("refused", arrival.reason, advice)
        request = self.db.get(PairingRow, (arrival.channel, arrival.sender.partition(":")[2]))
        held = request and any(f"{arrival.channel}:{each.id}" == arrival.source_id for each in request.held)
        if request and held and request.accepted:
            return self._in_progress("queued", "the pairing was accepted")
        if request and held and request.expires_at > now():
            return Finding("waiting for pairing", arrival.reason, f"To let them in: baton pair {request.code}")
        return Finding("refused", f"{arrival.reason}; the pairing code has lapsed", "A new message gets a new code.")

    def _follow(self, arrival: ArrivalRow, row: InboxRow | None) -> Finding:
        run = self.db.get(RunRow, row.run_id) if row and row.run_id else None
        if run:
            return self._ended(run) if run.state == "ended" else self._live(run)
        if row and row.state != "done":
            behind = inbox.live_run(self.db, row.session_key)
            return self._in_progress("queued", f"behind run {behind.id}" if behind else "it waits for a free slot")
        if arrival.fate == "answered":
            reply = outbox.by_delivery_id(self.db, f"reply:{arrival.source_id}")
            reason = "the gateway answered it" if arrival.reason == "a command" else arrival.reason
            return self._undelivered(reply) or Finding("command", reason)
        if row and row.message.content:
            return Finding("stopped", "it was dropped before its turn", "Send it again.")
        return Finding("accepted", "the rest of its record was pruned, erased or left behind by a restore")

    def _in_progress(self, status: str, reason: str, advice: str = "Wait, or send /stop in the chat.") -> Finding:
        if self.is_running:
            return Finding(status, reason, advice)
        return Finding(status, "the gateway is not running", "Start it with `baton run`.")

    def _live(self, run: RunRow) -> Finding:
        if asked := approvals.waiting(self.db, ApprovalRow.run_id == run.id):
            advice = f"Send /approve {asked[0].id} or /deny {asked[0].id} to the bot."
            return self._in_progress("waiting for approval", f"of a call to {asked[0].call.name}", advice)
        if run.state == "parked":
            return self._for_children(run)
        return self._in_progress("running", f"{run.steps} steps so far")

    def _for_children(self, run: RunRow) -> Finding:
        return self._in_progress("waiting for children", f"{len(self._children(run))} not finished")

    def _children(self, run: RunRow) -> list[tasks.TaskRow]:
        started = tasks.unfinished(self.db, tasks.TaskRow.parent_run_id == run.id)
        return [task for task in started if task.state != "held"]

    def _ended(self, run: RunRow) -> Finding:
        reply = outbox.by_delivery_id(self.db, outbox.reply_id(run.id))
        stuck = self._undelivered(reply) or self._undelivered(outbox.given_up(self.db, run.id))
        if run.outcome == "cancelled":
            return Finding("stopped", "by /stop, loss of access or a restore", "Send it again.")
        if run.outcome not in ("ok", "silent"):
            notice = reply.text.partition("\n\n")[0] if reply else ""
            advice = f"Mend that and send it again. The log has more under run {run.id}."
            unsent = f" The chat was not told: {stuck.reason}. {stuck.advice}" if stuck else ""
            return Finding("failed", f"{run.outcome}: {notice}".removesuffix(": "), advice + unsent)
        if stuck:
            return stuck
        if self._children(run):
            return self._for_children(run)
        if run.outcome == "silent":
            return Finding("silent", "the agent chose not to reply", "If it should have, say so in its instructions.")
        return Finding("answered")

    def _undelivered(self, reply: OutboxRow | None) -> Finding | None:
        if reply and reply.dropped:
            return Finding("stopped", "its reply was dropped by /stop", "Send it again.")
        if reply is None or reply.state == "sent":
            return None
        retry = f"baton outbox retry {reply.id}"
        if reply.state == "failed":
            first = "If it never arrived" if reply.error == SET_ASIDE else "Mend that, then"
            return Finding("given up", reply.error or "", f"{first}: {retry}")
        ahead = outbox.next_in_chat(self.db, reply.channel, reply.chat) or reply
        reason = ahead.error or f"it is about to be sent, unless the channel {reply.channel} is off"
        advice = (
            f"It is tried again by itself. `baton doctor` checks the channel; to try now: baton outbox retry {ahead.id}"
        )
        return self._in_progress("stuck in the outbox", reason, advice)
