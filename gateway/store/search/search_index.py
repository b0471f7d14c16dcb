"""Writing the search index.

A *passage* is a message, under its entry's id, or an item of a memory file. Its *thread* is its conversation or file.
A *shelf* is what can be searched: an audience's transcripts, one session's, or an agent's memory for an audience.
Each token in the full-text table starts with its shelf's number, so a search can't reach another audience's text,
and that text has no bearing on its ranking.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import CursorResult

from gateway.agent.models.entries import AssistantMessage, UserMessage
from gateway.agent.silence import is_silence
from gateway.store.database import Db
from gateway.store.forgotten import folded
from gateway.store.prepared import execute
from gateway.store.search import dates, postgres_tokens
from gateway.store.tables import EntryRow
from gateway.util.terms import terms

ShelfKind = Literal["transcripts", "session", "memory"]
FIRST_MEMORY_ID = 1 << 48
_REMOVED_AT_ONCE = 2000

_PASSAGE_BREAK = re.compile(r"\n[ \t\r]*\n|\n(?=(?:[-*+]|\d+[.)]|#+)[ \t])")
_DATED_NAME = re.compile(r"(?:^|/)(\d{4}-\d\d-\d\d)\.md$")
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


def add(db: Db, row: EntryRow, agent_id: str) -> None:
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
    shelf = _shelf(db, row.audience, "transcripts", "")
    session_shelf = _shelf(db, row.audience, "session", row.session_key)
    _insert(db, row.id, shelf, session_shelf, row.session_id, entry.content, speaker, said_at)


def sync_memory(db: Db, audience: str, agent_id: str, files: Mapping[str, str]) -> None:
    """Make the index match these files (name to text). Those that are left out are taken to be deleted."""
    shelf = _shelf(db, audience, "memory", agent_id)
    known = dict(sql(db, "SELECT name, digest FROM search_file WHERE shelf = ?", shelf))
    for name in known.keys() - files.keys():
        _replace_file(db, shelf, name, "")
        sql(db, "DELETE FROM search_file WHERE shelf = ? AND name = ?", shelf, name)
    for name, text in sorted(files.items()):
        if (digest := _digest(text)) != known.get(name):
            _replace_file(db, shelf, name, text)
            upsert = "INSERT INTO search_file VALUES (?, ?, ?) ON CONFLICT (shelf, name) DO UPDATE SET digest = ?3"
            sql(db, upsert, shelf, name, digest)


def split_passages(text: str) -> list[str]:
    """Split Markdown into paragraphs and list items. An item keeps what is nested in it."""
    return [passage for part in _PASSAGE_BREAK.split(text) if (passage := part.strip())]


def count_containing(db: Db, audience: str, text: str) -> int:
    """How many passages `forget` would take out."""
    return sum(1 for _ in _containing(db, audience, text))


def forget(db: Db, audience: str, text: str) -> int:
    """Take the passages that contain the text, in any case, out of the index. A blank text matches none."""
    found = dict(_containing(db, audience, text))
    _unindex(db, list(found))
    # The emptied row stays, so that neither `add` nor an edit elsewhere in its file brings the passage back.
    for passage_id, content in found.items():
        sql(
            db,
            "UPDATE search_passage SET forgotten = TRUE, terms = '', stop_words = '', labels = '', memory_text = ? "
            "WHERE id = ?",
            _digest(content) if passage_id >= FIRST_MEMORY_ID else None,
            passage_id,
        )
    return len(found)


def remove_entries(db: Db, entry_ids: Sequence[int]) -> None:
    """Remove the passages of deleted or blanked entries, rows and all, since an id may be used again."""
    chosen = "FROM search_passage WHERE id IN (SELECT value FROM json_each(?))"
    for start in range(0, len(entry_ids), _REMOVED_AT_ONCE):
        ids = json.dumps(entry_ids[start : start + _REMOVED_AT_ONCE])
        _unindex(db, _ids(db, f"SELECT id {chosen} AND NOT forgotten", ids))
        sql(db, f"DELETE {chosen}", ids)
    used = "SELECT session_shelf FROM search_passage WHERE session_shelf IS NOT NULL"
    sql(db, f"DELETE FROM search_shelf WHERE kind = 'session' AND id NOT IN ({used})")


def remove_audience(db: Db, audience: str) -> None:
    """Remove an audience's transcripts and memory from the index."""
    shelved = "WHERE shelf IN (SELECT id FROM search_shelf WHERE audience = ?)"
    remove_entries(db, _ids(db, f"SELECT id FROM search_passage {shelved}", audience))
    sql(db, f"DELETE FROM search_file {shelved}", audience)
    sql(db, "DELETE FROM search_shelf WHERE audience = ?", audience)


def remove_memory(db: Db, audience: str, matches: Callable[[str], bool]) -> None:
    """Remove the memory files that have a passage for which `matches` holds. The next sync indexes them again."""
    passages = sql(
        db,
        "SELECT p.shelf, p.thread, p.memory_text FROM search_shelf s JOIN search_passage p ON p.shelf = s.id "
        "WHERE s.audience = ? AND s.kind = 'memory'",
        audience,
    )
    for shelf, name in {(shelf, name) for shelf, name, text in passages if matches(text or "")}:
        _replace_file(db, shelf, name, "")
        sql(db, "DELETE FROM search_file WHERE shelf = ? AND name = ?", shelf, name)


def merge(db: Db) -> None:
    """Merge FTS5's segments. Until then, they still hold the words of removed passages."""
    if not db.is_postgres:
        sql(db, "INSERT INTO search_text (search_text) VALUES ('optimize')")


def _containing(db: Db, audience: str, text: str) -> Iterator[tuple[int, str]]:
    if not text.strip():
        return
    wanted = folded(text)
    for passage_id, memory_text, entry in streamed(
        db,
        "SELECT p.id, p.memory_text, e.entry FROM search_shelf s JOIN search_passage p ON p.shelf = s.id "
        "LEFT JOIN entry e ON e.id = p.id WHERE s.audience = ? AND NOT p.forgotten",
        audience,
    ):
        content = json.loads(entry)["content"] if entry else memory_text or ""
        if wanted in folded(content):
            yield passage_id, content


def _replace_file(db: Db, shelf: int, name: str, text: str) -> None:
    passages = split_passages(text)
    of_file = "FROM search_passage WHERE shelf = ? AND thread = ?"
    old = streamed(db, f"SELECT id, position, forgotten, memory_text {of_file} ORDER BY position", shelf, name).all()
    # Memory files mostly grow at the end, so the unchanged start is left as it is.
    kept = 0
    for row, passage in zip(old, passages, strict=False):
        if row.memory_text != (_digest(passage) if row.forgotten else passage):
            break
        kept += 1
    forgotten = {row.memory_text for row in old if row.forgotten}
    _unindex(db, [row.id for row in old[kept:] if not row.forgotten])
    sql(db, f"DELETE {of_file} AND position >= ?", shelf, name, kept)
    first_id = max(FIRST_MEMORY_ID, *_ids(db, "SELECT coalesce(max(id), 0) + 1 FROM search_passage"))
    for passage_id, passage in enumerate(passages[kept:], first_id):
        if forgotten and (digest := _digest(passage)) in forgotten:
            _insert(db, passage_id, shelf, None, name, digest, "", None, forgotten=True)
        else:
            _insert(db, passage_id, shelf, None, name, passage, "", _date_of(name))


def _date_of(file_name: str) -> datetime | None:
    try:
        return datetime.fromisoformat(dated[1]) if (dated := _DATED_NAME.search(file_name)) else None
    except ValueError:
        return None


def _insert(
    db: Db,
    passage_id: int,
    shelf: int,
    session_shelf: int | None,
    thread: str,
    content: str,
    speaker: str,
    said_at: datetime | None,
    *,
    forgotten: bool = False,
) -> None:
    if said_at and not said_at.tzinfo:
        said_at = said_at.replace(tzinfo=UTC)
    columns = _term_columns("" if forgotten else content, speaker, said_at)
    passage = _Indexed(passage_id, shelf, session_shelf, thread, *columns)
    sql(
        db,
        f"INSERT INTO search_passage ({_INDEXED}, forgotten, speaker, said_at, asks, memory_text, position) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
        "(SELECT coalesce(max(position) + 1, 0) FROM search_passage WHERE shelf = ?2 AND thread = ?4))",
        *passage,
        forgotten,
        speaker,
        said_at and said_at.isoformat(),
        bool(_QUESTION_AT_END.search(content[-201:])),
        content if passage_id >= FIRST_MEMORY_ID else None,
    )
    if not forgotten:
        _index(db, passage)
        _count(db, passage, 1)


def _term_columns(content: str, speaker: str, said_at: datetime | None) -> tuple[int, str, str, str]:
    """A passage's `length`, `labels`, `stop_words` and `terms`."""
    found = terms(content)
    keywords = [term.text for term in found if term.share]
    stop_words = dict.fromkeys(term.text for term in found if not term.share)
    labels = [term.text for term in terms(speaker)] + (dates.labels_of(said_at) if said_at else [])
    # With a space on either side of each, a term can be looked for as a substring.
    return len(keywords), f" {' '.join(labels)} ", f" {' '.join(stop_words)} ", f" {' '.join(keywords)} "


def _index(db: Db, passage: _Indexed) -> None:
    if db.is_postgres:
        postgres_tokens.index(db, passage.id, passage.tokens())
    else:
        sql(db, "INSERT INTO search_text (rowid, tokens) VALUES (?, ?)", passage.id, passage.tokens())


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
            content = json.loads(entry)["content"] if entry else memory_text or ""
            columns = _term_columns(content, speaker, said_at and datetime.fromisoformat(said_at))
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


def _count(db: Db, passage: _Indexed, change: int) -> None:
    update = "UPDATE search_shelf SET passages = passages + ?, length = length + ? WHERE id IN (?, ?)"
    sql(db, update, change, change * passage.length, passage.shelf, passage.session_shelf or passage.shelf)


def _shelf(db: Db, audience: str, kind: ShelfKind, name: str) -> int:
    key = (audience, kind, name)
    while not (known := _ids(db, "SELECT id FROM search_shelf WHERE audience = ? AND kind = ? AND name = ?", *key)):
        sql(db, "INSERT INTO search_shelf (audience, kind, name) VALUES (?, ?, ?)", *key)
    return known[0]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
