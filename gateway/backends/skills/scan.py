"""Finds the SKILL.md files in a collection of skills. This blocks."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

FILE_NAMES = ("SKILL.md", "skill.md")
MAX_FOLDERS = 10_000
_DEPENDENCIES = ("node_modules", "bower_components", "site-packages", "dist-packages", "vendor", "venv", "__pycache__")
_HIDDEN_BUT_PUBLISHED = (
    *(".agents", ".claude", ".codex", ".cursor", ".gemini", ".github", ".opencode"),
    *(".curated", ".experimental", ".system"),
)


def own_file(folder: str | Path) -> Path | None:
    found = next(filter(os.path.lexists, (os.path.join(folder, name) for name in FILE_NAMES)), None)
    return Path(found) if found else None


def skill_files(root: Path, report: Callable[[Path, str], None]) -> Iterator[Path]:
    """Yield the files at any depth, the shallowest first, apart from those of installed dependencies."""
    waiting = deque([(str(root), 0)])
    for _ in range(MAX_FOLDERS):
        folder, depth = waiting.popleft()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError as error:
            report(Path(folder), f"the folder can't be read: {error.strerror}")
            entries = {}
        if name := next((name for name in FILE_NAMES if name in entries), None):
            yield Path(folder, name)
        for name in () if "pyvenv.cfg" in entries else sorted(entries):
            entry = entries[name]
            if not _may_hold_skills(entry):
                continue
            # Only links directly in the root are kept read-only for tools, and mounted for commands.
            if depth == 0 or not entry.is_symlink():
                waiting.append((entry.path, depth + 1))
            elif own_file(entry.path) and not Path(entry.path).resolve().is_relative_to(root.resolve()):
                report(Path(entry.path), "it is a link out of the collection; add its target to `skills`")
        if not waiting:
            return
    report(root, f"only its first {MAX_FOLDERS:,} folders are searched")


def _may_hold_skills(entry: os.DirEntry[str]) -> bool:
    if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
        return False
    if entry.name in _DEPENDENCIES:
        return own_file(entry.path) is not None  # a skill may be called "vendor"
    return not entry.name.startswith(".") or entry.name in _HIDDEN_BUT_PUBLISHED
