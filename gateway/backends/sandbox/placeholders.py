"""Creates temporary mount points for protected paths that don't exist."""

import os
import stat
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.backends.sandbox.exactly import exact_folder

SAME_FOLDER = b"./\n"
"""The placeholder for a git folder's `commondir`. It points to the folder itself, so it changes nothing."""


class Placeholders:
    """Counts each placeholder's users across sessions, as removing it unmounts it in every sandbox. This blocks."""

    def __init__(self) -> None:
        self._users: Counter[Path] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def hold(self, path: Path, content: bytes | None) -> Iterator[None]:
        """Keep a placeholder at `path` while the block runs. With no content it is a folder, which git doesn't show."""
        with self._lock:
            if ours := path in self._users or _create(path, content):
                self._users[path] += 1
        try:
            yield
        finally:
            if ours:
                self._release(path, content)

    def _release(self, path: Path, content: bytes | None) -> None:
        with self._lock, suppress(OSError):
            self._users[path] -= 1
            if self._users[path]:
                return
            del self._users[path]
            with exact_folder(str(path.parent)) as parent:
                if content is None:
                    os.rmdir(Path(parent, path.name))
                elif _holds(path, content):
                    os.unlink(Path(parent, path.name))


def _create(path: Path, content: bytes | None) -> bool:
    if os.path.lexists(path):
        return content == SAME_FOLDER and _holds(path, SAME_FOLDER)  # Left by a gateway that was killed.
    try:
        with exact_folder(str(path.parent)) as parent:
            if content is None:
                os.mkdir(Path(parent, path.name))
            else:
                with open(os.open(Path(parent, path.name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
                    file.write(content)
    except OSError:
        return False
    return True


def _holds(path: Path, content: bytes) -> bool:
    status = path.lstat()
    return stat.S_ISREG(status.st_mode) and status.st_size == len(content) and path.read_bytes() == content
