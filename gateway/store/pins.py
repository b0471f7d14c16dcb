"""Rules pinned with /pin, which go into every request."""

import re
from collections.abc import Sequence

from sqlalchemy import String, bindparam
from sqlmodel import Field, Text, col, select

from gateway.agent.models import tokens
from gateway.routing import Role
from gateway.store import inbox
from gateway.store.database import Db
from gateway.store.tables import Row, SessionRow, WorkRow

MAX_TOKENS = 800
_THREAD_PART = re.compile(r":(thread|topic):[^:]+$")
_OWNERS_THREAD = re.compile(r"(agent:[^:]+:[^:]+):[^:]+:direct:[^:]+:(?:thread|topic):[^:]+")


class PinRow(Row, table=True):
    id: int | None = Field(default=None, primary_key=True)
    session_key: str = Field(index=True)
    audience: str
    text: str = Field(sa_type=Text)
    sender: str
    role: Role = Field(sa_type=String)


_OF_SESSIONS = (
    select(PinRow).where(col(PinRow.session_key).in_(bindparam("keys", expanding=True))).order_by(col(PinRow.id))
)


def group_key(session_key: str) -> str:
    """The key of the chat that a thread is in. Any other key stays as it is."""
    if owners := _OWNERS_THREAD.fullmatch(session_key):
        return owners[1]
    return _THREAD_PART.sub("", session_key)


def in_force(db: Db, session: SessionRow, chat_key: str | None = None) -> Sequence[PinRow]:
    """The pins that apply to a session: its own, its ancestors', its group's and, for a job, its chat's."""
    keys = [session.key, chat_key or "", *(each.key for each in inbox.ancestry(db, session.parent_key))]
    # A private thread's readers can all read its group.
    readable = (session.audience, group_key(session.audience))
    return [pin for pin in db.all(_OF_SESSIONS, keys=list({*keys, *map(group_key, keys)})) if pin.audience in readable]


def add(db: Db, session: SessionRow, asker: WorkRow, text: str) -> str | None:
    """Pin a rule. Returns the reason if it can't be pinned."""
    pinned = [pin.text for pin in in_force(db, session, asker.chat_key)]
    if text in pinned:
        return None
    if problem := _lack_of_room(pinned, text):
        return problem
    key = session.parent_key if session.is_side and session.parent_key else session.key  # a side session ends
    db.add(PinRow(session_key=key, audience=session.audience, text=text, sender=asker.sender, role=asker.role))
    return None


def reword(db: Db, pin: PinRow, text: str) -> str | None:
    """Change a rule, which keeps its place. Returns the reason if it can't be changed."""
    session = db.get(SessionRow, pin.session_key)
    others = [each.text for each in (in_force(db, session) if session else ()) if each.id != pin.id]
    if problem := _lack_of_room(others, text):
        return problem
    pin.text = text
    return None


def _lack_of_room(pinned: Sequence[str], text: str) -> str | None:
    used, size = sum(tokens.of_text(each) + 1 for each in pinned), tokens.of_text(text) + 1
    if used + size > MAX_TOKENS:
        return f"Pins may hold {MAX_TOKENS} tokens in all. {used} are used, and this has {size}."
    return None
