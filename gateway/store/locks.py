"""File locks on a state folder. The system drops a dead process's locks, so none goes stale.

`baton run` holds both locks. A `baton chat` that finds no gateway holds the worker's, until one starts.
"""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from gateway.store.database import make_private_folder


def _take(state_dir: Path, name: str, wait: float) -> BaseFileLock | None:
    make_private_folder(state_dir)
    lock = FileLock(state_dir / name, thread_local=False)
    try:
        lock.acquire(timeout=wait)
    except Timeout:
        return None
    return lock


def take_gateway_lock(state_dir: Path, wait: float = 0) -> BaseFileLock | None:
    return _take(state_dir, "gateway.lock", wait)


def take_worker_lock(state_dir: Path, wait: float = 0) -> BaseFileLock | None:
    return _take(state_dir, "worker.lock", wait)


def gateway_is_running(state_dir: Path) -> bool:
    if lock := take_gateway_lock(state_dir):
        lock.release()
    return lock is None


def worker_is_running(state_dir: Path) -> bool:
    """Whether a gateway runs sessions, or a `baton chat` does."""
    if lock := take_worker_lock(state_dir):
        lock.release()
    return lock is None
