"""File work for the tools: off the event loop, in order, atomic, and never through a symlink."""

import asyncio
import errno
import fcntl
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, TypeVar

from gateway.agent.tool import ToolError
from gateway.backends.workspace.folders import Folders
from gateway.backends.workspace.path_policy import PARTIAL_FILE, PathPolicy, Place
from gateway.backends.workspace.paths import opened
from gateway.util.secrets import Redactor
from gateway.util.shares import SharedThreads

T = TypeVar("T")

TIME_LIMIT_SECONDS = 20
PAGE_CHARS = 15_000
# Threads of their own, so that slow searches hold up neither the store nor DNS look-ups.
_THREADS = SharedThreads("files", total=16, each=4)
_PLAIN_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "No such file or folder.",
    errno.ENOTDIR: "Part of that path is not a folder.",
    errno.ELOOP: "That path has a symlink that can't be followed.",
}


class Disk:
    """File operations for one tool call, with its path policy and time limit."""

    def __init__(self, folders: Folders, cancelled: threading.Event) -> None:
        self.policy = PathPolicy(folders)
        self._cancelled = cancelled
        self._deadline = time.monotonic() + TIME_LIMIT_SECONDS

    def check_time(self) -> None:
        """Raise TimeoutError if cancelled or out of time. Long work calls this, since a thread can't be killed."""
        if self._cancelled.is_set() or time.monotonic() > self._deadline:
            raise TimeoutError

    def is_folder(self, place: Place) -> bool:
        return place.path == place.root or os.path.isdir(place.path)

    def children(self, place: Place) -> list[tuple[Place, bool]]:
        with _open_folder(place.root, place.path) as folder, os.scandir(folder) as entries:
            return list(self.policy.children(place, list(entries)))

    def entries(self, place: Place) -> list[tuple[str, bool, bool]]:
        """A folder's names in order, hidden ones too, each with whether it is a real folder and whether a symlink."""
        with _open_folder(place.root, place.path) as folder, os.scandir(folder) as entries:
            return sorted((each.name, each.is_dir(follow_symlinks=False), each.is_symlink()) for each in entries)

    def open(self, place: Place) -> BinaryIO:
        if self.is_folder(place):
            raise ToolError("That is a folder, not a file.")
        with _open_folder(place.root, place.path.parent) as folder:
            return _open_file(folder, place.path.name)

    def replace(self, place: Place, content: bytes) -> None:
        with _open_folder(place.root, place.path.parent, create=True) as folder:
            self._lock(folder)
            _replace(folder, place.path.name, content)

    def update(self, place: Place, change: Callable[[BinaryIO], bytes]) -> None:
        with _open_folder(place.root, place.path.parent) as folder:
            self._lock(folder)
            with _open_file(folder, place.path.name) as file:
                content = change(file)
            self.check_time()
            _replace(folder, place.path.name, content)

    def content(self, place: Place, max_bytes: int = -1) -> bytes | None:
        """A protected file's bytes, or None if it is missing. A folder there is the sandbox's stand-in for it."""
        with suppress(FileNotFoundError):
            if not self.is_folder(place):
                with self.open(place) as file:
                    return file.read(max_bytes)
        return None

    def swap(self, place: Place, expected: bytes | None, content: bytes | None) -> bool:
        """Give a protected file new content if it still has the expected one. None stands for no file."""
        with _open_folder(place.root, place.path.parent, create=True) as folder:
            self._lock(folder)
            if self.content(place) != expected:
                return False
            if self.is_folder(place):
                os.rmdir(place.path.name, dir_fd=folder)
            if content is not None:
                _replace(folder, place.path.name, content)
            elif expected is not None:
                os.unlink(place.path.name, dir_fd=folder)
            return True

    def _lock(self, folder: int) -> None:
        """Lock the folder against writes by other sessions and processes, until its descriptor is closed."""
        while True:
            self.check_time()
            with suppress(BlockingIOError):
                return fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._cancelled.wait(0.005)


@dataclass
class Workspace:
    """One run's access to its workspace, memory and scratch folders."""

    folders: Folders
    redact: Redactor
    page_chars: int = PAGE_CHARS
    """The most that one tool result holds. It is less in a small window."""
    whole_chars: int = 250_000
    """The most for a result that is needed whole, such as a skill's instructions."""
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def on_disk(self, work: Callable[[Disk], T]) -> T:
        """Run `work` in a thread. A run's calls take turns in order, since any two paths may be one file."""
        cancelled = threading.Event()
        try:
            async with self._turn:
                return await _THREADS.run(lambda: work(Disk(self.folders, cancelled)))
        except TimeoutError:
            raise ToolError(f"Gave up after {TIME_LIMIT_SECONDS} s. Nothing was changed.") from None
        except OSError as error:
            # Not str(error), which holds the host's path.
            raise ToolError(_PLAIN_ERRORS.get(error.errno, f"{error.strerror}.")) from None
        finally:
            cancelled.set()

    async def save(self, path: str, content: bytes) -> str:
        """Create or replace a file, and return its path in plain form."""

        def work(disk: Disk) -> str:
            place = disk.policy.locate_for_writing(path)
            disk.replace(place, content)
            return place.name

        return await self.on_disk(work)


@contextmanager
def _open_folder(root: Path, path: Path, create: bool = False) -> Iterator[int]:
    """Open a folder one step at a time from `root`, refusing symlinks: the checked path had none."""
    make_private(root)
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(root, flags)
    try:
        for name in path.relative_to(root).parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                    os.fsync(folder)
            parent, folder = folder, os.open(name, flags, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def make_private(folder: Path) -> None:
    if folder.exists():
        return
    make_private(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    with opened(folder.parent) as parent:
        os.fsync(parent)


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


def _regular_file(folder: int, name: str) -> os.stat_result:
    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if stat.S_ISDIR(status.st_mode):
        raise ToolError("That is a folder, not a file.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError("That is not a regular file, but a pipe, a socket, a device or a broken link.")
    return status


def _open_file(folder: int, name: str) -> BinaryIO:
    _regular_file(folder, name)
    return open_in(folder, name)


def open_in(folder: int, name: str) -> BufferedReader:
    """Open a file of a folder's descriptor for reading, without following a link or blocking on a pipe."""
    return open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def _replace(folder: int, name: str, content: bytes) -> None:
    try:
        old = _regular_file(folder, name)
    except FileNotFoundError:
        old = None
    if old and not old.st_mode & 0o222:
        raise ToolError("That file is read-only: its mode allows no writing.")
    write_atomically(folder, name, content, old)


def write_atomically(folder: int, name: str, content: bytes, old: os.stat_result | None = None) -> None:
    """Write a file of a locked folder's descriptor in one step. It gets the owner and mode of `old`."""
    # The folder is locked, so a partial file that is already there was left by a crash.
    _remove_partial(folder)
    try:
        descriptor = os.open(PARTIAL_FILE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666, dir_fd=folder)
        with open(descriptor, "wb") as file:
            if old:
                with suppress(OSError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, old.st_mode & 0o777)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(PARTIAL_FILE, name, src_dir_fd=folder, dst_dir_fd=folder)
        os.fsync(folder)
    finally:
        _remove_partial(folder)


def _remove_partial(folder: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(PARTIAL_FILE, dir_fd=folder)
