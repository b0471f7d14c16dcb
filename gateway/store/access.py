"""Grants, pairing requests and the record of arrivals."""

import secrets
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sqlalchemy import bindparam
from sqlmodel import col, delete, or_, select

from gateway.routing import Grants, Origin
from gateway.store import blocks
from gateway.store.database import Db
from gateway.store.tables import ArrivalRow, ChatMoveRow, Disposition, GrantRow, PairingRow
from gateway.util.clock import now

PAIRING_LIFETIME = timedelta(hours=1)
_CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"  # none that look alike
_GRANTS_OF = select(GrantRow).where(col(GrantRow.subject).in_(bindparam("subjects", expanding=True)))
_SETTLED = select(PairingRow).where(or_(PairingRow.accepted, col(PairingRow.expires_at) <= bindparam("now")))


def grant_rows(db: Db, subjects: Collection[str] | None = None) -> Sequence[GrantRow]:
    return db.exec(select(GrantRow)).all() if subjects is None else db.all(_GRANTS_OF, subjects=list(subjects))


def with_other_ids(db: Db, subject: str) -> set[str]:
    """The id, with a moved group's old or new one. The group may have been allowed under either."""
    moves = db.exec(select(ChatMoveRow).where(or_(ChatMoveRow.old == subject, ChatMoveRow.new == subject)))
    return {subject, *(chat for move in moves for chat in (move.old, move.new))}


def grants(db: Db, subjects: Collection[str] | None = None) -> Grants:
    rows = grant_rows(db, subjects)
    return Grants(
        owners=frozenset(f"{row.scope}:{row.subject}" for row in rows if row.kind == "owner"),
        people=frozenset((row.scope, row.subject) for row in rows if row.kind == "person"),
        groups=frozenset((row.scope, row.subject) for row in rows if row.kind == "group"),
        blocked=frozenset((row.scope, row.subject) for row in blocks.rows(db, subjects)),
    )


def grants_for(db: Db, origin: Origin) -> Grants:
    """All that is stored about one message's sender and place."""
    return grants(db, {*origin.sender_ids, *origin.chat_ids, *filter(None, (origin.thread, origin.space))})


def owners(db: Db) -> list[str]:
    """The accounts that were linked with --owner, oldest first."""
    rows = db.exec(select(GrantRow).where(GrantRow.kind == "owner").order_by(col(GrantRow.created_at)))
    return [f"{row.scope}:{row.subject}" for row in rows]


def open_pairing(db: Db, channel: str, platform: str, user_id: str, name: str) -> PairingRow:
    forget_expired_pairings(db)
    pairing = db.get(PairingRow, (channel, user_id))
    if pairing is None:
        code = "".join(secrets.choice(_CODE_LETTERS) for _ in range(8))
        expires_at = now() + PAIRING_LIFETIME
        pairing = PairingRow(
            channel=channel, user_id=user_id, platform=platform, name=name, code=code, expires_at=expires_at
        )
        db.add(pairing)
    return pairing


def waiting_pairings(db: Db) -> Sequence[PairingRow]:
    return db.exec(select(PairingRow).where(~col(PairingRow.accepted), PairingRow.expires_at > now())).all()


def settled_pairings(db: Db) -> Sequence[PairingRow]:
    return db.all(_SETTLED, now=now())


def forget_expired_pairings(db: Db) -> None:
    db.exec(delete(PairingRow).where(~col(PairingRow.accepted), col(PairingRow.expires_at) <= now()))


def accept_pairing(db: Db, code: str, *, as_owner: bool) -> PairingRow | None:
    pairing = next((row for row in waiting_pairings(db) if row.code == code.strip().upper()), None)
    if pairing is not None:
        pairing.accepted = True
        if as_owner:
            db.merge(GrantRow(kind="owner", scope=pairing.platform, subject=pairing.user_id, name=pairing.name))
        else:
            db.merge(GrantRow(kind="person", scope=pairing.channel, subject=pairing.user_id, name=pairing.name))
    return pairing


_FATES = select(ArrivalRow.fate).where(
    ArrivalRow.sender == bindparam("sender"),
    col(ArrivalRow.sent_at) > bindparam("since"),
    col(ArrivalRow.sent_at) <= bindparam("until"),
)


def arrivals_in_minute(db: Db, sender: str, until: datetime, fates: Collection[Disposition]) -> int:
    found = db.all(_FATES, sender=sender, since=until - timedelta(minutes=1), until=until)
    return sum(fate in fates for fate in found)
