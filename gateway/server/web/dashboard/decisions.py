"""The approvals page: tool calls and pairing requests that wait for the owner."""

import json

from gateway.config import WEB
from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values, found
from gateway.sessions.runs.approvals import settle, shown_exactly
from gateway.store import access, approvals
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
    return "\n".join(shown_exactly(arguments).split("\n")[1:-1])


def page(db: Db, request: PageRequest) -> Values:
    skip = request.offset("older")
    return {
        "approvals": [(each, _arguments(each)) for each in approvals.waiting(db, ApprovalRow.expires_at > now())],
        "pairings": request.paged(access.waiting_pairings(db)[request.offset() :]),
        "audit": request.paged(approvals.audit(db, skip + PAGE + 1)[skip:], "older"),
    }


def decide(db: Db, request: PageRequest) -> str:
    approval, answer = found(db.get(ApprovalRow, request.text("id")), "request"), request.text("answer")
    if answer not in _ANSWERS:
        raise PageError(f"answer has to be one of {', '.join(_ANSWERS)}.")
    if approval.state != "asked" or approval.expires_at <= now():
        raise PageError(f"That request is closed ({'expired' if approval.state == 'asked' else approval.state}).", 409)
    approval.for_session = answer == "session"
    settle(db, approval, "denied" if answer == "deny" else "approved", f"{WEB}:owner")
    return _ANSWERS[answer].format(approval.call.name)


def pair(db: Db, request: PageRequest) -> str:
    as_owner = request.text("role") == "owner"
    pairing = found(access.accept_pairing(db, request.text("code"), as_owner=as_owner), "pairing request")
    notify(db, "pairing", None)
    return f"{pairing.name} is now {'the owner' if as_owner else f'a guest on {pairing.channel}'}."
