"""Stores once the text that many entries repeat: tool schemas, system prompts, and the history of API requests.

Such an entry's JSON is cut into fragments, and its row holds their ids. `EntryJson` joins them in each SELECT.
A fragment is found only by the digest of its whole text and never changes, so sharing one shows nobody anything new.
"""

import hashlib
import re
import zlib

from sqlalchemy import bindparam, text
from sqlmodel import col, delete, func, select

from gateway.agent.models.entries import ENTRY, Compaction, Entry, Header
from gateway.store import bulk
from gateway.store.columns import FragmentIds, lean_json
from gateway.store.database import Db
from gateway.store.tables import EntryRow, FragmentRow

_KNOWN = select(col(FragmentRow.digest), col(FragmentRow.id)).where(
    col(FragmentRow.digest).in_(bindparam("digests", expanding=True))
)
_PARAGRAPH_END = re.compile(r"(?<=\\n\\n)|(?<=\)\.\\n)")
_MIN_CHARS = 200
_MAX_RUNS = 250
_DELETED_FOR_ONE_INDEXED = 50
"""How many characters can be deleted in the time that it takes to index one."""


def of_header(header: Header) -> list[str]:
    """Cut a header after each longer paragraph of its prompt, since most of those are the same in every session.

    So is the paragraph that names the chat, but for that sentence.
    """
    whole, fragments = lean_json(ENTRY, header), [""]
    prompt, key, tools = whole.partition(',"tools":[')
    for paragraph in _PARAGRAPH_END.split(prompt):
        fragments[-1] += paragraph
        if len(paragraph) >= _MIN_CHARS or paragraph.endswith(").\\n"):
            fragments.append("")
    return list(filter(None, [*fragments, key + tools]))


def of_compaction(compaction: Compaction) -> list[str]:
    """Cut a compaction into its messages, or into runs of them if they are many, since each fragment is a row.

    A run ends after a message with a certain checksum, so a history that has grown or slid has the same runs.
    """
    opening = lean_json(ENTRY, compaction.model_copy(update={"kept": ()})).removesuffix("}") + ',"kept":['
    messages = [("," if place else "") + lean_json(ENTRY, message) for place, message in enumerate(compaction.kept)]
    usual_length, runs = 1 << (len(messages) // _MAX_RUNS).bit_length(), [list[str]()]
    for message in messages:
        runs[-1].append(message)
        if len(runs[-1]) > usual_length // 4 and zlib.crc32(message.encode()) % usual_length == 0:
            runs.append([])
    return [opening, *map("".join, filter(None, runs)), "]}"]


def stored_form(db: Db, entry: Entry, session_kind: str) -> Entry | FragmentIds:
    """Return what to put in an entry's row, after storing any fragments of it that are new."""
    if isinstance(entry, Header):
        return store(db, of_header(entry))
    if isinstance(entry, Compaction):
        has_images = any(message.kind != "assistant" and message.images for message in entry.kept)
        return store(db, of_compaction(entry)) if session_kind == "api" or has_images else entry
    return entry


def store(db: Db, fragments: list[str]) -> FragmentIds:
    """Store those of the fragments that are new, and return the ids of all."""
    # Two writers may add the same text at once. That wastes a row, and saves them a lock.
    digests = [hashlib.sha256(fragment.encode()).digest()[:16] for fragment in fragments]
    known = dict(db.all(_KNOWN, digests=list(set(digests))))
    for digest, fragment in zip(digests, fragments, strict=True):
        if digest not in known:
            db.insert(row := FragmentRow(digest=digest, text=fragment))
            known[digest] = row.id
    return FragmentIds(known[digest] for digest in digests)


def remove_unused(steps: bulk.Steps) -> None:
    """Delete the fragments that no entry names. They are found in a read, so each write checks only later entries."""
    latest = select(EntryRow.id, EntryRow.created_at).order_by(col(EntryRow.id).desc()).limit(1)
    with steps.write() as db:  # which waits for the entries that are under way
        last_id, last_at = db.exec(latest).first() or (0, None)
    with steps.store.transaction(write=False) as db:
        sizes = dict(db.exec(select(col(FragmentRow.id), func.length(FragmentRow.text))).all())
        unused = sizes.keys() - _named(db, 0)
    for ids in bulk.batches(unused, lambda id: sizes[id] // _DELETED_FOR_ONE_INDEXED):
        with steps.write() as db:
            # If that entry has been deleted, SQLite may have used lower ids again.
            is_kept = db.exec(select(EntryRow.created_at).where(EntryRow.id == last_id)).first() == last_at
            still_unused = set(ids) - _named(db, last_id if is_kept else 0)
            db.exec(delete(FragmentRow).where(col(FragmentRow.id).in_(still_unused)))


def _named(db: Db, after: int | None) -> set[int]:
    """The ids of the fragments that the entries after this one name."""
    each = "search_each" if db.is_postgres else "json_each"
    lists = (
        "SELECT entry FROM entry WHERE id > :after AND kind IN ('header', 'compaction') AND substr(entry, 1, 1) = '['"
    )
    named = text(f"SELECT DISTINCT item.value FROM ({lists}) list, {each}(list.entry) item")
    return set(db.connection().execute(named, {"after": after}).scalars())
