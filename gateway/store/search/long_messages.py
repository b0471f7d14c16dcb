"""Indexes the middle of a very long message. The transaction that stores it takes only its start and end.

Each of its other words is added once, in short transactions. If that is cut off, search misses the rest.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeGuard

from sqlmodel import col, select

from gateway.agent.models.entries import AssistantMessage, Entry, UserMessage
from gateway.store import bulk
from gateway.store.database import Db, Store
from gateway.store.search import search_index
from gateway.store.search.search_index import FIRST_CHARS, LAST_CHARS, sql
from gateway.store.tables import EntryRow
from gateway.util.terms import terms

MAX_ADDED_CHARS = 500_000
"""The most that a message's terms may take up. Every search that finds it reads them."""
_OVERLAP = 100
"""A word that is cut at the end of one piece is whole in the next."""


class Addition(NamedTuple):
    passage_id: int
    terms_so_far: str
    words: Sequence[str]


def is_long(entry: Entry) -> TypeGuard[UserMessage | AssistantMessage]:
    return isinstance(entry, UserMessage | AssistantMessage) and len(entry.content) > FIRST_CHARS + LAST_CHARS


def additions(db: Db, passage_id: int, content: str) -> Iterator[Addition]:
    """Return what is to be added for each piece of the text. It is worked out as it is asked for, without `db`."""
    stored = sql(db, "SELECT terms, labels FROM search_passage WHERE id = ? AND NOT forgotten", passage_id)
    return _additions(passage_id, content, *stored[0]) if stored else iter(())


def _additions(passage_id: int, content: str, so_far: str, labels: str) -> Iterator[Addition]:
    indexed, read = {*so_far.split(), *labels.split()}, set[str]()
    for start in range(FIRST_CHARS, len(content) - LAST_CHARS, bulk.BATCH_CHARS):
        if len(so_far) > MAX_ADDED_CHARS:
            return
        unread = set(content[start - _OVERLAP : start + bulk.BATCH_CHARS + _OVERLAP].split()) - read
        read |= unread
        if words := sorted({term.text for term in terms(" ".join(unread)) if term.share} - indexed):
            yield Addition(passage_id, so_far, words)
            indexed.update(words)
            so_far += f"{' '.join(words)} "


def add(db: Db, addition: Addition) -> None:
    """Add the words, unless the passage has been forgotten, removed or changed."""
    passage_id, so_far, words = addition
    longer = "UPDATE search_passage SET terms = terms || ? WHERE id = ? AND terms = ? RETURNING shelf"
    for (shelf,) in sql(db, longer, f"{' '.join(words)} ", passage_id, so_far):
        search_index.add_tokens(db, passage_id, " ".join(f"{shelf}:{word}" for word in words))


async def index(store: Store, run_id: str, entries: Sequence[Entry]) -> None:
    """Index the middle of those among a run's latest entries that are long."""

    def find(db: Db) -> list[Iterator[Addition]]:
        latest = select(EntryRow).where(EntryRow.run_id == run_id).order_by(col(EntryRow.id).desc())
        rows = db.exec(latest.limit(len(entries))).all()
        return [additions(db, row.id, row.entry.content) for row in rows if row.id and is_long(row.entry)]

    if not any(map(is_long, entries)):
        return
    pace = bulk.Pace(store)
    for pieces in await bulk.scan(store, find):
        await pace.write_each(pieces, add)
