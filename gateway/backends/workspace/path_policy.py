"""Which files a session's tools may see and change. This blocks, so it runs in a worker thread."""

import os
import posixpath
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gateway.agent.tool import ToolError
from gateway.backends.workspace.folders import AUDIENCES, Folders
from gateway.backends.workspace.paths import fold, real, within
from gateway.backends.workspace.read_only import is_batons_own, is_gits_own, with_linked_skills
from gateway.util.text import well_formed

PARTIAL_FILE = ".baton-partial"
"""Where a write is put together before it takes the file's place."""
_OUTSIDE = "That path is outside the workspace, memory/ and scratch/. Give a path relative to the workspace."
_NO_WORKSPACE = "This agent has no workspace (sandbox.workspaceAccess is none). Use scratch/ or memory/."
_HIDDEN = "That path is off limits: tools can't see .env files, or the gateway's config and state."


@dataclass(frozen=True)
class Place:
    """A path that the policy allows."""

    root: Path
    """The workspace, memory or scratch folder."""
    path: Path
    """The path on the host, with symlinks resolved. Never shown to a model."""
    name: str
    """The path as the tools take and show it."""


class PathPolicy:
    """Decides which paths a tool may read or write. Built for each call, because symlinks can change."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._workspace = real(folders.workspace)
        self._mounts = {"memory": real(folders.memory), "scratch": real(folders.scratch)}
        self._roots = (*self._mounts.values(), self._workspace)
        self._state = (real(folders.state_dir), real(folders.state_dir / AUDIENCES))
        self._hidden = [real(path) for path in folders.hidden]

    def locate(self, given: str) -> Place:
        if "\0" in given:
            raise ToolError("A path can't hold a NUL character.")
        name = posixpath.normpath(given)
        first, _, rest = name.partition("/")
        if first in ("..", "~"):
            raise ToolError(_OUTSIDE)
        path = real(self._mounts[first] / rest if first in self._mounts else self._workspace / name)
        root = next((root for root in self._roots if path.is_relative_to(root)), None)
        if root is None:
            raise ToolError(_OUTSIDE)
        if self._access_to(root) == "none" and name != ".":
            raise ToolError(_NO_WORKSPACE)
        if not first:
            name = self._name_of(root, path)
        place = Place(root, path, well_formed(name))
        if self._is_hidden(place):
            raise ToolError(_HIDDEN)
        return place

    def locate_for_writing(self, given: str) -> Place:
        place = self.locate(given)
        if place.path == place.root or given.endswith("/"):
            raise ToolError("That is a folder, not a file.")
        if self._access_to(place.root) != "rw":
            raise ToolError("The workspace is read-only (sandbox.workspaceAccess is ro). Write in scratch/ or memory/.")
        if any(within(place.path, real(path)) for path in with_linked_skills(self._folders.read_only)):
            raise ToolError("That file is read-only here: it goes into a system prompt, or the host runs it.")
        if ".git" in fold(place.name).split("/") or is_gits_own(place.path):
            raise ToolError("That file is read-only: git would run or obey it.")
        if is_batons_own(place.path, place.root):
            raise ToolError("That file is read-only: the gateway itself would run or obey it.")
        return place

    def children(self, folder: Place, entries: list[os.DirEntry[str]]) -> Iterator[tuple[Place, bool]]:
        """The entries that are not hidden, sorted, each with whether it is a symlink."""
        mounts = self._mounts if folder.name == "." else {}
        for name, root in mounts.items():
            yield Place(root, root, name), False
        if self._access_to(folder.root) == "none":
            return
        for entry in sorted(entries, key=lambda entry: entry.name):
            name = entry.name if folder.name == "." else f"{folder.name}/{entry.name}"
            if name in mounts:
                continue
            if entry.is_symlink():
                try:
                    yield self.locate(name), True
                except ToolError:
                    continue
            elif not self._is_hidden(place := Place(folder.root, folder.path / entry.name, name)):
                yield place, False

    def _access_to(self, root: Path) -> str:
        return "rw" if root in self._mounts.values() else self._folders.workspace_access

    def _name_of(self, root: Path, path: Path) -> str:
        mount = next((name for name, folder in self._mounts.items() if folder == root), "")
        return str(mount / path.relative_to(root))

    def _is_hidden(self, place: Place) -> bool:
        if any(map(is_hidden_name, (*place.name.split("/"), *place.path.parts[len(place.root.parts) :]))):
            return True
        if any(within(place.path, hidden) for hidden in self._hidden):
            return True
        # The session's own folders are inside stateDir; it is only shut to those that contain it.
        if any(within(place.path, state) and within(state, place.root) for state in self._state):
            return True
        try:
            status = place.path.stat()
        except OSError:
            return False
        return stat.S_ISREG(status.st_mode) and status.st_nlink > 1 and _identity(place.path) in self._hidden_files

    @cached_property
    def _hidden_files(self) -> set[tuple[int, int] | None]:
        """The device and inode of every hidden file. This takes a search, so it is only used for hard-linked files."""
        paths = list(self._hidden)
        for root in self._roots:
            for folder, _, names in os.walk(root):
                paths += [Path(folder, name) for name in names if is_hidden_name(name)]
        for folder, subfolders, names in os.walk(self._state[0]):
            subfolders[:] = [name for name in subfolders if Path(folder, name) not in self._roots]
            paths += [Path(folder, name) for name in names]
        return set(map(_identity, paths))


def is_hidden_name(name: str) -> bool:
    name = fold(name)
    return name in (".env", PARTIAL_FILE) or name.startswith(".env.")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
