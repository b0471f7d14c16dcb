"""The memory page: what an agent carries into its requests for one audience, and the actions on its pins."""

from datetime import datetime

from sqlmodel import col, func, select

from gateway.backends.workspace import changes
from gateway.config import WEB
from gateway.server.web.dashboard import decisions, documents
from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values, found
from gateway.store import inbox, pins
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db
from gateway.store.pins import PinRow
from gateway.store.tables import CHAT_KINDS, SessionRow, WorkRow

_AUDIENCES = 200


def _main_key(request: PageRequest) -> str:
    return f"agent:{request.agent().id}:{request.config.session.main_key}"


def _chat_key(db: Db, request: PageRequest) -> str | None:
    """The session in which a new pin goes: the audience's own chat with the agent, and none of its threads."""
    if (audience := documents.audience(request)) == "owner":
        return _main_key(request)
    theirs = select(SessionRow.key).filter_by(audience=audience, agent_id=request.agent().id, parent_key=None)
    return min(db.exec(theirs.where(col(SessionRow.kind).in_(CHAT_KINDS))), key=len, default=None)


def page(db: Db, request: PageRequest) -> Values:
    agent, audience = request.agent().id, documents.audience(request)
    chats = select(SessionRow.audience).where(col(SessionRow.kind).in_(CHAT_KINDS)).group_by(SessionRow.audience)
    latest = db.exec(chats.order_by(func.max(SessionRow.updated_at).desc()).limit(_AUDIENCES))
    own = (PinRow.audience == audience, col(PinRow.session_key).startswith(f"agent:{agent}:", autoescape=True))
    files = [(each, each.path.stat().st_size if each.path.is_file() else None) for each in documents.listed(request)]
    standing = [each for each in changes.read(documents.home(request)) if not each.undone_by]
    return {
        "agent": agent,
        "audience": audience,
        "audiences": list(dict.fromkeys(["owner", *latest, audience])),
        "memory": request.paged([each for each in files if each[0].kind == "memory"][request.offset() :][: PAGE + 1]),
        "persona": [each for each in files if each[0].kind != "memory"],
        "in_force": changes.persona_names(documents.home(request)),
        "pins": db.exec(select(PinRow).where(*own).order_by(col(PinRow.id))).all(),
        "can_pin": _chat_key(db, request) is not None,
        "proposals": decisions.waiting(db, col(ApprovalRow.digest).is_not(None)),
        "changes": [(each, datetime.fromisoformat(each.at)) for each in {c.name: c for c in standing}.values()],
    }


def pin(db: Db, request: PageRequest) -> str:
    action, text = request.choice("action", ("add", "update", "remove")), request.redact(request.text("text"))
    text = text.replace("\r\n", "\n")
    if action != "remove" and not text:
        raise PageError("Write the rule first.")
    if action == "add":
        return _add(db, request, text)
    row = found(db.get(PinRow, request.number("id")), "pin")
    # A new pin may have been given the id of one that was removed.
    if request.text("was").split() != request.redact(row.text).split() and text != row.text:
        raise PageError("That pin has changed since you saw it. Copy your text, and reload the page.", 409)
    if action == "remove":
        db.delete(row)
        return "Unpinned."
    if problem := pins.reword(db, row, text):
        raise PageError(problem, 409)
    return "Saved the pin."


def _add(db: Db, request: PageRequest, text: str) -> str:
    key = found(_chat_key(db, request), "chat with this agent")
    main = {"agent_id": request.agent().id, "kind": "main", "audience": "owner"}
    session = db.get(SessionRow, key) or inbox.open_session(db, key, **main)
    owner = WorkRow(
        channel=WEB, chat=session.agent_id, session_key=key, audience="owner", sender=f"{WEB}:owner", role="owner"
    )
    if problem := pins.add(db, session, owner, text):
        raise PageError(problem, 409)
    return "Pinned."
