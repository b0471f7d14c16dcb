"""Opens and compares paths. The deny rules treat as equal what the most lenient file system would."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def real(path: Path | str) -> Path:
    """The path with its symlinks resolved, as far as it exists."""
    return Path(os.path.realpath(path))


def fold(name: Path | str) -> str:
    """Normalise a name as macOS does, which ignores case, Unicode composition and invisible characters."""
    text = str(name)
    if text.isascii():
        return text.lower()
    return "".join(each for each in unicodedata.normalize("NFD", text).casefold() if unicodedata.category(each) != "Cf")


def within(path: Path, folder: Path) -> bool:
    """Whether `path` is `folder`, or lies inside it."""
    return f"{fold(path)}/".startswith(fold(folder).rstrip("/") + "/")


@contextmanager
def opened(path: Path | str, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Yield a descriptor of the path, and close it afterwards."""
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
