"""Noticing that the store is damaged, from an error or by reading all of its file."""

import logging
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

log = logging.getLogger(__name__)

_SQLITE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_POSTGRES_CODES = ("XX001", "XX002")
_QUICK_BYTES = 20_000_000
"""Up to this size, a check is short enough to wait for."""
_REST_FACTOR = 100
"""The pause after a check, as a multiple of the processor time that it took."""
_SHORTEST_REST, _MAX_REST = 2, 3600
# SQLite has no checksums, so it misses a page that holds only the end of a long text. Stored JSON never has a NUL.
_ZEROED = "SELECT id FROM entry WHERE instr(CAST(entry AS BLOB), x'00') LIMIT 1"


def told(fault: str | None) -> str:
    return (
        f"The store is damaged ({fault}). No message is taken in until that is mended. "
        "Stop Baton, and run `baton restore FILE` with your latest backup."
    )


def shown_by(error: BaseException) -> str | None:
    """The driver's words, if the error means damage."""
    cause = getattr(error, "orig", None) or error
    code = (getattr(cause, "sqlite_errorcode", None) or 0) & 0xFF
    is_damage = code in _SQLITE_CODES or getattr(cause, "sqlstate", None) in _POSTGRES_CODES
    return str(cause).partition("\n")[0] if is_damage else None


def first_fault(connection: sqlite3.Connection) -> str | None:
    """Reads every page."""
    try:
        verdict = " ".join(connection.execute("PRAGMA quick_check(1)").fetchone()[0].split())
        if verdict != "ok" and not verdict.startswith("unable to validate"):
            return verdict.removeprefix("*** in database main *** ")
        zeroed = connection.execute(_ZEROED).fetchone()
    except sqlite3.Error as error:
        if fault := shown_by(error):
            return fault
        raise
    return f"part of transcript entry {zeroed[0]} is lost" if zeroed else None


def in_copy(path: Path) -> str | None:
    """For a file that nobody else has open."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
        return first_fault(connection)


class Watch:
    """Holds what is wrong with the store, until the process ends. A thread of its own checks SQLite's file."""

    def __init__(self, path: Path | None) -> None:
        self.fault: str | None = None
        self._path = path
        self._thread: threading.Thread | None = None
        self._connection: sqlite3.Connection | None = None
        self._looking, self._closed = threading.Lock(), threading.Event()
        self._stamp: tuple[int, ...] = ()
        self._looked_at = 0.0

    def note(self, fault: str | None) -> None:
        if fault and not self.fault:
            self.fault = fault
            log.error("%s", told(fault), extra={"store_damage": True})

    def start(self) -> None:
        """A small file is checked at once, and a large one while work goes on. A second call does nothing."""
        if self._path and self._thread is None:
            self._thread = threading.Thread(target=self._keep_looking, name="store check", daemon=True)
            self.look_if_quick()
            self._thread.start()

    def look_if_quick(self) -> None:
        with suppress(OSError):
            if self._path and self._path.stat().st_size <= _QUICK_BYTES:
                self._look(self._path)

    def _keep_looking(self) -> None:
        rest = 0.0
        while self._path and not self.fault and not self._closed.wait(rest):
            started = time.thread_time()
            self._look(self._path)
            rest = min(max(_SHORTEST_REST, _REST_FACTOR * (time.thread_time() - started)), _MAX_REST)

    def _look(self, path: Path) -> None:
        """A file that has not been written to is read again only now and then, for a disk that has gone bad."""
        with self._looking, suppress(OSError, sqlite3.Error):  # locked or interrupted, so there is a next time
            if self.fault or self._closed.is_set():
                return
            if not path.exists():
                return self.note(f"{path} is gone")
            status = path.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if stamp == self._stamp and time.monotonic() - self._looked_at < _MAX_REST:
                return
            # A new connection, since the gateway's may have the pages in its cache.
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as self._connection:
                self.note(first_fault(self._connection))
            self._stamp, self._looked_at = stamp, time.monotonic()

    def close(self) -> None:
        self._closed.set()
        while not self._looking.acquire(timeout=0.01):
            with suppress(sqlite3.Error):
                if self._connection:
                    self._connection.interrupt()
        self._looking.release()
