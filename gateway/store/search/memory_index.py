"""Keeps the search index in step with an agent's memory files.

A change is planned in a read, and made in batches. Each batch replaces the file's digest, and names the one it expects.
So a plan that was overtaken is refused, and a file that was left half done is taken up again at the next sync.
"""

import json
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from gateway.store import bulk
from gateway.store.database import Db
from gateway.store.search import search_index
from gateway.store.search.search_index import FIRST_MEMORY_ID, TermColumns, digest_of, sql

MAX_PASSAGE_CHARS = 8000

_PASSAGE_BREAK = re.compile(r"\n[ \t\r]*\n|\n(?=(?:[-*+]|\d+[.)]|#+)[ \t])")
_DATED_NAME = re.compile(r"(?:^|/)(\d{4}-\d\d-\d\d)\.md$")
_OF_SHELF = "shelf = (SELECT id FROM search_shelf WHERE audience = ? AND kind = 'memory' AND name = ?)"


class Overtaken(Exception):
    """Somebody else has changed a file's passages since the plan was made."""


@dataclass(eq=False)
class _File:
    name: str
    stored: str | None
    """The digest that the store has, if any."""
    wanted: str | None
    """The digest of its text, or None if it was deleted."""
    vectors: dict[str, Sequence[Any]] = field(default_factory=dict)
    """Those of the passages that may only have moved, so that the model need not be paid again."""


class Step(NamedTuple):
    """Removes one passage of a file, or adds one. A file's last step does neither."""

    file: _File
    size: int = 0
    old_id: int | None = None
    text: str = ""
    columns: TermColumns | None = None


def split_passages(text: str) -> list[str]:
    """Split Markdown into paragraphs and list items. An item keeps what is nested in it."""
    return [passage for part in _PASSAGE_BREAK.split(text) for piece in _pieces(part) if (passage := piece.strip())]


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) > (most := start + MAX_PASSAGE_CHARS):
        end = next((at for gap in "\n " if (at := text.rfind(gap, start + 1, most)) > 0), most)
        yield text[start:end]
        start = end
    yield text[start:]


def digests(db: Db, audience: str, agent_id: str) -> dict[str, str]:
    return dict(sql(db, f"SELECT name, digest FROM search_file WHERE {_OF_SHELF}", audience, agent_id))


def plan(db: Db, audience: str, agent_id: str, files: Mapping[str, str], unchanged: Collection[str] = ()) -> list[Step]:
    """The steps that make the index match these files (name to text). Any that neither names is taken as deleted."""
    known, steps = digests(db, audience, agent_id), list[Step]()
    for name in sorted((known.keys() | files.keys()) - set(unchanged)):
        file = _File(name, known.get(name), digest_of(files[name]) if name in files else None)
        if file.stored != file.wanted:
            steps += _steps(db, (audience, agent_id), file, files.get(name, ""))
    return steps


def _steps(db: Db, shelf: tuple[str, str], file: _File, text: str) -> Iterator[Step]:
    passages, old = split_passages(text), list[Any]()
    if file.stored is not None:
        listed = f"SELECT id, forgotten, memory_text FROM search_passage WHERE {_OF_SHELF} AND thread = ?"
        old += sql(db, f"{listed} ORDER BY position", *shelf, file.name)
    # A forgotten passage's row holds its digest, and keeps it out for as long as it is in the file.
    if forgotten := {digest for _, is_forgotten, digest in old if is_forgotten}:
        present = set(map(digest_of, passages))
        yield from (Step(file, 0, id) for id, is_forgotten, digest in old if is_forgotten and digest not in present)
        passages = [passage for passage in passages if digest_of(passage) not in forgotten]
    live = [(id, said) for id, is_forgotten, said in old if not is_forgotten]
    # Memory files mostly grow at the end, so the unchanged start is left as it is.
    kept = sum(1 for _ in takewhile(lambda pair: pair[0][1] == pair[1], zip(live, passages, strict=False)))
    if live[kept:]:
        moved = "SELECT p.memory_text, v.model, v.starts, v.vectors FROM json_each(?) c CROSS JOIN search_passage p"
        moved += " ON p.id = c.value JOIN search_vector v ON v.passage = p.id"
        file.vectors = {row[0]: row[1:] for row in sql(db, moved, json.dumps([id for id, _ in live[kept:]]))}
    yield from (Step(file, len(said), id) for id, said in reversed(live[kept:]))
    yield from (Step(file, len(passage), text=passage) for passage in passages[kept:])
    yield Step(file)


def batches(steps: Iterable[Step]) -> Iterator[list[Step]]:
    """Group the steps, and make each group's terms as it is asked for, so that no write has to."""
    for batch in bulk.batches(steps, lambda step: step.size):
        yield [step._replace(columns=search_index.term_columns(step.text)) if step.text else step for step in batch]


def apply(db: Db, audience: str, agent_id: str, batch: Sequence[Step]) -> None:
    """Make a plan's next steps. If this raises, the rest of the plan is of no use."""
    shelf = search_index.shelf_of(db, audience, "memory", agent_id)
    for file, group in groupby(batch, lambda step: step.file):
        steps = list(group)
        is_done = not (steps[-1].old_id or steps[-1].text)
        _move_on(db, shelf, file, file.wanted if is_done else f"unfinished {secrets.token_hex(8)}")
        search_index.remove_entries(db, [step.old_id for step in steps if step.old_id])
        first_id = max(FIRST_MEMORY_ID, sql(db, "SELECT coalesce(max(id), 0) + 1 FROM search_passage")[0][0])
        for id, (text, columns) in enumerate(((step.text, step.columns) for step in steps if step.columns), first_id):
            search_index.insert(db, id, shelf, file.name, text, _date_of(file.name), columns)
            if text in file.vectors:
                search_index.add_vectors(db, id, *file.vectors[text])


def _move_on(db: Db, shelf: int, file: _File, digest: str | None) -> None:
    removed = sql(db, "DELETE FROM search_file WHERE shelf = ? AND name = ? RETURNING digest", shelf, file.name)
    if (removed[0][0] if removed else None) != file.stored:
        raise Overtaken
    if digest:
        sql(db, "INSERT INTO search_file VALUES (?, ?, ?)", shelf, file.name, digest)
    file.stored = digest


def sync_memory(db: Db, audience: str, agent_id: str, files: Mapping[str, str]) -> None:
    """Make the index match these files in one transaction, which is for a store that nobody else is using."""
    for batch in batches(plan(db, audience, agent_id, files)):
        apply(db, audience, agent_id, batch)


def removal_plans(db: Db, audience: str, matches: Callable[[str], bool]) -> dict[str, list[Step]]:
    """For each agent, the plan to remove the files that have a matching passage. The next sync indexes them again."""
    passages = sql(
        db,
        "SELECT s.name, p.thread, p.memory_text FROM search_shelf s JOIN search_passage p ON p.shelf = s.id "
        "WHERE s.audience = ? AND s.kind = 'memory'",
        audience,
    )
    found: dict[str, set[str]] = {}
    for agent_id, name, text in passages:
        if matches(text or ""):
            found.setdefault(agent_id, set()).add(name)
    return {
        agent_id: plan(db, audience, agent_id, {}, digests(db, audience, agent_id).keys() - names)
        for agent_id, names in found.items()
    }


def _date_of(file_name: str) -> datetime | None:
    try:
        return (
            datetime.fromisoformat(dated[1]).replace(tzinfo=UTC) if (dated := _DATED_NAME.search(file_name)) else None
        )
    except ValueError:
        return None
