"""Which files a session's tools may see and change. This blocks, so it runs in a worker thread."""

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gateway.agent.tool import ToolError
from gateway.backends.workspace.changes import NEW_SKILL
from gateway.backends.workspace.folders import AUDIENCES, PERSONA_FILES, Folders
from gateway.backends.workspace.paths import fold, real, within
from gateway.backends.workspace.read_only import instructions_in, is_batons_own, is_gits_own, with_linked_skills
from gateway.config.document import USER_FILE
from gateway.util.text import well_formed

PARTIAL_FILE = ".baton-partial"
"""Where a write is put together before it takes the file's place."""
_PUBLIC_ENDINGS = (".example", ".sample", ".template", ".dist", ".defaults", ".test", ".testing", ".ci")
_OUTSIDE = "That path is outside the workspace, memory/ and scratch/. Give a path relative to the workspace."
_NO_WORKSPACE = "This agent has no workspace (sandbox.workspaceAccess is none). Use scratch/ or memory/."
_HIDDEN = "That path is off limits: tools can't see .env files, or the gateway's config and state."
_OWNERS_ONLY = "That file is off limits here: it is for the owner's own chat."
_INSTRUCTIONS = (
    "That file is read-only: it goes into a system prompt. Only the owner can have write or edit propose a change."
)


@dataclass(frozen=True)
class Place:
    """A path that the policy allows."""

    root: Path
    """The workspace, memory or scratch folder."""
    path: Path
    """The path on the host, with symlinks resolved. Never shown to a model."""
    name: str
    """The path as the tools take and show it."""

    def name_of(self, child: str) -> str:
        return child if self.name == "." else f"{self.name}/{child}"


class PathPolicy:
    """Decides which paths a tool may read or write. Built for each call, because symlinks can change."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._workspace = real(folders.workspace)
        self._mounts = {"memory": real(folders.memory), "scratch": real(folders.scratch)}
        self._roots = (*self._mounts.values(), self._workspace)
        self._state = (real(folders.state_dir), real(folders.state_dir / AUDIENCES))
        self._hidden = [real(path) for path in (*folders.hidden, *folders.owners_only)]

    def locate(self, given: str) -> Place:
        if "\0" in given:
            raise ToolError("A path can't hold a NUL character.")
        name = posixpath.normpath(given)
        first, _, rest = name.partition("/")
        if first in ("..", "~"):
            raise ToolError(_OUTSIDE)
        path = real(self._mounts[first] / rest if self._is_mounted(first, rest) else self._workspace / name)
        root = next((root for root in self._roots if path.is_relative_to(root)), None)
        if root is None:
            raise ToolError(_OUTSIDE)
        if self._access_to(root) == "none" and name != ".":
            raise ToolError(_NO_WORKSPACE)
        if not first:
            name = self._name_of(root, path)
        place = Place(root, path, well_formed(name))
        if self._is_hidden(place):
            raise ToolError(_OWNERS_ONLY if path.name == USER_FILE else _HIDDEN)
        return place

    def _is_mounted(self, first: str, rest: str = "") -> bool:
        """Whether a path is in the session's memory/ or scratch/, and not in a repository's folder of that name."""
        if first not in self._mounts:
            return False
        own = self._workspace / first
        if not (self._folders.repository and self._access_to(self._workspace) != "none" and own.is_dir()):
            return True
        if os.path.lexists(own / rest):
            return False
        # The gateway saves new files in scratch/, and memory has a tool of its own.
        return first == "scratch" or os.path.lexists(self._mounts[first] / rest)

    def locate_for_writing(self, given: str) -> Place:
        place = self._locate_file(given)
        if self.is_obeyed(place) or self._would_be_obeyed(place):
            raise ToolError(_INSTRUCTIONS)
        self._refuse_what_runs(place, self._folders.read_only)
        return place

    def locate_for_proposing(self, given: str) -> Place | None:
        """The place of a persona file or a skill's file in the workspace, or None if the path is anything else."""
        place = self._locate_file(given)
        if place.root != self._workspace or not (self.is_obeyed(place) or self._would_be_obeyed(place)):
            return None
        instructions = set(map(real, self._folders.instructions))
        self._refuse_what_runs(place, [path for path in self._folders.read_only if real(path) not in instructions])
        return place

    def is_obeyed(self, place: Place) -> bool:
        """Whether the file is loaded as instructions or as part of a skill, or would be if it existed."""
        return any(within(place.path, path) for path in self._instructions)

    @cached_property
    def _instructions(self) -> list[Path]:
        return list(map(real, instructions_in(self._folders)))

    def _would_be_obeyed(self, place: Place) -> bool:
        """Whether it has the name of a persona file or of a new skill, which an approval would put in force."""
        name = str(place.path.relative_to(place.root))
        is_home = place.root == self._workspace and not self._folders.repository
        return is_home and (name in PERSONA_FILES or bool(NEW_SKILL.fullmatch(name)))

    def _locate_file(self, given: str) -> Place:
        place = self.locate(given)
        if place.path == place.root or given.endswith("/"):
            raise ToolError("That is a folder, not a file.")
        if self._access_to(place.root) != "rw":
            raise ToolError("The workspace is read-only (sandbox.workspaceAccess is ro). Write in scratch/ or memory/.")
        return place

    def _refuse_what_runs(self, place: Place, read_only: Iterable[Path]) -> None:
        if any(within(place.path, real(path)) for path in with_linked_skills(read_only)):
            raise ToolError("That file is read-only here: it goes into a system prompt, or the host runs it.")
        if ".git" in fold(place.name).split("/") or is_gits_own(place.path):
            raise ToolError("That file is read-only: git would run or obey it.")
        if is_batons_own(place.path, place.root):
            raise ToolError("That file is read-only: the gateway itself would run or obey it.")

    def children(self, folder: Place, entries: list[os.DirEntry[str]]) -> Iterator[tuple[Place, bool]]:
        """The entries that are not hidden, sorted, each with whether it is a symlink."""
        mounts = {name: root for name, root in self._mounts.items() if folder.name == "." and self._is_mounted(name)}
        for name, root in mounts.items():
            yield Place(root, root, name), False
        for entry in sorted(entries, key=lambda entry: entry.name):
            if place := self.child(folder, entry.name, is_link := entry.is_symlink()):
                yield place, is_link

    def child(self, folder: Place, file_name: str, is_link: bool) -> Place | None:
        """One entry of a folder, or None if it is hidden."""
        name = folder.name_of(file_name)
        if self._access_to(folder.root) == "none" or self._is_mounted(name):
            return None
        if is_link:
            try:
                return self.locate(name)
            except ToolError:
                return None
        place = Place(folder.root, folder.path / file_name, name)
        return None if self._is_hidden(place) else place

    def _access_to(self, root: Path) -> str:
        return "rw" if root in self._mounts.values() else self._folders.workspace_access

    def _name_of(self, root: Path, path: Path) -> str:
        mount = next((name for name, folder in self._mounts.items() if folder == root), "")
        return str(mount / path.relative_to(root))

    def _is_hidden(self, place: Place) -> bool:
        names = (*place.name.split("/"), *place.path.parts[len(place.root.parts) :])
        in_tree = self._folders.repository is not None and place.root == self._workspace
        if any(is_hidden_name(name, in_tree) for name in names):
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


def is_hidden_name(name: str, in_tree: bool = False) -> bool:
    """A request's tree has only what was committed or made there, so its templates and test settings are shown."""
    name = fold(name)
    if in_tree and name.endswith(_PUBLIC_ENDINGS):
        return False
    return name in (".env", PARTIAL_FILE) or name.startswith(".env.")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
