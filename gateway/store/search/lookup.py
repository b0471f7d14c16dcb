"""Finds the passages that are worth ranking. Only a bounded number is read for each word, however common."""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice
from math import log, sqrt
from typing import NamedTuple

from gateway.store.database import Db
from gateway.store.search import postgres_tokens
from gateway.store.search.query import Query
from gateway.store.search.search_index import sql

_IDS_PER_SEARCH = 16_000
_IDS_PER_COMBINATION = 200
_MAX_TERMS = 24
_MAX_COMBINATIONS = 6
_SHELVES = " UNION ALL ".join(
    f"SELECT kind, id, passages, length FROM search_shelf WHERE audience = ?1 AND kind = '{kind}' AND name = {name}"
    for kind, name in (("memory", "?2"), ("transcripts", "''"), ("session", "?3"))
)


class _Shelf(NamedTuple):
    id: int
    passages: int
    length: int


@dataclass(frozen=True)
class Scope:
    """What one search may see."""

    shelves: dict[int, int | None]
    """Each shelf, with the shelf of the session to which it is narrowed, if it is."""
    hidden: tuple[str | None, int]
    """A session id, and the first of its entries to leave out."""
    passages: int
    mean_length: float

    def has(self, shelf: int, session_shelf: int | None) -> bool:
        return shelf in self.shelves and self.shelves[shelf] in (None, session_shelf)


@dataclass(frozen=True)
class Lookup:
    counts: dict[str, float]
    """How many passages have each term and date of the query; an estimate for common ones."""
    weights: dict[str, float]
    """The weight of each term and date that the ranking uses."""
    candidates: list[int]


def scope_of(
    db: Db, audience: str, agent_id: str | None, session_key: str | None, hidden: tuple[str, int] | None
) -> Scope:
    found = {kind: _Shelf(*rest) for kind, *rest in sql(db, _SHELVES, audience, agent_id, session_key)}
    memory, talk = found.get("memory"), found.get("transcripts" if session_key is None else "session")
    shelves: dict[int, int | None] = {memory.id: None} if memory else {}
    if talk:
        whole = found["transcripts"]
        shelves[whole.id] = talk.id if talk.passages < whole.passages else None
    counted = list(filter(None, (memory, talk)))
    passages, length = sum(each.passages for each in counted), sum(each.length for each in counted)
    return Scope(shelves, hidden or (None, 0), passages, max(1, length / max(1, passages)))


def rarity(count: float, passages: int) -> float:
    """BM25's inverse document frequency."""
    return log((passages + 1) / (min(count, passages) + 0.5))


def look_up(db: Db, scope: Scope, query: Query, wanted: int, ids_per_term: int) -> Lookup:
    shares = query.shares | dict.fromkeys(query.dates, 1.0)
    cap = min(ids_per_term, _IDS_PER_SEARCH // len(shares))
    ids = dict(zip(shares, _newest(db, scope, [[(term,)] for term in shares], cap), strict=True))
    cut_short = {term for term, found in ids.items() if len(found) >= cap}
    counts = {
        term: sqrt(len(found) * scope.passages) if term in cut_short else len(found) for term, found in ids.items()
    }
    weights = {term: shares[term] * rarity(counts[term], scope.passages) for term in shares if ids[term]}
    # Of two lists that were cut short, the one that reaches further back is of the rarer term.
    rarest = sorted(weights, key=lambda term: (-weights[term], ids[term][-1]))[:_MAX_TERMS]
    weights = {term: weights[term] for term in rarest}

    holders = {term: set(ids[term]) for term in rarest}
    scores: dict[int, float] = defaultdict(float)
    for phrases in islice(_combinations(query, rarest, cut_short, holders, wanted), _MAX_COMBINATIONS):
        (found,) = _newest(db, scope, [phrases], _IDS_PER_COMBINATION)
        for phrase in phrases:
            for term in phrase:
                holders[term].update(found)
            if len(phrase) > 1:
                for passage_id in found:
                    scores[passage_id] += min(weights[term] for term in phrase)
    for term, weight in weights.items():
        for passage_id in holders[term]:
            scores[passage_id] += weight
    best = heapq.nlargest(wanted, zip(scores.values(), scores, strict=True))
    return Lookup(counts, weights, [passage_id for _, passage_id in best])


def _combinations(
    query: Query, rarest: list[str], cut_short: set[str], holders: dict[str, set[int]], wanted: int
) -> Iterator[list[tuple[str, ...]]]:
    """Extra searches for common words together or side by side, which find older passages than each alone."""

    def unsettled(terms: Sequence[str]) -> bool:
        return len(terms) > 1 and not cut_short.isdisjoint(terms)

    if unsettled(rarest[:6]):
        yield [(term,) for term in rarest[:6]]
    pairs = [pair for pair in query.pairs if holders.keys() >= set(pair)]
    for a, b in sorted(pairs, key=lambda pair: sum(map(rarest.index, pair)))[:2]:
        if unsettled((a, b)) or len(holders[a] & holders[b]) > wanted // 2:
            yield [(a, b)]
    for terms in (rarest[:3], *combinations(rarest[:3], 2)):
        if len(terms) < len(rarest) and unsettled(terms):
            yield [(term,) for term in terms]


def _newest(db: Db, scope: Scope, searches: Sequence[Sequence[tuple[str, ...]]], cap: int) -> list[list[int]]:
    """For each search, the ids of the newest passages that have all of its phrases: up to `cap` from each shelf."""
    if not scope.shelves:
        return [[] for _ in searches]
    each = [_tokens(shelf, session, phrases) for phrases in searches for shelf, session in scope.shelves.items()]
    lists = iter((postgres_tokens.newest if db.is_postgres else _newest_in_fts5)(db, each, scope.hidden, cap))
    return [list(chain.from_iterable(islice(lists, len(scope.shelves)))) for _ in searches]


def _tokens(shelf: int, session_shelf: int | None, phrases: Sequence[tuple[str, ...]]) -> list[list[str]]:
    mark = [[f"{session_shelf}:"]] if session_shelf else []
    return [[f"{shelf}:{term}" for term in phrase] for phrase in phrases] + mark


def _newest_in_fts5(
    db: Db, searches: Sequence[Sequence[Sequence[str]]], hidden: tuple[str | None, int], cap: int
) -> list[list[int]]:
    # Terms hold no quotes, so a query can't inject FTS5 syntax.
    queries = [" AND ".join(" + ".join(f'"{token}"' for token in phrase) for phrase in each) for each in searches]
    # The "+" keeps the filter out of FTS5, whose NOT would read on to the end of a long list.
    rows = sql(
        db,
        "SELECT (SELECT json_group_array(id) FROM ("
        "  SELECT rowid AS id FROM search_text WHERE search_text MATCH search.value"
        "  AND +rowid NOT IN (SELECT id FROM entry WHERE session_id = ? AND id >= ?) ORDER BY rowid DESC LIMIT ?"
        ")) FROM json_each(?) AS search",
        *hidden,
        cap,
        json.dumps(queries, ensure_ascii=False),
    )
    return [json.loads(ids) for (ids,) in rows]
