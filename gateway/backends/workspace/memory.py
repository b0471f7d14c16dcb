"""The Markdown files in `memory/`. People edit them, and commands may have left links there. Functions here block."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from channels.charsets import decode
from gateway.backends.workspace.disk import write_atomically
from gateway.backends.workspace.paths import opened
from gateway.util.text import well_formed

MAIN_FILE = "MEMORY.md"
MAX_FILE_BYTES = 1_000_000
Stamps = dict[str, tuple[int, int]]


def stamps(folder: Path) -> Stamps:
    """Each file's size and time, which tell cheaply whether anything has changed."""
    try:
        with os.scandir(folder) as entries:
            files = [each for each in entries if each.name.endswith(".md") and each.is_file(follow_symlinks=False)]
            return {each.name: (each.stat().st_size, each.stat().st_mtime_ns) for each in files}
    except OSError:
        return {}


def read(folder: Path, name: str, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        return text_in(folder / name, max_bytes)
    except OSError:
        return ""


def text_in(path: Path, max_bytes: int) -> str:
    """Read a text file in any encoding. A link is not followed."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(f"{path.name} is not a file")
        return decode(file.read(max_bytes)).replace("\r\n", "\n")


def read_all(folder: Path) -> dict[str, str]:
    return {well_formed(name): read(folder, name) for name in sorted(stamps(folder))}


@dataclass(frozen=True)
class Locked:
    """A memory folder that nobody else is writing to."""

    folder: Path
    handle: int

    def read(self, name: str) -> str:
        return text_in(self.folder / name, -1) if os.path.lexists(self.folder / name) else ""

    def write(self, name: str, text: str) -> None:
        if text != self.read(name):
            write_atomically(self.handle, name, text.encode())


@contextmanager
def locked(folder: Path) -> Iterator[Locked]:
    """Hold the same lock as the file tools' writes."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with opened(folder) as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield Locked(folder, handle)


def note(folder: Path, day: date, text: str) -> str:
    """Append to that day's file, unless it says so already. Returns the file's name."""
    name = f"{day}.md"
    item = "- " + "\n  ".join(text.strip().removeprefix("- ").splitlines()) + "\n"
    with locked(folder) as files:
        before = files.read(name)
        before += "" if before.endswith("\n") or not before else "\n"
        files.write(name, before if f"\n{item}" in f"\n{before}" else before + item)
    return name
