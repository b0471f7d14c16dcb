"""Creates temporary mount points for protected paths that don't exist."""

import os
import stat
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SAME_FOLDER = b"./\n"
"""As a git folder's `commondir`, it changes nothing."""


class Placeholders:
    """Shared by all sessions, as removing a path takes its mount out of every sandbox. This blocks."""

    def __init__(self) -> None:
        self._users: Counter[Path] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def hold(self, path: Path, content: bytes | None) -> Iterator[None]:
        """Without content it is a folder, which git doesn't show."""
        with self._lock:
            if ours := path in self._users or _create(path, content):
                self._users[path] += 1
        try:
            yield
        finally:
            if ours:
                self._let_go(path, content)

    def _let_go(self, path: Path, content: bytes | None) -> None:
        with self._lock, suppress(OSError):
            self._users[path] -= 1
            if self._users[path]:
                return
            del self._users[path]
            with _parent_of(path) as parent:
                if content is None:
                    os.rmdir(path.name, dir_fd=parent)
                elif _holds(path, content):
                    os.unlink(path.name, dir_fd=parent)


def _create(path: Path, content: bytes | None) -> bool:
    if os.path.lexists(path):
        return content == SAME_FOLDER and _holds(path, SAME_FOLDER)  # Left by a gateway that was killed.
    try:
        with _parent_of(path) as parent:
            if content is None:
                os.mkdir(path.name, dir_fd=parent)
            else:
                with open(os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent), "wb") as file:
                    file.write(content)
    except OSError:
        return False
    return True


def _holds(path: Path, content: bytes) -> bool:
    status = path.lstat()
    return stat.S_ISREG(status.st_mode) and status.st_size == len(content) and path.read_bytes() == content


@contextmanager
def _parent_of(path: Path) -> Iterator[int]:
    parent = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        if os.readlink(f"/proc/self/fd/{parent}") != str(path.parent):
            raise NotADirectoryError(path.parent)
        yield parent
    finally:
        os.close(parent)
