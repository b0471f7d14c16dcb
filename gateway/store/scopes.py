"""What a write locks on PostgreSQL. On SQLite, writes take turns anyway.

A write without a scope has the whole store to itself. Writes with one run side by side, and take their locks in this
order: a chat's arrivals, an audience or a request, the budgets, a chat's outbox. A process makes the writes that start
with the same lock in the order in which they were asked for.

An audience is the smallest unit that holds a session's whole tree, with its jobs and worlds. A write that is scoped to
one is watched: if it meets another audience's row, or changes a table that all share, it is rolled back and runs again
with the whole store. So a rare path needs no thought about locks, only a function that can run twice.
"""

import hashlib
from dataclasses import dataclass

_WHOLE_STORE = 1650553967
LOCK_WHOLE_STORE = f"SELECT pg_advisory_xact_lock({_WHOLE_STORE})"
_TABLES_BY_AUDIENCE = {
    *("session", "inbox", "run", "wait", "entry", "task", "batch", "model_call", "approval", "audit", "job", "firing"),
    *("pin", "handoff", "outbox", "arrival", "chatter", "speaker", "fragment"),
}

Lock = tuple[str, ...]


class OutOfScope(BaseException):
    """A write needs more than it has locked. This is no `Exception`, so that nothing on the way takes it for one."""


@dataclass(frozen=True)
class Scope:
    locks: tuple[Lock, ...]
    is_watched: bool = False


def of_audience(audience: str, *more: Lock) -> Scope:
    return Scope((("audience", audience), *more), is_watched=True)


def of_one_audience(*first: Lock) -> Scope:
    """For a write that has yet to find out its audience, and then calls `db.lock("audience", …)`."""
    return Scope(first, is_watched=True)


def only(*lock: str) -> Scope:
    """For a short write that is known to need just this lock."""
    return Scope((lock,))


def outbox_of(channel: str, chat: str) -> Lock:
    return "outbox", channel, chat


def first_lock(scope: Scope | None) -> Lock | None:
    return next(iter(scope.locks), None) if scope else ("whole store",)


def statement(lock: Lock) -> str:
    digest = hashlib.blake2b(ascii(lock).encode(), digest_size=8).digest()
    return f"SELECT pg_advisory_xact_lock({int.from_bytes(digest) >> 1})"


class Held:
    """The locks of one scoped transaction."""

    def __init__(self, scope: Scope) -> None:
        self.locks, self._is_watched = list(scope.locks), scope.is_watched

    def opening(self) -> str:
        return "; ".join([f"SELECT pg_advisory_xact_lock_shared({_WHOLE_STORE})", *map(statement, self.locks)])

    def check_row(self, row: object) -> None:
        audience = vars(row).get("audience")
        if self._is_watched and audience is not None and ("audience", audience) not in self.locks:
            raise OutOfScope(f"a {type(row).__name__} of another audience")

    def check_change(self, table: str) -> None:
        if self._is_watched and table not in _TABLES_BY_AUDIENCE:
            raise OutOfScope(f"the table {table}")
