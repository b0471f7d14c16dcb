"""Which workspace files a command changed, judged by size and time. This blocks."""

import os
from contextlib import suppress
from pathlib import Path

from gateway.backends.sandbox import limits
from gateway.backends.workspace.folders import Folders
from gateway.backends.workspace.path_policy import is_hidden_name
from gateway.backends.workspace.paths import real

Stamps = dict[str, tuple[int, ...]]

_IGNORED = {".git", ".venv", "venv", "node_modules", "__pycache__", ".cache", ".tox", ".hypothesis"}
_IGNORED |= {".pytest_cache", ".mypy_cache", ".ruff_cache"}


def stamps_of(folders: Folders) -> Stamps | None:
    """The time, size, inode and mode of each workspace file. None if there are too many to compare cheaply."""
    workspace = real(folders.workspace)
    in_tree = folders.repository is not None
    # The file tools would take these for the session's own folders.
    shadowed = () if in_tree else (workspace / "memory", workspace / "scratch")
    skipped = (*map(real, (folders.state_dir, *folders.hidden)), *shadowed)
    out_of_sight = set(map(str, skipped))
    stamps: Stamps = {}
    pending, seen = [str(workspace)], 0
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if (seen := seen + 1) > limits.COMPARED_ENTRIES:
                    return None
                if entry.name in _IGNORED or entry.path in out_of_sight or is_hidden_name(entry.name, in_tree):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                    continue
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    stamps[entry.path] = (status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode)
    return stamps


def changed_since(before: Stamps, folders: Folders) -> tuple[str, ...]:
    """The files that were made, changed or removed since `before` was taken."""
    return changed_between(before, stamps_of(folders), folders)


def changed_between(before: Stamps, after: Stamps | None, folders: Folders) -> tuple[str, ...]:
    if after is None:
        return ()
    workspace = real(folders.workspace)
    paths = sorted({path for path, _ in before.items() ^ after.items()})[: limits.REPORTED_FILES]
    return tuple(str(Path(path).relative_to(workspace)) for path in paths)
