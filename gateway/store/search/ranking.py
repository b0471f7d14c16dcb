"""Ranking: BM25, with credit for adjacent words, for the speaker and date, from neighbouring turns, and for meaning."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, zip_longest

from gateway.store.database import Db
from gateway.store.search import dates
from gateway.store.search.lookup import Lookup, Scope
from gateway.store.search.meaning import Match, Meaning
from gateway.store.search.query import Query
from gateway.store.search.search_index import FIRST_MEMORY_ID, sql, streamed

_SATURATION = 1.2
_LENGTH_PENALTY = 0.4
_SIDE_BY_SIDE = 0.3
_NAMED_SPEAKER = 1.5
_FROM_NEIGHBOUR = {-2: 0.4, -1: 0.4, 1: 0.4, 2: 0.3}
"""The part of a term's score that a passage gets from a turn at this distance, if it lacks the term itself."""
_FROM_QUESTION = 0.8
"""The part that it gets from the turn before, if that ends in a question."""
_AGREEMENT = 0.1
"""The part of its neighbours' scores that a passage gets in any case."""
MEANING_WEIGHT = 3.0
"""The score for each standard deviation by which a passage is nearer in meaning than the others."""
_REMEMBERED = 1.25
"""The factor on the meaning of a memory item, which was chosen as worth keeping and has no turns around it."""
_LEAST_CLOSENESS = 0.1
"""Something is always nearest. A passage that is less close than this is not found by its meaning alone."""
_CHARACTERS_PER_SEARCH = 400_000
_CHARACTERS_OF_A_NEIGHBOUR = 1_000
_NEAREST = 40

_NEXT_TO = "n.shelf = c.shelf AND n.thread = c.thread AND n.position BETWEEN c.position - 2 AND c.position + 2"
_IS_NEIGHBOUR = f"""p.id IN (
    SELECT n.id FROM json_each(?2) j CROSS JOIN search_passage c ON c.id = j.value CROSS JOIN search_passage n
    ON {_NEXT_TO} EXCEPT SELECT value FROM json_each(?2))"""
# Given joins, PostgreSQL expects far too many neighbours, and reads the whole table. Arrays keep it to the indexes.
_IS_NEIGHBOUR_ON_POSTGRES = f"""p.id = ANY(ARRAY(
    SELECT unnest(ARRAY(SELECT n.id FROM search_passage n WHERE {_NEXT_TO})) FROM search_passage c
    WHERE c.id = ANY(ARRAY(SELECT value FROM json_each(?2))) EXCEPT SELECT value FROM json_each(?2)))"""

_Place = tuple[int, str, int]


@dataclass(slots=True)
class Passage:
    id: int
    shelf: int
    thread: str
    position: int
    speaker: str
    date: str | None
    asks: bool
    length: int
    labels: str
    terms: str
    matches: dict[str, float] = field(default_factory=dict)
    """The score of each term that is in its own text."""
    question: "Passage | None" = None
    """The turn that it answers."""
    meaning: Match | None = None
    score: float = 0

    @property
    def said_at(self) -> datetime | None:
        return datetime.fromisoformat(self.date) if self.date else None


def rank(db: Db, scope: Scope, query: Query, lookup: Lookup, limit: int, meaning: Meaning | None) -> list[Passage]:
    """Score the candidates and their neighbours. The best come first, and the newest wins a tie."""
    near = meaning.matches if meaning else {}
    by_meaning = _in_scope(db, scope, [id for id in near if near[id].closeness >= _LEAST_CLOSENESS])
    in_turn = chain.from_iterable(zip_longest(lookup.candidates, by_meaning[: max(limit, _NEAREST)]))
    passages = _load(db, scope, query, list(dict.fromkeys(filter(None, in_turn))), limit)
    needles = [(term, f" {term} ", weight) for term, weight in lookup.weights.items()]
    pairs = [(a, b) for a, b in query.pairs if a in lookup.weights and b in lookup.weights]
    for passage in passages.values():
        passage.meaning = near.get(passage.id)
        damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * passage.length / scope.mean_length)
        for term, needle, weight in needles:
            if count := passage.terms.count(needle):
                passage.matches[term] = weight * count * (_SATURATION + 1) / (count + damping)
    for passage in passages.values():
        own = passage.matches
        score = _with_neighbours(passage, passages)
        for a, b in pairs:
            if a in own and b in own and f" {a} {b} " in passage.terms:
                score += _SIDE_BY_SIDE * min(own[a], own[b])
        its_labels = passage.labels + dates.labels_of(passage.date) if query.dates else passage.labels
        labels = {term: weight for term, needle, weight in needles if needle in its_labels}
        score += sum(labels.values())
        if near:
            score += MEANING_WEIGHT * _lead(passage, passages)
        passage.score = score * (_NAMED_SPEAKER if labels.keys() - query.dates else 1)
    return sorted((p for p in passages.values() if p.score), key=lambda p: (p.score, p.id), reverse=True)


def _with_neighbours(passage: Passage, passages: dict[_Place, Passage]) -> float:
    best = dict(passage.matches)
    agreement = 0.0
    for distance, part in _FROM_NEIGHBOUR.items():
        if neighbour := passages.get((passage.shelf, passage.thread, passage.position + distance)):
            if distance == -1 and neighbour.asks:
                passage.question, part = neighbour, _FROM_QUESTION
            for term, score in neighbour.matches.items():
                agreement += score
                if part * score > best.get(term, 0):
                    best[term] = part * score
    return sum(best.values()) + _AGREEMENT * agreement


def _lead(passage: Passage, passages: dict[_Place, Passage]) -> float:
    """A passage's lead in meaning, or its part of a neighbouring turn's. The items of a memory file stand alone."""
    lead = passage.meaning.lead if passage.meaning else 0
    if passage.id >= FIRST_MEMORY_ID:
        return _REMEMBERED * lead
    for distance, part in _FROM_NEIGHBOUR.items():
        neighbour = passages.get((passage.shelf, passage.thread, passage.position + distance))
        if neighbour and neighbour.meaning:
            lead = max(lead, neighbour.meaning.lead * (_FROM_QUESTION if neighbour is passage.question else part))
    return lead


def _in_scope(db: Db, scope: Scope, ids: list[int]) -> list[int]:
    """Those of the passages that the search may see, in order. They were found before this transaction began."""
    if not ids:
        return []
    rows = sql(
        db,
        "SELECT p.id, p.shelf, p.session_shelf FROM json_each(?1) c CROSS JOIN search_passage p ON p.id = c.value "
        "WHERE NOT p.forgotten AND NOT (p.thread IS ?2 AND p.id >= ?3) ORDER BY c.key",
        json.dumps(ids),
        *scope.hidden,
    )
    return [id for id, *shelves in rows if scope.has(*shelves)]


def _load(db: Db, scope: Scope, query: Query, candidates: list[int], limit: int) -> dict[_Place, Passage]:
    text = "p.stop_words" if query.only_stop_words else "p.terms"
    columns = "p.id, p.shelf, p.thread, p.position, p.speaker, p.said_at, p.asks, p.length, p.labels"
    chosen: list[Passage] = []
    characters = 0
    in_order = f"SELECT {columns}, {text} FROM json_each(?) c CROSS JOIN search_passage p ON p.id = c.value"
    in_order += " ORDER BY c.key" if db.is_postgres else ""  # SQLite keeps the order, and reads only what is taken
    with streamed(db, in_order, json.dumps(candidates)) as rows:
        for row in rows:
            chosen.append(Passage(*row))
            characters += len(chosen[-1].terms)
            if characters > _CHARACTERS_PER_SEARCH and len(chosen) >= limit:
                break
    neighbours = sql(
        db,
        f"SELECT {columns}, substr({text}, 1, ?1) FROM search_passage p "
        f"WHERE {_IS_NEIGHBOUR_ON_POSTGRES if db.is_postgres else _IS_NEIGHBOUR} "
        "AND NOT p.forgotten AND NOT (p.thread IS ?3 AND p.id >= ?4)",
        _CHARACTERS_OF_A_NEIGHBOUR,
        json.dumps([passage.id for passage in chosen]),
        *scope.hidden,
    )
    return {(p.shelf, p.thread, p.position): p for p in (*chosen, *(Passage(*row) for row in neighbours))}
