"""The deleting that prune and erase share: rows, index entries, files, and the text left in the database's pages."""

import os
import sqlite3
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from math import inf
from pathlib import Path
from typing import Any, TypeVar, cast

from sqlalchemy import Select, create_engine
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.sql.visitors import iterate
from sqlmodel import and_, case, col, delete, func, select, true, tuple_, update

from gateway.admin.maintenance import postgres, scraps
from gateway.admin.maintenance.archive import DATABASE, MaintenanceError
from gateway.backends.workspace.disk import remove_tree
from gateway.sessions.context.scrubbing import Scrubber
from gateway.store import bulk, fragments
from gateway.store.database import Db
from gateway.store.handoffs import HandoffRow
from gateway.store.search import search_index
from gateway.store.tables import EntryRow, OutboxRow, new_id
from gateway.store.vacuum import REWRITE_WANTED

ROWS_AT_ONCE = 250
MAX_REWRITTEN_BYTES = 16_000_000
"""A larger store is not rewritten under a running gateway, since every chat would wait for that."""

R = TypeVar("R")


@dataclass
class Removal:
    """Deletes and counts rows, and collects the files to change. A trial is the same work, rolled back.

    It is all one transaction, `db`, unless there are `steps`. Then `db` only reads, and each change is made in short
    transactions. So the order matters: when the work is cut off anywhere, doing it again must complete it.
    """

    db: Db
    is_trial: bool
    steps: bulk.Steps | None = None
    counts: Counter[str] = field(default_factory=Counter)
    paths: list[Path] = field(default_factory=list)
    """Files and folders to remove after the commit."""
    scrubs: list[tuple[Scrubber, Path, list[Path]]] = field(default_factory=list)
    """Folders, and single files, that are to lose some of their lines after the commit."""

    def change_files(self) -> list[str]:
        """Remove and scrub the files, once the transaction is committed. Returns what could not be changed."""
        for path in self.paths:
            remove_tree(path)
        for scrubber, folder, files in self.scrubs:
            scrubber.scrub(folder, files)
        return list(dict.fromkeys(failure for scrubber, _, _ in self.scrubs for failure in scrubber.failed))

    @contextmanager
    def write(self) -> Iterator[Db]:
        """Make the block's changes one transaction, with those that it makes through this removal."""
        reader, steps = self.db, self.steps
        if steps is None:
            yield reader
            reader.flush()
            return
        reader.close()
        try:
            with steps.write() as self.db:
                self.steps = None
                yield self.db
        finally:
            self.db, self.steps = reader, steps

    def _parts(self, table: Any, conditions: Sequence[Any], size: int = ROWS_AT_ONCE) -> Iterator[Sequence[Any]]:
        """Yield the conditions for one part of the matching rows after another, each within its transaction."""
        if self.steps is None:
            with self.write():
                yield conditions
            return
        columns = list(table.__table__.primary_key)
        key = tuple_(*columns) if columns[1:] else columns[0]
        keys = self.db.exec(select(*columns).where(*conditions)).all()
        # Those that need no scan are checked again. The CASE keeps the planner to the primary key.
        cheap = [each for each in conditions if not any(isinstance(part, Select) for part in iterate(each))]
        still_holds = case((and_(true(), *cheap), 1), else_=0) == 1
        for start in range(0, len(keys), size):
            with self.write():
                yield key.in_(keys[start : start + size]), still_holds

    def _delete(self, what: str, table: Any, conditions: Sequence[Any]) -> None:
        self.db.flush()
        statement = delete(table).where(*conditions).execution_options(synchronize_session=False)
        self.counts[what] += self.db.exec(statement).rowcount

    def delete(self, what: str, table: Any, *conditions: Any) -> None:
        for part in self._parts(table, conditions):
            self._delete(what, table, part)

    def update(self, table: Any, *conditions: Any, **values: Any) -> int:
        """Give the matching rows these values, and return how many they are."""
        statement = update(table).values(**values)
        return sum(self.db.exec(statement.where(*part)).rowcount for part in self._parts(table, conditions))

    def each(self, table: type[R], *conditions: Any) -> Iterator[R]:
        """Yield the matching rows, for the caller to change."""
        for part in self._parts(table, conditions, ROWS_AT_ONCE // 5):
            yield from self.db.exec(select(table).where(*part)).all()

    def by_size(self, ids: Sequence[int]) -> Iterator[list[int]]:
        """Yield these entries' or passages' ids in batches, each within its transaction."""
        sizes = search_index.sizes(self.db, ids) if self.steps else {}
        batches = bulk.batches(ids, lambda id: sizes.get(id, 0), bulk.COMMAND_BATCH_CHARS)
        for batch in batches if self.steps else [list(ids)]:
            with self.write():
                yield batch

    def unindex(self, ids: Sequence[int]) -> None:
        if not self.is_trial:
            search_index.remove_entries(self.db, ids)

    def delete_entries(self, *conditions: Any) -> None:
        is_in_steps, found = self.steps is not None, self.db.exec(select(EntryRow.id).where(*conditions))
        for ids in self.by_size(sorted(filter(None, found))):
            self.unindex(ids)
            self._delete("transcript entries", EntryRow, [col(EntryRow.id).in_(ids)] if is_in_steps else conditions)

    def delete_outbox(self, *conditions: Any) -> None:
        last = select(func.max(OutboxRow.id))
        for part in self._parts(OutboxRow, [col(OutboxRow.channel) != "", *conditions]):
            before = self.db.exec(last).one()
            self._delete("outbox messages", OutboxRow, part)
            if self.db.exec(last).one() != before:
                # SQLite would use the id again, and a send that is under way would then mark the wrong row as sent.
                self.db.add(OutboxRow(id=before, delivery_id=f"deleted:{new_id()}", channel="", chat="", state="sent"))

    def delete_handoffs(self, *conditions: Any) -> None:
        for path in self.db.exec(select(HandoffRow.path).where(*conditions, ~col(HandoffRow.in_workspace))):
            if (folder := Path(path).parent).name.startswith("baton-handoff-") and _is_ours(folder):
                self.paths.append(folder)
        self.delete("handoffs", HandoffRow, *conditions)


def _is_ours(folder: Path) -> bool:
    """Whether this user owns the folder. Once /tmp has been cleared, anybody could have made one of that name."""
    return folder.is_dir() and not folder.is_symlink() and folder.stat().st_uid == os.getuid()


def try_out(steps: bulk.Steps, work: Callable[[Removal], None]) -> Removal:
    """Do the work and undo it. A running gateway is not locked out meanwhile, unless there is no other way."""
    if steps.is_shared:
        # On PostgreSQL a read takes no lock but those of the rows that it changes.
        with suppress(sqlite3.Error, OperationalError), steps.store.transaction(write=False) as db:
            if db.is_postgres:
                return _tried(db, work)
            with closing(sqlite3.connect("")) as copy:  # a file without a name, which goes with the process
                cast(sqlite3.Connection, db.connection().connection.dbapi_connection).backup(copy)
                with Db(create_engine("sqlite://", creator=lambda: copy, hide_parameters=True)) as copied:
                    return _tried(copied, work)
    with steps.store.transaction() as db:
        return _tried(db, work)


def _tried(db: Db, work: Callable[[Removal], None]) -> Removal:
    work(trial := Removal(db, is_trial=True))
    db.rollback()
    return trial


def carry_out(steps: bulk.Steps, work: Callable[[Removal], None]) -> Removal:
    """Do the work on the store: in one transaction, or in steps beside a running gateway."""
    with steps.store.transaction(write=not steps.is_shared) as db:
        if not steps.is_shared:
            work(removal := Removal(db, is_trial=False))
            return removal
        engine = db.get_bind()
    with Db(engine) as reader:
        work(removal := Removal(reader, is_trial=False, steps=steps))
    return removal


def wipe(steps: bulk.Steps, state_dir: Path) -> bool:
    """Clear deleted text from the index, the pages and the write-ahead log. Returns whether the store was rewritten."""
    fragments.remove_unused(steps)
    for part in count():
        with steps.write() as db:
            if not search_index.merge(db, is_first=not part):
                break
    most = MAX_REWRITTEN_BYTES if steps.is_shared else inf
    try:
        if steps.store.url:
            return postgres.rewrite(steps.store.url, most)
        with closing(sqlite3.connect(state_dir / DATABASE, timeout=30, isolation_level=None)) as raw:
            in_use = "SELECT (page_count - freelist_count) * page_size"
            (size,) = raw.execute(
                f"{in_use} FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            ).fetchone()
            if is_small := bool(size <= most):
                raw.execute("VACUUM")
                (state_dir / REWRITE_WANTED).unlink(missing_ok=True)
            else:
                (state_dir / REWRITE_WANTED).touch()
                _clear_scraps(state_dir / DATABASE)
            scraps.empty_log(raw)
            return is_small
    except (sqlite3.Error, DBAPIError) as error:
        cause = getattr(error, "orig", error)
        raise MaintenanceError(
            f"The rows are deleted, but their text is still in the file: {cause}. Run this again with --yes."
        ) from error


def _clear_scraps(file: Path) -> None:
    done = subprocess.run([sys.executable, "-I", scraps.__file__, file], capture_output=True, text=True, check=False)
    if done.returncode:
        raise sqlite3.OperationalError(done.stderr.strip() or "clearing it was cut off")
