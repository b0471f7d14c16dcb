"""Storing the passages' vectors. A passage has one row, which `search_index` deletes whenever it unindexes it."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gateway.agent.models.entries import content_of
from gateway.store.database import Db
from gateway.store.search.search_index import add_vectors, sql

_TEXT = "SELECT p.id, p.memory_text, e.entry FROM search_passage p LEFT JOIN entry e ON e.id = p.id"
_PENDING = "p.shelf = {} AND NOT p.embedded AND NOT p.forgotten"
_OF_SHELF = "FROM search_vector WHERE model = ? AND shelf = ?"


class Embedded(NamedTuple):
    passage: int
    text: str
    starts: list[int]
    """For each vector, where its piece of the text starts. The first is of the text as a whole."""
    vectors: bytes


class Row(NamedTuple):
    number: int
    """Rises with each row, and is never used again."""
    passage: int
    session_shelf: int | None
    speaker: str
    starts: str
    vectors: bytes


def shelves_of(db: Db, audience: str, agent_id: str | None, session_key: str | None) -> tuple[list[int], int | None]:
    """The shelves that hold a search's vectors, memory first, and the session's shelf if it is narrowed to one."""

    def shelf(kind: str, name: str | None) -> list[int]:
        statement = "SELECT id FROM search_shelf WHERE audience = ? AND kind = ? AND name = ?"
        return [row[0] for row in sql(db, statement, audience, kind, name)]

    if session_key is None:
        return shelf("memory", agent_id) + shelf("transcripts", ""), None
    session = shelf("session", session_key)
    return shelf("memory", agent_id) + (session and shelf("transcripts", "")), next(iter(session), None)


def shelves_with_pending(db: Db) -> list[int]:
    pending = f"SELECT 1 FROM search_passage p WHERE {_PENDING.format('s.id')}"
    return [row[0] for row in sql(db, f"SELECT id FROM search_shelf s WHERE kind <> 'session' AND EXISTS ({pending})")]


def pending(db: Db, shelf: int, limit: int) -> dict[int, str]:
    """The text of the shelf's newest passages that have no vectors yet."""
    return _texts(sql(db, f"{_TEXT} WHERE {_PENDING.format('?')} ORDER BY p.id DESC LIMIT ?", shelf, limit))


def _texts(rows: Iterable[tuple[int, str | None, str | None]]) -> dict[int, str]:
    return {passage: content_of(entry) if entry else memory_text or "" for passage, memory_text, entry in rows}


def save(db: Db, model: str, embedded: Sequence[Embedded]) -> None:
    """Store vectors, except those of passages that were forgotten, removed or changed while the model worked."""
    for passage, text, starts, vectors in embedded:
        found = sql(db, f"{_TEXT} WHERE p.id = ? AND NOT p.embedded AND NOT p.forgotten", passage)
        if _texts(found).get(passage) == text:
            add_vectors(db, passage, model, json.dumps(starts), vectors)


def of_other_models(db: Db, model: str, limit: int) -> list[int]:
    """Passages whose vectors another model has made."""
    other = "SELECT passage FROM search_vector WHERE model {} ?1"  # two ranges can use the index, and <> can't
    return [row[0] for row in sql(db, f"{other.format('<')} UNION ALL {other.format('>')} LIMIT ?2", model, limit)]


def discard(db: Db, passages: Sequence[int]) -> None:
    """Delete these passages' vectors, so that they are made again."""
    chosen, ids = "IN (SELECT value FROM json_each(?))", json.dumps(passages)
    sql(db, f"DELETE FROM search_vector WHERE passage {chosen}", ids)
    sql(db, f"UPDATE search_passage SET embedded = FALSE WHERE id {chosen}", ids)


def stamp(db: Db, model: str, shelf: int) -> tuple[int, int]:
    """The count of a shelf's rows and the last one's number. Any change to the rows changes it."""
    ((count, last),) = sql(db, f"SELECT count(*), coalesce(max(number), 0) {_OF_SHELF}", model, shelf)
    return count, last


def rows(db: Db, model: str, shelf: int, after: int, last: int, limit: int) -> list[Row]:
    found = sql(
        db,
        "SELECT v.number, v.passage, p.session_shelf, p.speaker, v.starts, v.vectors FROM search_vector v "
        "CROSS JOIN search_passage p ON p.id = v.passage "
        "WHERE v.model = ? AND v.shelf = ? AND v.number > ? AND v.number <= ? ORDER BY v.number LIMIT ?",
        *(model, shelf, after, last, limit),
    )
    return list(map(Row._make, found))
