"""The rewrite of SQLite's file after a migration, or that `prune` or `erase` has left for the next start."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

log = logging.getLogger(__name__)

REWRITE_WANTED = "rewrite-wanted"
"""The name of an empty file in the state folder."""


def rewrite_if_wanted(state_dir: Path) -> None:
    if not (mark := state_dir / REWRITE_WANTED).exists():
        return
    log.info("Rewriting the store, to finish an upgrade, a prune or an erasure")
    try:
        with closing(sqlite3.connect(state_dir / "baton.db", timeout=30, isolation_level=None)) as connection:
            connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        mark.unlink(missing_ok=True)  # another start may have rewritten it too
    except sqlite3.Error as error:
        log.warning("The store could not be rewritten, so the next start tries again: %s", error)
