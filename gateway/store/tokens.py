"""The tokens that programs use for the API and /metrics. Only a token's hash is stored."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import datetime

from sqlmodel import Field, col, select

from gateway.config import API
from gateway.routing.routes import escaped
from gateway.store import removals
from gateway.store.database import Db
from gateway.store.tables import Row, json_field
from gateway.util.clock import now


class TokenRow(Row, table=True):
    """An API or metrics token. A revoked one keeps its row, by which `erase` finds its callers."""

    id: str = Field(primary_key=True)
    digest: str = Field(unique=True)
    scope: str
    name: str = ""
    callers_of: str
    """The token whose callers it serves: itself, one that it replaces, or empty for the web token."""
    agents: tuple[str, ...] = json_field(tuple[str, ...], default=())
    """The agents that it may call. Empty means all that no binding reserves."""
    created_at: datetime = Field(default_factory=now)
    revoked_at: datetime | None = None


def _digest(secret: str) -> str:
    """Hash a secret. A fast hash is enough for 256 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()


def create(db: Db, scope: str, name: str, agents: Sequence[str], callers_of: str | None) -> tuple[TokenRow, str]:
    """Store a new token, and return it with its secret."""
    token_id, secret = secrets.token_hex(6), f"baton_{secrets.token_urlsafe(32)}"
    callers_of = token_id if callers_of is None else callers_of
    row = TokenRow(
        id=token_id, digest=_digest(secret), scope=scope, name=name, agents=tuple(agents), callers_of=callers_of
    )
    db.add(row)
    return row, secret


def valid(db: Db) -> Sequence[TokenRow]:
    return db.exec(select(TokenRow).where(col(TokenRow.revoked_at).is_(None)).order_by(col(TokenRow.created_at))).all()


def find(db: Db, secret: str) -> TokenRow | None:
    query = select(TokenRow).where(TokenRow.digest == _digest(secret), col(TokenRow.revoked_at).is_(None))
    return db.exec(query).first()


def is_valid(db: Db, token_id: str) -> bool:
    row = db.get(TokenRow, token_id)
    return row is not None and row.revoked_at is None


def revoke(db: Db, token_id: str, *, record: bool = True) -> bool:
    """Revoke a token, and return whether it was valid. A restore passes `record=False`: it copies that record."""
    if not is_valid(db, token_id):
        return False
    db.get_one(TokenRow, token_id).revoked_at = now()
    if record:
        removals.record(db, "token", None, token_id)
    return True


def suffix(callers_of: str) -> str:
    """The ending of the names of a token's callers. A `user` can't imitate it, since its colons are escaped."""
    return f":token:{callers_of}" if callers_of else ""


def callers(db: Db, user: str) -> list[str]:
    """The names that `user` has had with any token. Each is both a sender and an audience."""
    owners = {"", *db.exec(select(TokenRow.callers_of).where(TokenRow.scope == "api"))}
    return [f"{API}:{escaped(user)}{suffix(owner)}" for owner in sorted(owners)]
