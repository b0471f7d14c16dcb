"""The Markdown files in `memory/`. People edit them, and commands may have left links there. Functions here block."""

import fcntl
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack
from datetime import date
from pathlib import Path

from gateway.util.text import decode, well_formed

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


def rewrite(folder: Path, name: str, change: Callable[[str], str]) -> None:
    """Replace a file's text with `change(text)`, atomically and under the same lock as the file tools' writes."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
        fcntl.flock(handle, fcntl.LOCK_EX)
        before = text_in(folder / name, -1) if os.path.lexists(folder / name) else ""
        if (after := change(before)) == before:
            return
        fresh = folder / ".baton-partial"
        fresh.unlink(missing_ok=True)
        with open(fresh, "x", encoding="utf-8") as file:
            file.write(after)
            file.flush()
            os.fsync(file.fileno())
        fresh.replace(folder / name)
        os.fsync(handle)


def note(folder: Path, day: date, text: str) -> str:
    """Append to that day's file, unless it says so already. Returns the file's name."""
    name = f"{day}.md"
    item = "- " + "\n  ".join(text.strip().removeprefix("- ").splitlines()) + "\n"

    def change(before: str) -> str:
        before += "" if before.endswith("\n") or not before else "\n"
        return before if f"\n{item}" in f"\n{before}" else before + item

    rewrite(folder, name, change)
    return name
