"""What waits for the owner's word: calls to approve, and people to let in."""

import json

from gateway.config import WEB
from gateway.server.web.dashboard.page_request import PAGE, PageRequest, Problem, Values, found
from gateway.sessions.runs.approvals import settle, shown_exactly
from gateway.store import access, approvals
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db, notify
from gateway.util.clock import now

_ANSWERS = {"once": "Allowed {} once.", "session": "Allowed {} for this session.", "deny": "Denied {}."}


def count(db: Db) -> int:
    return len(approvals.waiting(db, ApprovalRow.expires_at > now())) + len(access.waiting_pairings(db))


def _arguments(approval: ApprovalRow) -> str:
    """As a chat shows them, with hidden characters spelled out, but without the code fence."""
    try:
        arguments = dict(json.loads(approval.call.arguments))
    except (ValueError, TypeError):
        arguments = {"arguments": approval.call.arguments}
    return "\n".join(shown_exactly(arguments).split("\n")[1:-1])


def page(db: Db, visit: PageRequest) -> Values:
    skip = visit.offset("older")
    return {
        "approvals": [(each, _arguments(each)) for each in approvals.waiting(db, ApprovalRow.expires_at > now())],
        "pairings": visit.paged(access.waiting_pairings(db)[visit.offset() :]),
        "audit": visit.paged(approvals.audit(db, skip + PAGE + 1)[skip:], "older"),
    }


def decide(db: Db, visit: PageRequest) -> str:
    approval, answer = found(db.get(ApprovalRow, visit.text("id")), "request"), visit.text("answer")
    if answer not in _ANSWERS:
        raise Problem(f"answer has to be one of {', '.join(_ANSWERS)}.")
    if approval.state != "asked" or approval.expires_at <= now():
        raise Problem(f"That request is closed ({'expired' if approval.state == 'asked' else approval.state}).", 409)
    approval.for_session = answer == "session"
    settle(db, approval, "denied" if answer == "deny" else "approved", f"{WEB}:owner")
    return _ANSWERS[answer].format(approval.call.name)


def pair(db: Db, visit: PageRequest) -> str:
    as_owner = visit.text("role") == "owner"
    request = found(access.accept_pairing(db, visit.text("code"), as_owner=as_owner), "pairing request")
    notify(db, "pairing", None)
    return f"{request.name} is now {'the owner' if as_owner else f'a guest on {request.channel}'}."
