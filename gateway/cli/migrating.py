"""Creates or migrates a SQLite store in a child process, so that the gateway does not keep Alembic's 10 MB."""

import os
import signal
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from gateway.store.database import Store
from gateway.store.schema import known_revisions


@contextmanager
def migrating_meanwhile(state_dir: Path) -> Iterator[None]:
    """Migrate while the block runs. What the child leaves undone is done, or reported, when the store is opened."""
    if (child := None if _is_current(state_dir / "baton.db") else _start_child(state_dir)) is None:
        yield
        return
    try:
        yield
        with suppress(ChildProcessError):  # where SIGCHLD is ignored
            os.waitpid(child, 0)
    except BaseException:  # the gateway is stopped. A migration is one transaction, so none is left half done
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
        raise


def _start_child(state_dir: Path) -> int | None:
    if sys.platform != "linux" or threading.active_count() > 1:  # a fork is not safe then
        return None
    try:
        child = os.fork()
    except OSError:
        return None
    if child == 0:
        try:
            Store(state_dir).close()
        finally:
            os._exit(0)
    return child


def _is_current(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as connection:
            revisions = [row[0] for row in connection.execute("SELECT version_num FROM alembic_version")]
    except sqlite3.Error:
        return False
    return revisions == known_revisions()[-1:]
