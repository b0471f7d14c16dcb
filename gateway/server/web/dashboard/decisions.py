"""The approvals page: tool calls and pairing requests that wait for the owner."""

import json
from typing import Any

from channels.types import Address
from gateway.config import WEB
from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values, found
from gateway.sessions.runs import revoke
from gateway.sessions.runs.approvals import settle, shown_exactly
from gateway.store import access, approvals, outbox, speakers
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db, notify
from gateway.util.clock import now

_ANSWERS = {"once": "Allowed {} once.", "session": "Allowed {} for this session.", "deny": "Denied {}."}


def count(db: Db) -> int:
    return len(approvals.waiting(db, ApprovalRow.expires_at > now())) + len(access.waiting_pairings(db))


def _arguments(approval: ApprovalRow) -> str:
    """Format a call's arguments as a chat shows them, with hidden characters spelled out, but with no fence."""
    try:
        arguments = dict(json.loads(approval.call.arguments))
    except (ValueError, TypeError):
        arguments = {"arguments": approval.call.arguments}
    return "\n".join((approval.diff or shown_exactly(arguments)).split("\n")[1:-1])


def waiting(db: Db, *conditions: Any) -> list[tuple[ApprovalRow, str]]:
    """List the open requests, each with the arguments or the change to show."""
    return [(each, _arguments(each)) for each in approvals.waiting(db, ApprovalRow.expires_at > now(), *conditions)]


def page(db: Db, request: PageRequest) -> Values:
    skip = request.offset("older")
    return {
        "approvals": waiting(db),
        "pairings": request.paged(access.waiting_pairings(db)[request.offset() :]),
        "audit": request.paged(approvals.audit(db, skip + PAGE + 1)[skip:], "older"),
    }


def decide(db: Db, request: PageRequest) -> str:
    approval, answer = found(db.get(ApprovalRow, request.text("id")), "request"), request.choice("answer", _ANSWERS)
    if approval.state != "asked" or approval.expires_at <= now():
        raise PageError(f"That request is closed ({'expired' if approval.state == 'asked' else approval.state}).", 409)
    approval.for_session = answer == "session"
    settle(db, approval, "denied" if answer == "deny" else "approved", f"{WEB}:owner")
    return _ANSWERS["once" if answer == "session" and approval.digest else answer].format(approval.call.name)


def pair(db: Db, request: PageRequest) -> str:
    as_owner = request.text("role") == "owner"
    pairing = found(access.accept_pairing(db, request.text("code"), as_owner=as_owner), "pairing request")
    notify(db, "pairing", None)
    return f"{pairing.name} is now {'the owner' if as_owner else f'a guest on {pairing.channel}'}."


def refuse(db: Db, request: PageRequest) -> str:
    asking = (each for each in access.waiting_pairings(db) if each.code == request.text("code"))
    pairing = found(next(asking, None), "pairing request")
    if request.text("block"):
        sender = f"{pairing.platform}:{pairing.user_id}"
        speakers.note(db, Address(pairing.channel, pairing.user_id), sender, pairing.name)  # to name them in the list
        revoke.block(db, request.config, pairing.channel, pairing.user_id)
        return f"Blocked {pairing.name}."
    for last in pairing.held[-1:]:
        outbox.post(db, f"refused:{pairing.code}", last.address, "The owner has declined your request.", answers=last)
    revoke.refuse_pairing(db, pairing, "the owner refused their pairing request")
    return f"Refused {pairing.name}."
