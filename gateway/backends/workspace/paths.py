"""Comparing paths for the rules that refuse, as the most lenient file system would."""

import os
import unicodedata
from pathlib import Path


def real(path: Path | str) -> Path:
    """With symlinks followed as far as the path exists."""
    return Path(os.path.realpath(path))


def fold(name: Path | str) -> str:
    """macOS takes names for the same if they differ in case, in composition or in invisible characters."""
    text = str(name)
    if text.isascii():
        return text.lower()
    return "".join(each for each in unicodedata.normalize("NFD", text).casefold() if unicodedata.category(each) != "Cf")


def within(path: Path, folder: Path) -> bool:
    """True for the folder itself too."""
    return f"{fold(path)}/".startswith(fold(folder).rstrip("/") + "/")
