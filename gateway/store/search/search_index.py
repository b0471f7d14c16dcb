"""Writing the search index.

A *passage* is a message, under its entry's id, or an item of a memory file. Its *thread* is its conversation or file.
A *shelf* is what can be searched: an audience's transcripts, one session's, or an agent's memory for an audience.
Each token in the full-text table starts with its shelf's number, so a search can't reach another audience's text,
and that text has no bearing on its ranking. A session's shelf has one token, which marks its part of the transcripts.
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
    said_at: str | None
    length: int
    labels: str
    stop_words: str
    terms: str

    def words(self) -> list[str]:
        return f"{self.terms} {self.stop_words} {self.labels} {dates.labels_of(self.said_at)}".split()

    def tokens(self) -> str:
        mark = [f"{self.session_shelf}:"] if self.session_shelf else []
        return " ".join([*(f"{self.shelf}:{word}" for word in self.words()), *mark])


_INDEXED = ", ".join(_Indexed._fields)
_INSERT = (
    "INSERT INTO search_passage (id, said_at, length, labels, stop_words, terms, thread, speaker, asks, memory_text, "
    "shelf, session_shelf, position) SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, {0}, {1}, "
    "(SELECT coalesce(max(position) + 1, 0) FROM search_passage WHERE shelf = {0} AND thread = ?7)"
)
_BOTH_SHELVES = (
    "SELECT t.id AS shelf, s.id AS session_shelf FROM search_shelf t, search_shelf s "
    "WHERE (t.audience, t.kind, t.name) = (?11, 'transcripts', '') "
    "AND (s.audience, s.kind, s.name) = (?11, 'session', ?12)"
)
_ADD = (
    f"{_INSERT.format('pair.shelf', 'pair.session_shelf')} FROM ({_BOTH_SHELVES}) pair WHERE TRUE "
    "ON CONFLICT (id) DO NOTHING RETURNING shelf, session_shelf"
)
# One round trip, which also does what `_index` and `_count` do.
_ADD_ON_POSTGRES = f"""
    WITH added AS ({_ADD}),
    counted AS (
        UPDATE search_shelf SET passages = passages + 1, length = length + ?3
        WHERE id = ANY(ARRAY(SELECT unnest(ARRAY[shelf, session_shelf]) FROM added))
    ),
    indexed AS (
        INSERT INTO search_token SELECT shelf || ':' || word, ?1 FROM added, unnest(string_to_array(?13, ' ')) word
        UNION SELECT session_shelf || ':', ?1 FROM added
    )
    SELECT shelf, session_shelf FROM added"""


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
    if not entry.content.strip():
        return
    said_at = said_at if said_at.tzinfo else said_at.replace(tzinfo=UTC)
    is_long = len(text := entry.content) > FIRST_CHARS + LAST_CHARS
    columns = term_columns(f"{text[:FIRST_CHARS]} {text[-LAST_CHARS:]}" if is_long else text, speaker)
    passage = _Indexed(row.id, 0, None, _as_text(said_at), *columns)
    values = (*_cells(passage, thread or row.session_id, speaker, text), row.audience, row.session_key)
    if not _add(db, passage, values):  # it is the session's first, or is there already
        shelf_of(db, row.audience, "transcripts", "")
        shelf_of(db, row.audience, "session", row.session_key)
        _add(db, passage, values)


def _add(db: Db, passage: _Indexed, values: Sequence[object]) -> bool:
    if db.is_postgres:
        return bool(sql(db, _ADD_ON_POSTGRES, *values, " ".join(passage.words())))
    for shelf, session_shelf in (added := sql(db, _ADD, *values)):
        _index(db, passage := passage._replace(shelf=shelf, session_shelf=session_shelf))
        _count(db, passage, 1)
    return bool(added)


def _cells(passage: _Indexed, thread: str, speaker: str, content: str) -> tuple[object, ...]:
    """The first ten values of `_INSERT`."""
    asks = bool(_QUESTION_AT_END.search(content[-201:]))
    return passage.id, *passage[3:], thread, speaker, asks, content if passage.id >= FIRST_MEMORY_ID else None


def _as_text(time: datetime | None) -> str | None:
    return time.isoformat().replace("+00:00", "Z") if time else None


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
    db: Db, passage_id: int, shelf: int, file_name: str, content: str, day: datetime | None, columns: TermColumns
) -> None:
    """Index an item of a memory file."""
    passage = _Indexed(passage_id, shelf, None, _as_text(day), *columns)
    sql(db, _INSERT.format("?11", "NULL"), *_cells(passage, file_name, "", content), shelf)
    _index(db, passage)
    _count(db, passage, 1)


def term_columns(content: str, speaker: str = "") -> TermColumns:
    found = terms(content)
    keywords = [term.text for term in found if term.share]
    stop_words = dict.fromkeys(term.text for term in found if not term.share)
    labels = [term.text for term in terms(speaker)]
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
        "SELECT p.id, p.shelf, p.session_shelf, p.speaker, p.said_at, p.memory_text, e.entry "
        "FROM search_passage p LEFT JOIN entry e ON e.id = p.id "
        "WHERE p.id > ? AND NOT p.forgotten ORDER BY p.id LIMIT 1000",
        last,
    ):
        for last, shelf, session_shelf, speaker, said_at, memory_text, entry in rows:
            content = content_of(entry) if entry else memory_text or ""
            columns = term_columns(content, speaker)
            update = "UPDATE search_passage SET length = ?, labels = ?, stop_words = ?, terms = ? WHERE id = ?"
            sql(db, update, *columns, last)
            _index(db, passage := _Indexed(last, shelf, session_shelf, said_at, *columns))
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
