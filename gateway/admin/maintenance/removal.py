"""The deleting that prune and erase share: rows, index entries, files, and the text left in the database's pages."""

import os
import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy.exc import DBAPIError
from sqlmodel import col, delete, func, select

from gateway.admin.maintenance import postgres
from gateway.admin.maintenance.archive import DATABASE, MaintenanceError
from gateway.sessions.context.scrubbing import Scrubber
from gateway.store.database import Db, Store
from gateway.store.handoffs import HandoffRow
from gateway.store.search import search_index
from gateway.store.tables import EntryRow, OutboxRow, new_id


@dataclass
class Removal:
    """Deletes and counts rows, and collects the files to change. A trial is the same work, rolled back."""

    db: Db
    is_trial: bool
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
        return [failure for scrubber, _, _ in self.scrubs for failure in scrubber.failed]

    def delete(self, what: str, table: Any, *conditions: Any) -> None:
        self.db.flush()
        statement = delete(table).where(*conditions).execution_options(synchronize_session=False)
        self.counts[what] += self.db.exec(statement).rowcount

    def unindex(self, entry_ids: Iterable[int | None]) -> None:
        if not self.is_trial:
            search_index.remove_entries(self.db, sorted(filter(None, entry_ids)))

    def delete_entries(self, *conditions: Any) -> None:
        self.unindex(self.db.exec(select(EntryRow.id).where(*conditions)).all())
        self.delete("transcript entries", EntryRow, *conditions)

    def delete_outbox(self, *conditions: Any) -> None:
        last = select(func.max(OutboxRow.id))
        before = self.db.exec(last).one()
        self.delete("outbox messages", OutboxRow, col(OutboxRow.channel) != "", *conditions)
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


def remove_tree(root: Path) -> None:
    """Delete a file or a tree, following no link, also where a tool has left read-only folders."""
    if root.is_symlink() or not root.is_dir():
        return root.unlink(missing_ok=True)
    root.chmod(0o700)
    for folder, folders, _ in os.walk(root):
        for path in (Path(folder, name) for name in folders):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(root)


def wipe(store: Store, state_dir: Path) -> None:
    """Rewrite the index, free pages and write-ahead log, where deleted text stays until then."""
    with store.transaction() as db:
        search_index.merge(db)
    try:
        if store.url:
            return postgres.rewrite(store.url)
        with closing(sqlite3.connect(state_dir / DATABASE, timeout=30, isolation_level=None)) as raw:
            raw.execute("VACUUM")
            if raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise sqlite3.OperationalError("another program is reading it")
    except (sqlite3.Error, DBAPIError) as error:
        cause = getattr(error, "orig", error)
        raise MaintenanceError(
            f"The rows are deleted, but their text is still in the file: {cause}. Run this again with --yes."
        ) from error
