"""Writing the search index.

A *passage* is a message, under its entry's id, or an item of a memory file. Its *thread* is its conversation or file.
A *shelf* is what can be searched: an audience's transcripts, one session's, or an agent's memory for an audience.
Each token in the full-text table starts with its shelf's number, so a search can't reach another audience's text,
and that text has no bearing on its ranking.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import CursorResult

from gateway.agent.models.entries import AssistantMessage, UserMessage, content_of
from gateway.agent.silence import is_silence
from gateway.store.database import Db
from gateway.store.forgotten import folded
from gateway.store.prepared import execute
from gateway.store.search import dates, postgres_tokens
from gateway.store.tables import EntryRow
from gateway.util.terms import terms

ShelfKind = Literal["transcripts", "session", "memory"]
FIRST_MEMORY_ID = 1 << 48
TermColumns = tuple[int, str, str, str]
"""A passage's `length`, `labels`, `stop_words` and `terms`."""

FIRST_CHARS, LAST_CHARS = 30_000, 10_000
"""How much of a very long message is indexed at once. `long_messages` adds the rest."""
_REMOVED_AT_ONCE = 2000
_PAGES_MERGED_AT_ONCE = 64
_SHELVED = "WHERE shelf IN (SELECT id FROM search_shelf WHERE audience = ?)"

_QUESTION_AT_END = re.compile(r"[?？؟][^.!。]{0,200}\Z")


class _Indexed(NamedTuple):
    """The columns from which a passage's tokens are made. FTS5 needs the same tokens again to remove it."""

    id: int
    shelf: int
    session_shelf: int | None
    thread: str
    length: int
    labels: str
    stop_words: str
    terms: str

    def tokens(self) -> str:
        words = f"{self.terms} {self.stop_words} {self.labels}".split()
        shelves = filter(None, (self.shelf, self.session_shelf))
        return " ".join(f"{shelf}:{word}" for shelf in shelves for word in words)


_INDEXED = ", ".join(_Indexed._fields)


def sql(db: Db, statement: str, *values: object) -> Sequence[Any]:
    return execute(db.connection(), *_in_dialect(db, statement, values)).rows


def _in_dialect(
    db: Db, statement: str, values: tuple[object, ...]
) -> tuple[str, tuple[object, ...] | dict[str, object]]:
    if db.is_postgres:
        return postgres_tokens.translated(statement), {f"v{number}": value for number, value in enumerate(values, 1)}
    return statement, values


def streamed(db: Db, statement: str, *values: object) -> CursorResult[*tuple[Any, ...]]:
    """Like `sql`, but fetches rows as they are read, for results that are large or only partly needed."""
    return db.connection().exec_driver_sql(*_in_dialect(db, statement, values))


def _ids(db: Db, statement: str, *values: object) -> list[int]:
    return [row[0] for row in sql(db, statement, *values)]


def add(db: Db, row: EntryRow, agent_id: str, thread: str | None = None) -> None:
    """Index a flushed entry, if it is something that was said. A second call changes nothing."""
    if row.id is None:
        raise ValueError("The entry has no id yet: flush it before indexing it.")
    entry = row.entry
    if isinstance(entry, UserMessage):
        speaker, said_at = entry.name or "", entry.sent_at or row.created_at
    elif isinstance(entry, AssistantMessage) and not is_silence(entry.content):
        speaker, said_at = agent_id, row.created_at
    else:
        return
    if not entry.content.strip() or sql(db, "SELECT 1 FROM search_passage WHERE id = ?", row.id):
        return
    shelf = shelf_of(db, row.audience, "transcripts", "")
    session_shelf = shelf_of(db, row.audience, "session", row.session_key)
    said_at = said_at if said_at.tzinfo else said_at.replace(tzinfo=UTC)
    is_long = len(text := entry.content) > FIRST_CHARS + LAST_CHARS
    columns = term_columns(f"{text[:FIRST_CHARS]} {text[-LAST_CHARS:]}" if is_long else text, speaker, said_at)
    insert(db, row.id, shelf, session_shelf, thread or row.session_id, entry.content, speaker, said_at, columns)


def count_containing(db: Db, audience: str, text: str) -> int:
    """How many passages of transcripts `forget` would take out."""
    return sum(id < FIRST_MEMORY_ID for id, _ in containing(db, audience, text))


def forget(db: Db, audience: str, text: str, among: Sequence[int] | None = None) -> int:
    """Take the passages that contain the text, in any case, out of the index. A blank text matches none."""
    found = dict(containing(db, audience, text, among))
    _unindex(db, list(found))
    # The emptied row stays, so that neither `add` nor an edit elsewhere in its file brings the passage back.
    for passage_id, content in found.items():
        sql(
            db,
            "UPDATE search_passage SET forgotten = TRUE, terms = '', stop_words = '', labels = '', memory_text = ? "
            "WHERE id = ?",
            digest_of(content) if passage_id >= FIRST_MEMORY_ID else None,
            passage_id,
        )
    # A sync that is under way may have planned to put them back.
    of_files = "SELECT shelf, thread FROM search_passage WHERE id IN (SELECT value FROM json_each(?))"
    overtaken = f"UPDATE search_file SET digest = digest || '!' WHERE (shelf, name) IN ({of_files})"
    sql(db, overtaken, json.dumps(list(found)))
    return len(found)


def remove_entries(db: Db, ids: Sequence[int]) -> None:
    """Remove passages, rows and all, since the id of a deleted entry may be used again."""
    chosen = "FROM search_passage WHERE id IN (SELECT value FROM json_each(?))"
    for start in range(0, len(ids), _REMOVED_AT_ONCE):
        listed = json.dumps(ids[start : start + _REMOVED_AT_ONCE])
        shelves = json.dumps(_ids(db, f"SELECT DISTINCT session_shelf {chosen} AND session_shelf IS NOT NULL", listed))
        _unindex(db, _ids(db, f"SELECT id {chosen} AND NOT forgotten", listed))
        sql(db, f"DELETE {chosen}", listed)
        # Its name is a session's key, which may hold a person's id.
        empty = "kind = 'session' AND passages = 0"
        sql(db, f"DELETE FROM search_shelf WHERE id IN (SELECT value FROM json_each(?)) AND {empty}", shelves)


def sizes(db: Db, ids: Sequence[int]) -> dict[int, int]:
    """The characters of these passages' terms, by which the work of removing them goes."""
    listed = "SELECT p.id, length(p.terms) FROM json_each(?) c CROSS JOIN search_passage p ON p.id = c.value"
    return dict(sql(db, listed, json.dumps(ids)))


def passages_of(db: Db, audience: str) -> list[int]:
    return _ids(db, f"SELECT id FROM search_passage {_SHELVED} ORDER BY id", audience)


def remove_audience(db: Db, audience: str) -> None:
    remove_entries(db, passages_of(db, audience))
    sql(db, f"DELETE FROM search_file {_SHELVED}", audience)
    sql(db, "DELETE FROM search_shelf WHERE audience = ?", audience)


def merge(db: Db, *, is_first: bool) -> bool:
    """Merge a part of FTS5's segments, which still hold the words of removed passages. Returns whether any is left."""
    if db.is_postgres:
        return False
    ((before,),) = sql(db, "SELECT total_changes()")
    # A negative number starts a merge of all segments, and a positive one goes on with it.
    pages = -_PAGES_MERGED_AT_ONCE if is_first else _PAGES_MERGED_AT_ONCE
    sql(db, "INSERT INTO search_text (search_text, rank) VALUES ('merge', ?)", pages)
    return bool(sql(db, "SELECT total_changes()")[0][0] - before > 1)


def containing(db: Db, audience: str, text: str, among: Sequence[int] | None = None) -> Iterator[tuple[int, str]]:
    """Yield the id and the text of each passage that has the text: of the whole audience, or `among` those ids."""
    if not text.strip():
        return
    wanted, passages = folded(text), "search_shelf s JOIN search_passage p ON p.shelf = s.id"
    if among is not None:
        passages = (
            "json_each(?2) c CROSS JOIN search_passage p ON p.id = c.value CROSS JOIN search_shelf s ON s.id = p.shelf"
        )
    for passage_id, memory_text, entry in streamed(
        db,
        f"SELECT p.id, p.memory_text, e.entry FROM {passages} LEFT JOIN entry e ON e.id = p.id "
        "WHERE s.audience = ?1 AND NOT p.forgotten",
        *([audience] if among is None else [audience, json.dumps(among)]),
    ):
        content = content_of(entry) if entry else memory_text or ""
        if wanted in folded(content):
            yield passage_id, content


def add_vectors(db: Db, passage_id: int, model: str, starts: str, vectors: bytes) -> None:
    sql(db, "UPDATE search_passage SET embedded = TRUE WHERE id = ?", passage_id)
    sql(
        db,
        "INSERT INTO search_vector (passage, shelf, model, starts, vectors) "
        "SELECT id, shelf, ?, ?, ? FROM search_passage WHERE id = ?",
        *(model, starts, vectors, passage_id),
    )


def insert(
    db: Db,
    passage_id: int,
    shelf: int,
    session_shelf: int | None,
    thread: str,
    content: str,
    speaker: str,
    said_at: datetime | None,
    columns: TermColumns,
) -> None:
    passage = _Indexed(passage_id, shelf, session_shelf, thread, *columns)
    sql(
        db,
        f"INSERT INTO search_passage ({_INDEXED}, forgotten, speaker, said_at, asks, memory_text, position) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
        "(SELECT coalesce(max(position) + 1, 0) FROM search_passage WHERE shelf = ?2 AND thread = ?4))",
        *passage,
        False,
        speaker,
        said_at and said_at.isoformat(),
        bool(_QUESTION_AT_END.search(content[-201:])),
        content if passage_id >= FIRST_MEMORY_ID else None,
    )
    _index(db, passage)
    _count(db, passage, 1)


def term_columns(content: str, speaker: str, said_at: datetime | None) -> TermColumns:
    found = terms(content)
    keywords = [term.text for term in found if term.share]
    stop_words = dict.fromkeys(term.text for term in found if not term.share)
    labels = [term.text for term in terms(speaker)] + (dates.labels_of(said_at) if said_at else [])
    # With a space on either side of each, a term can be looked for as a substring.
    return len(keywords), f" {' '.join(labels)} ", f" {' '.join(stop_words)} ", f" {' '.join(keywords)} "


def _index(db: Db, passage: _Indexed) -> None:
    add_tokens(db, passage.id, passage.tokens())


def add_tokens(db: Db, passage_id: int, tokens: str) -> None:
    """Index tokens that the passage does not have yet."""
    if db.is_postgres:
        postgres_tokens.index(db, passage_id, tokens)
    else:
        sql(db, "INSERT INTO search_text (rowid, tokens) VALUES (?, ?)", passage_id, tokens)


def index_all(db: Db) -> None:
    """Fill the token index from the stored passages, after the other tables have been copied into a store."""
    last = -1
    while rows := sql(
        db, f"SELECT {_INDEXED} FROM search_passage WHERE id > ? AND NOT forgotten ORDER BY id LIMIT 1000", last
    ):
        for passage in map(_Indexed._make, rows):
            _index(db, passage)
        last = rows[-1][0]


def rebuild(db: Db) -> None:
    """Compute every passage's terms again, after a change to `terms`. Forgotten passages stay out."""
    delete_all = "INSERT INTO search_text (search_text) VALUES ('delete-all')"
    sql(db, "TRUNCATE search_token" if db.is_postgres else delete_all)
    sql(db, "UPDATE search_shelf SET passages = 0, length = 0")
    last = -1
    while rows := sql(
        db,
        "SELECT p.id, p.shelf, p.session_shelf, p.thread, p.speaker, p.said_at, p.memory_text, e.entry "
        "FROM search_passage p LEFT JOIN entry e ON e.id = p.id "
        "WHERE p.id > ? AND NOT p.forgotten ORDER BY p.id LIMIT 1000",
        last,
    ):
        for last, shelf, session_shelf, thread, speaker, said_at, memory_text, entry in rows:
            content = content_of(entry) if entry else memory_text or ""
            columns = term_columns(content, speaker, said_at and datetime.fromisoformat(said_at))
            update = "UPDATE search_passage SET length = ?, labels = ?, stop_words = ?, terms = ? WHERE id = ?"
            sql(db, update, *columns, last)
            _index(db, passage := _Indexed(last, shelf, session_shelf, thread, *columns))
            _count(db, passage, 1)


def _unindex(db: Db, ids: Sequence[int]) -> None:
    chosen = f"SELECT {_INDEXED} FROM search_passage WHERE id IN (SELECT value FROM json_each(?))"
    for passage in map(_Indexed._make, sql(db, chosen, json.dumps(ids))):
        if db.is_postgres:
            postgres_tokens.unindex(db, passage.id, passage.tokens())
        else:
            removal = "INSERT INTO search_text (search_text, rowid, tokens) VALUES ('delete', ?, ?)"
            sql(db, removal, passage.id, passage.tokens())
        _count(db, passage, -1)
        sql(db, "DELETE FROM search_vector WHERE passage = ?", passage.id)


def _count(db: Db, passage: _Indexed, change: int) -> None:
    update = "UPDATE search_shelf SET passages = passages + ?, length = length + ? WHERE id IN (?, ?)"
    sql(db, update, change, change * passage.length, passage.shelf, passage.session_shelf or passage.shelf)


def shelf_of(db: Db, audience: str, kind: ShelfKind, name: str) -> int:
    key = (audience, kind, name)
    while not (known := _ids(db, "SELECT id FROM search_shelf WHERE audience = ? AND kind = ? AND name = ?", *key)):
        sql(db, "INSERT INTO search_shelf (audience, kind, name) VALUES (?, ?, ?)", *key)
    return known[0]


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
