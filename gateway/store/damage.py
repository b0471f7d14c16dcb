"""Detects a damaged store, from an error or by reading its whole file."""

import logging
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

log = logging.getLogger(__name__)

_SQLITE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_POSTGRES_CODES = ("XX001", "XX002")
_SMALL_BYTES = 20_000_000
"""Up to this size, a check is short enough to wait for."""
_PAUSE_FACTOR = 100
"""The pause after a check, as a multiple of the processor time that it took."""
_MIN_PAUSE, _MAX_PAUSE = 2, 3600
# SQLite has no checksums, so it misses a page that holds only the end of a long text. Stored JSON never has a NUL.
_ZEROED = "SELECT id FROM {table} WHERE instr(CAST({column} AS BLOB), x'00') LIMIT 1"


def message(fault: str | None) -> str:
    return (
        f"The store is damaged ({fault}). No message is taken in until that is mended. "
        "Stop Baton, and run `baton restore FILE` with your latest backup."
    )


def fault_of(error: BaseException) -> str | None:
    """The database driver's message if the error means damage, or else None."""
    cause = getattr(error, "orig", None) or error
    code = (getattr(cause, "sqlite_errorcode", None) or 0) & 0xFF
    is_damage = code in _SQLITE_CODES or getattr(cause, "sqlstate", None) in _POSTGRES_CODES
    return str(cause).partition("\n")[0] if is_damage else None


def first_fault(connection: sqlite3.Connection) -> str | None:
    """Read every page of a SQLite database, and describe the first fault, if there is one."""
    try:
        verdict = " ".join(connection.execute("PRAGMA quick_check(1)").fetchone()[0].split())
        if verdict != "ok" and not verdict.startswith("unable to validate"):
            return verdict.removeprefix("*** in database main *** ")
        zeroed = connection.execute(_ZEROED.format(table="entry", column="entry")).fetchone()
        # A backup may be older than this table.
        has_fragments = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'fragment'").fetchone()
        if has_fragments and connection.execute(_ZEROED.format(table="fragment", column="text")).fetchone():
            return "part of the text that transcript entries share is lost"
    except sqlite3.Error as error:
        if fault := fault_of(error):
            return fault
        raise
    return f"part of transcript entry {zeroed[0]} is lost" if zeroed else None


def check_file(path: Path) -> str | None:
    """Describe the first fault in a SQLite file that nobody else has open, such as a backup."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
        return first_fault(connection)


class Watch:
    """Remembers damage to the store until the process ends, and checks SQLite's file on its own thread."""

    def __init__(self, path: Path | None) -> None:
        self.fault: str | None = None
        self._path = path
        self._thread: threading.Thread | None = None
        self._connection: sqlite3.Connection | None = None
        self._checking, self._closed = threading.Lock(), threading.Event()
        self._stamp: tuple[int, ...] = ()
        self._checked_at = 0.0

    def note(self, fault: str | None) -> None:
        if fault and not self.fault:
            self.fault = fault
            log.error("%s", message(fault), extra={"store_damage": True})

    def start(self) -> None:
        """Start checking, once: a small file before this returns, and a large one in the background."""
        if self._path and self._thread is None:
            self._thread = threading.Thread(target=self._keep_checking, name="store check", daemon=True)
            self.check_if_small()
            self._thread.start()

    def check_if_small(self) -> None:
        with suppress(OSError):
            if self._path and self._path.stat().st_size <= _SMALL_BYTES:
                self._check(self._path)

    def _keep_checking(self) -> None:
        pause = 0.0
        while self._path and not self.fault and not self._closed.wait(pause):
            started = time.thread_time()
            self._check(self._path)
            pause = min(max(_MIN_PAUSE, _PAUSE_FACTOR * (time.thread_time() - started)), _MAX_PAUSE)

    def _check(self, path: Path) -> None:
        """Check the file. If it is unchanged, it is read again only now and then, in case the disk has gone bad."""
        with self._checking, suppress(OSError, sqlite3.Error):  # locked or interrupted, so there is a next time
            if self.fault or self._closed.is_set():
                return
            if not path.exists():
                return self.note(f"{path} is gone")
            status = path.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if stamp == self._stamp and time.monotonic() - self._checked_at < _MAX_PAUSE:
                return
            # A new connection, since the gateway's may have the pages in its cache.
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as self._connection:
                self.note(first_fault(self._connection))
            self._stamp, self._checked_at = stamp, time.monotonic()

    def close(self) -> None:
        self._closed.set()
        while not self._checking.acquire(timeout=0.01):
            with suppress(sqlite3.Error):
                if self._connection:
                    self._connection.interrupt()
        self._checking.release()
