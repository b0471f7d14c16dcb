"""Grants, blocks, pairing requests and the record of arrivals."""

import math
import secrets
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sqlalchemy import bindparam
from sqlmodel import Field, col, delete, or_, select

from channels.types import Address
from gateway.config import TERMINAL, Config
from gateway.routing import Grants, Origin
from gateway.store.database import Db
from gateway.store.tables import ArrivalRow, ChatMoveRow, Disposition, GrantRow, PairingRow, Row
from gateway.util.clock import now

PAIRING_LIFETIME = timedelta(hours=1)
_CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"  # none that look alike
_GRANTS_OF = select(GrantRow).where(col(GrantRow.subject).in_(bindparam("subjects", expanding=True)))
_SETTLED = select(PairingRow).where(or_(PairingRow.accepted, col(PairingRow.expires_at) <= bindparam("now")))


def grant_rows(db: Db, subjects: Collection[str] | None = None) -> Sequence[GrantRow]:
    return db.exec(select(GrantRow)).all() if subjects is None else db.all(_GRANTS_OF, subjects=list(subjects))


class BlockRow(Row, table=True):
    """A person or chat that was blocked with /block."""

    __tablename__ = "access_block"

    subject: str = Field(primary_key=True)
    """An id of any kind that `blockFrom` takes."""
    scope: str = Field(primary_key=True)
    """A channel, or a platform with all its channels."""

    @property
    def label(self) -> str:
        return f"{self.scope}:{self.subject}"


_BLOCKS = select(BlockRow).order_by(col(BlockRow.scope), col(BlockRow.subject))
_BLOCKS_OF = select(BlockRow).where(col(BlockRow.subject).in_(bindparam("subjects", expanding=True)))


def block_rows(db: Db, subjects: Collection[str] | None = None) -> Sequence[BlockRow]:
    return db.all(_BLOCKS) if subjects is None else db.all(_BLOCKS_OF, subjects=list(subjects))


def with_other_ids(db: Db, subject: str) -> set[str]:
    """The id, with a moved group's other ones. The group may have been allowed under any."""
    ids, moves = {subject}, db.exec(select(ChatMoveRow.old, ChatMoveRow.new)).all()
    while more := {chat for move in moves if not ids.isdisjoint(move) for chat in move} - ids:
        ids |= more
    return ids


def grants(db: Db, subjects: Collection[str] | None = None) -> Grants:
    rows = grant_rows(db, subjects)
    return Grants(
        owners=frozenset(f"{row.scope}:{row.subject}" for row in rows if row.kind == "owner"),
        people=frozenset((row.scope, row.subject) for row in rows if row.kind == "person"),
        groups=frozenset((row.scope, row.subject) for row in rows if row.kind == "group"),
        blocked=frozenset((row.scope, row.subject) for row in block_rows(db, subjects)),
    )


def grants_for(db: Db, *origins: Origin) -> Grants:
    """All that is stored about these messages' senders and places."""
    ids = (id for each in origins for id in (*each.sender_ids, *each.chat_ids, each.thread, *each.spaces))
    return grants(db, set(filter(None, ids)))


def owners(db: Db) -> list[str]:
    """The accounts that were linked with --owner, oldest first."""
    rows = db.exec(select(GrantRow).where(GrantRow.kind == "owner").order_by(col(GrantRow.created_at)))
    return [f"{row.scope}:{row.subject}" for row in rows]


def owners_dm(db: Db, config: Config) -> Address:
    """The owner's direct chat on the first of their platforms that has a bot, or else the terminal."""
    for owner in (*config.owner, *owners(db)):
        platform, _, user = owner.partition(":")
        for name, channel in config.channels.items():
            if channel.type == platform and channel.enabled:
                return Address(name, user, to_person=True)
    return Address(TERMINAL, "owner")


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


FORWARDS_AS_ONE = 10
_OF_MINUTE = select(ArrivalRow).where(
    ArrivalRow.sender == bindparam("sender"),
    col(ArrivalRow.sent_at) > bindparam("since"),
    col(ArrivalRow.sent_at) <= bindparam("until"),
)


def arrivals_in_minute(db: Db, sender: str, until: datetime, fates: Collection[Disposition]) -> int:
    """Count a sender's messages. Forwards that were sent together, such as an album's files, count as fewer."""
    rows = db.all(_OF_MINUTE, sender=sender, since=until - timedelta(minutes=1), until=until)
    counted = [row for row in rows if row.fate in fates]
    forwards = Counter((row.address, row.sent_at) for row in counted if row.version and row.version.lead == "forward")
    return len(counted) - forwards.total() + sum(math.ceil(each / FORWARDS_AS_ONE) for each in forwards.values())


_ARRIVALS = (
    select(ArrivalRow)
    .where(ArrivalRow.sender == bindparam("sender"), col(ArrivalRow.sent_at) >= bindparam("since"))
    .where(col(ArrivalRow.sent_at) <= bindparam("until"))
    .order_by(col(ArrivalRow.sent_at).desc())
    .limit(10)
)


def arrivals_between(db: Db, sender: str, since: datetime, until: datetime) -> Sequence[ArrivalRow]:
    """A sender's last ten arrivals in this time, newest first."""
    return db.all(_ARRIVALS, sender=sender, since=since, until=until)
