"""Finds, in the folders that a command gets, what the file tools can't see or can't write. This blocks."""

import errno
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gateway.agent.tool import ToolError
from gateway.backends.sandbox import limits
from gateway.backends.sandbox.placeholders import SAME_FOLDER
from gateway.backends.sandbox.planted import Search
from gateway.backends.workspace.folders import AUDIENCES, Folders
from gateway.backends.workspace.path_policy import PARTIAL_FILE, is_hidden_name
from gateway.backends.workspace.paths import fold, real
from gateway.backends.workspace.read_only import (
    CHECKOUT,
    batons_own,
    instructions_in,
    obeyed_by_git,
    with_linked_skills,
)

_MAX_LINKS = 40


class ProtectedPaths:
    """The paths to hide, pin or make read-only for one command. They have their symlinks resolved."""

    def __init__(self, folders: Folders, read_paths: Iterable[Path], fixed: Iterable[Path]) -> None:
        """`fixed` are the paths that the config names. A command must not be able to redirect them."""
        self.roots: dict[Path, bool] = {}
        """What is mounted, each with whether it is writable."""
        self.hidden: set[Path] = set()
        self.read_only: dict[Path, bytes | None] = {}
        """Each read-only path, with its placeholder's content in case it is missing. None makes a folder."""
        self.pinned: set[Path] = set()
        """The paths that can't be renamed or removed."""
        self.links: dict[Path, str] = {}
        """The symlinks that lead to any of these."""
        self._folders = folders
        self._scratch = real(folders.scratch)
        self._tree = f"{real(folders.workspace)}/" if folders.repository else ""
        self._deadline = time.monotonic() + limits.SEARCH_SECONDS
        self._choose_roots(read_paths)
        self._guard_the_gateway()
        self._search()
        self.all_links = dict(self.links)
        """`links`, and the symlinks on the way to `fixed`, which a command need not see."""
        for path in fixed:
            self.pinned.add(self._follow(path, self.all_links))

    def root_of(self, path: Path) -> Path | None:
        return next((each for each in (path, *path.parents) if each in self.roots), None)

    def is_writable(self, path: Path) -> bool:
        root = self.root_of(path)
        if root is None or not self.roots[root]:
            return False
        between = (each for each in path.parents if each.is_relative_to(root))
        return not any(each in self.read_only or each in self.hidden for each in between)

    def _choose_roots(self, read_paths: Iterable[Path]) -> None:
        folders = self._folders
        private = real(folders.state_dir / AUDIENCES)
        self.roots = {path: False for path in map(real, read_paths) if not path.is_relative_to(private)}
        if folders.workspace_access != "none":
            self.roots.setdefault(real(folders.workspace), folders.workspace_access == "rw")
        # One read-only file makes all of memory/ read-only: its own mount would vanish whenever another run saved it.
        memory = real(folders.memory)
        is_shut = any(real(path.parent).is_relative_to(memory) for path in folders.read_only)
        self.roots |= {memory: not is_shut, self._scratch: True}
        if Path("/") in self.roots:
            raise ToolError("The sandbox can't take / as its workspace or in sandbox.readPaths.")

    def _guard_the_gateway(self) -> None:
        folders = self._folders
        self.hidden.update(map(self._follow, (folders.state_dir, folders.state_dir / AUDIENCES, *folders.hidden)))
        self.hidden.update(map(self._follow, folders.owners_only))
        for path in folders.hidden:
            self._protect(path, b"")
        for path in (*with_linked_skills(folders.read_only), *instructions_in(folders), *batons_own()):
            path = self._protect(path)
            self.roots |= {root: False for root in self.roots if root.is_relative_to(path)}
        # The whole checkout, since no mount can refuse only new Python files.
        self._protect(CHECKOUT)
        workspace = real(folders.workspace)
        for folder in workspace.parents:
            self._guard_repository(folder)

    def _search(self) -> None:
        for folder, entries in self._walk():
            names = {entry.name for entry in entries}
            for entry in entries:
                if _may_be_hidden(entry.name) and self._has_hidden_name(entry) and not entry.is_symlink():
                    self.hidden.add(Path(entry.path))
            is_bare = "HEAD" in names and ("commondir" in names or {"objects", "refs"} <= names)
            if (is_bare or ".git" in names) and not self._is_disposable(Path(folder), is_bare):
                self._guard_repository(Path(folder))
                if is_bare:
                    self._protect(Path(folder))
        self._search_hard_links()

    def _has_hidden_name(self, entry: os.DirEntry[str]) -> bool:
        return is_hidden_name(entry.name, in_tree=bool(self._tree and entry.path.startswith(self._tree)))

    def _is_disposable(self, repository: Path, is_bare: bool) -> bool:
        """Whether a repository may be left unprotected: a clone in scratch/ with no hooks or risky settings."""
        if self.root_of(repository) != self._scratch:
            return False
        git = repository if is_bare else repository / ".git"
        return git.is_symlink() or not any(risks for _, risks in Search([str(git)]))

    def _guard_repository(self, repository: Path) -> None:
        git = repository / ".git"
        if os.path.islink(git) or os.path.isfile(git):
            self._protect(git)
        elif os.path.isdir(git):
            # Git makes its lock files in the folder itself, so that stays writable.
            self._protect(git / "commondir", SAME_FOLDER)
            for name in ("modules", "worktrees"):
                if os.path.lexists(git / name):
                    self._protect(git / name)
        for path, is_config in obeyed_by_git(repository):
            if real(path).name != ".git":  # A main git folder is guarded in parts, where the search meets it.
                self._protect(path, b"" if is_config else None)

    def _search_hard_links(self) -> None:
        """Protect the hard links to protected files. That takes a second walk, which is skipped if there are none."""
        state, memory = real(self._folders.state_dir), real(self._folders.memory)
        hidden = _linked([*self.hidden, *state.glob("*")])
        read_only = _linked(path for path in self.read_only if self.is_writable(path) or path.is_relative_to(memory))
        if not hidden and not read_only:
            return
        for _, entries in self._walk():
            for entry in entries:
                if (found := _linked([Path(entry.path)])) & hidden:
                    self.hidden.add(Path(entry.path))
                elif found & read_only:
                    self._protect(Path(entry.path))

    def _walk(self) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
        pending = [str(root) for root in self.roots if root not in self.hidden]
        skipped = {*map(str, self.roots), *map(str, self.hidden)}
        while pending:
            folder = pending.pop()
            if time.monotonic() > self._deadline:
                raise ToolError(
                    f"Nothing ran: looking for protected files took over {limits.SEARCH_SECONDS} s. "
                    "The workspace or sandbox.readPaths holds too many files."
                )
            entries = self._entries(folder)
            yield folder, entries
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and entry.path not in skipped:
                    name = entry.name
                    if not (name[0] == "." and (fold(name) == ".git" or self._has_hidden_name(entry))):
                        pending.append(entry.path)

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            status = os.stat(folder + "/.")
            # Root has none of its privileges in the sandbox.
            if os.geteuid() == 0 and status.st_uid != 0 and not status.st_mode & 0o001:
                raise PermissionError
            with os.scandir(folder) as entries:
                return [entry for entry in entries if entry.name != PARTIAL_FILE]
        except OSError as error:
            # What can't be searched is hidden: a command could chmod it and look inside.
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                self.hidden.add(Path(folder))
            return []

    def _protect(self, path: Path, stand_in: bytes | None = None) -> Path:
        path = self._follow(path)
        self.read_only.setdefault(path, stand_in)
        return path

    def _follow(self, path: Path, links: dict[Path, str] | None = None) -> Path:
        """Resolve a path, and record the symlinks on the way."""
        links = self.links if links is None else links
        done, rest, followed = Path("/"), list(path.absolute().parts), 0
        while rest:
            if rest[0] == "..":  # It would lead elsewhere if this folder became a link.
                self.pinned.add(done)
            done = Path(os.path.normpath(done / rest.pop(0)))
            if followed < _MAX_LINKS and os.path.islink(done):
                followed += 1
                links[done] = os.readlink(done)
                done, rest = done.parent, [*Path(links[done]).parts, *rest]
        return done


def _may_be_hidden(name: str) -> bool:
    """A quick first test, as it runs for every file."""
    return name[0] == "." or not name.isascii()


def _linked(paths: Iterable[Path]) -> set[tuple[int, int]]:
    found = set()
    for path in paths:
        with suppress(OSError):
            if (status := path.lstat()).st_nlink > 1 and not path.is_dir():
                found.add((status.st_dev, status.st_ino))
    return found
