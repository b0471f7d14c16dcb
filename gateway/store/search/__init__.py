"""Searching an audience's transcripts and memory. Everything runs in the caller's transaction."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from gateway.agent.models.entries import content_of
from gateway.store.database import Db
from gateway.store.search.excerpts import excerpt
from gateway.store.search.lookup import look_up, scope_of
from gateway.store.search.meaning import Meaning
from gateway.store.search.memory_index import sync_memory
from gateway.store.search.query import parse
from gateway.store.search.ranking import Passage, rank
from gateway.store.search.relevance import relevant
from gateway.store.search.search_index import add, count_containing, forget, sql

__all__ = ["Hit", "Meaning", "add", "count_containing", "excerpt", "find", "forget", "recall", "sync_memory"]

_CANDIDATES, _IDS_PER_TERM = 100, 1000
# Recall runs for every message and wants only clear matches, so it looks less far.
_RECALL_CANDIDATES, _RECALL_IDS_PER_TERM = 25, 300


@dataclass(frozen=True)
class Hit:
    entry_id: int | None
    """None for a passage of a memory file."""
    session_key: str | None
    source: str
    """The name of the memory file, or empty."""
    speaker: str
    said_at: datetime | None
    content: str
    score: float
    """Comparable within one search only."""
    start: int = 0
    """Where the part starts that is nearest to the query in meaning."""


def find(
    db: Db,
    audience: str,
    query: str,
    limit: int,
    *,
    agent_id: str | None = None,
    session_key: str | None = None,
    hidden: tuple[str, int] | None = None,
    meaning: Meaning | None = None,
) -> list[Hit]:
    """The passages that match best, and turns next to them, best first.

    `agent_id` adds that agent's memory, and `session_key` narrows the transcripts to one session's.
    `hidden` is a session id and an entry id: that conversation is left out from that entry on.
    Without `meaning`, the search goes by words alone.
    """
    wanted = parse(query)
    if limit <= 0 or not wanted.shares:
        return []
    scope = scope_of(db, audience, agent_id, session_key, hidden)
    lookup = look_up(db, scope, wanted, max(_CANDIDATES, limit), _IDS_PER_TERM)
    return _hits(db, audience, rank(db, scope, wanted, lookup, limit, meaning)[:limit])


def recall(
    db: Db,
    audience: str,
    message: str,
    limit: int,
    *,
    agent_id: str | None,
    hidden: tuple[str, int] | None,
    meaning: Meaning | None = None,
) -> list[Hit]:
    """Like `find`, but returns only clear matches, without duplicates. For automatic recall."""
    wanted = parse(message)
    if limit <= 0 or wanted.only_stop_words:
        return []
    scope = scope_of(db, audience, agent_id, None, hidden)
    lookup = look_up(db, scope, wanted, max(_RECALL_CANDIDATES, limit), _RECALL_IDS_PER_TERM)
    if not lookup.candidates and not meaning:
        return []
    ranked = rank(db, scope, wanted, lookup, limit, meaning)
    return _hits(db, audience, islice(relevant(ranked, scope, wanted, lookup, meaning), limit))


def _hits(db: Db, audience: str, passages: Iterable[Passage]) -> list[Hit]:
    if not (by_id := {passage.id: passage for passage in passages}):
        return []
    rows = sql(
        db,
        "SELECT p.id, p.memory_text, e.session_key, e.entry FROM json_each(?1) c "
        "CROSS JOIN search_passage p ON p.id = c.value JOIN search_shelf s ON s.id = p.shelf AND s.audience = ?2 "
        "LEFT JOIN entry e ON e.id = p.id AND e.audience = ?2 ORDER BY c.key",
        json.dumps(list(by_id)),
        audience,
    )
    hits = []
    for passage_id, memory_text, session_key, entry in rows:
        p = by_id[passage_id]
        start = p.meaning.start if p.meaning else 0
        if entry:
            hits.append(Hit(p.id, session_key, "", p.speaker, p.said_at, content_of(entry), p.score, start))
        elif memory_text:
            hits.append(Hit(None, None, p.thread, p.speaker, p.said_at, memory_text, p.score, start))
    return hits
