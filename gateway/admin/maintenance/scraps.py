"""Clears deleted text from a SQLite store that is in use and too large to rewrite.

`secure_delete` overwrites a row where it is. But when SQLite rearranges a page, it can leave an older copy in the
page's unallocated space, which it never reads and which no statement reaches. So that space is zeroed in the file.
See https://www.sqlite.org/fileformat.html#b_tree_pages.

This runs as a program of its own, because closing the file would drop the locks of its process's connections.
"""

import os
import sqlite3
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

_PATIENCE_SECONDS = 30
_PAGES_AT_ONCE = 1000
_HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By a b-tree page's first byte."""
_MAX_PAGES = 2 << 24
"""Other pages start with a page's number, whose first byte is 0 or 1 in a file of fewer pages."""


def empty_log(connection: sqlite3.Connection) -> None:
    """Truncate the write-ahead log. Writers are locked out while that waits for a reader, so it waits in between."""
    connection.execute("PRAGMA busy_timeout = 10")
    for _ in _tries():
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            return


def _tries() -> Iterator[None]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(0.1)
    raise sqlite3.OperationalError("another program is using it")


def _scrap(page: bytes) -> range | None:
    """The unallocated space of a sound b-tree page, unless it is all zeros."""
    if not (page and (header := _HEADER_SIZES.get(page[0]))):
        return None
    cells, end = struct.unpack_from(">HH", page, 3)
    start = header + 2 * cells
    if not start < end <= len(page) or page.count(0, start, end) == end - start:
        return None
    return range(start, end) if min(struct.unpack_from(f">{cells}H", page, header), default=end) >= end else None


@contextmanager
def _at_rest(connection: sqlite3.Connection, path: str) -> Iterator[None]:
    """Hold the write lock with the log empty. The file is then the whole store, and nobody else can change it."""
    for _ in _tries():
        empty_log(connection)
        with suppress(sqlite3.OperationalError):  # a writer was quicker
            connection.execute("BEGIN IMMEDIATE")
        if connection.in_transaction and not os.stat(f"{path}-wal").st_size:
            break
        connection.rollback()
    with connection:
        yield
        # After any write, the other connections drop their cached pages, from which the scraps would come back.
        connection.execute(f"PRAGMA user_version = {connection.execute('PRAGMA user_version').fetchone()[0]}")


def clear(path: str) -> None:
    with open(path, "r+b", 0) as file, closing(sqlite3.connect(path, _PATIENCE_SECONDS, isolation_level=None)) as db:
        size, pages, has_maps = (
            db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_size", "page_count", "auto_vacuum")
        )
        if has_maps or pages >= _MAX_PAGES // 2:
            raise sqlite3.NotSupportedError("it can be cleared only while Baton is stopped")

        def scrap_at(offset: int) -> range | None:
            return _scrap(os.pread(file.fileno(), size, offset))

        empty_log(db)
        found = list(filter(scrap_at, range(size, pages * size, size)))
        for first in range(0, len(found), _PAGES_AT_ONCE):
            with _at_rest(db, path):
                for offset in found[first : first + _PAGES_AT_ONCE]:
                    if scrap := scrap_at(offset):
                        os.pwrite(file.fileno(), bytes(len(scrap)), offset + scrap.start)
            os.fsync(file.fileno())
            time.sleep(0.1)  # for the gateway's writes


if __name__ == "__main__":
    try:
        clear(os.path.realpath(sys.argv[1]))
    except (sqlite3.Error, OSError) as error:
        sys.exit(str(error))
