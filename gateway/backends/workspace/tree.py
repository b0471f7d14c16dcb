"""A request's own working tree, and its branch in the owner's repository. Every method blocks.

The tree is a small clone, since a `git worktree` shares the owner's branches, settings and hooks. The gateway copies
its commits into the owner's repository, where it moves one branch and nothing else.
"""

import asyncio
import fcntl
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel, ValidationError

from gateway.backends.workspace.disk import make_private, remove_tree, write_atomically
from gateway.backends.workspace.folders import RULES_FILES, Folders
from gateway.backends.workspace.git import NO_SETTINGS, Git, GitError
from gateway.backends.workspace.paths import fold, opened, real
from gateway.backends.workspace.tree_view import make_view

T = TypeVar("T")

HISTORY = 100
"""How many commits of the repository's history a tree gets."""
_RECORD, _TEMPORARY = "tree.json", "tmp-"
_RUNS_KEPT = 200
_RULES_CHARS = 100_000
# Threads of their own, so that a large repository holds up neither the store nor the file tools.
_THREADS = ThreadPoolExecutor(max_workers=8, thread_name_prefix="git")


def in_git_thread(work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)


class Record(BaseModel):
    """What the gateway knows of a tree. It is kept beside the tree, out of every tool's reach."""

    first_branch: str
    """The branch's name in the tree."""
    branch: str
    """Its name in the owner's repository, which differs once the owner has taken the first one over."""
    base: str
    """The commit that it started from. Empty if the repository had none."""
    base_branch: str
    object_format: str
    rules: dict[str, str]
    """The text of the repository's rules files at `base`."""
    head: str
    """The newest commit that has been copied to the owner's repository."""
    pushed: str = ""
    tested: tuple[str, str] = ("", "")
    """The commit that was tested last, and the outcome."""
    off_limits: tuple[str, ...] = ()
    """The gateway's own files and folders in the repository, which checking the branch out would overwrite."""
    head_at_start: dict[str, str] = {}
    """What `head` was when each of the latest runs began."""


@dataclass(frozen=True)
class Tree:
    work: Path
    repository: Path

    @classmethod
    def of(cls, folders: Folders) -> Self | None:
        return cls(folders.workspace, folders.repository) if folders.repository else None

    @property
    def folder(self) -> Path:
        return self.work.parent

    @property
    def git(self) -> Git:
        """Git in the owner's repository."""
        return Git(self.repository, {"GIT_CEILING_DIRECTORIES": str(real(self.repository).parent)})

    @property
    def is_made(self) -> bool:
        return self.work.is_dir() and any(self.work.iterdir())

    def read(self) -> Record:
        try:
            return Record.model_validate_json((self.folder / _RECORD).read_bytes())
        except (FileNotFoundError, ValidationError):
            raise GitError(f"the tree's {_RECORD} is missing or damaged") from None

    def open(self, request_id: str, run_id: str, off_limits: Iterable[Path] = ()) -> None:
        """Make the tree if it is not there, and note where the run finds its branch."""
        with self._locked():
            if not self.is_made:
                self._create(request_id)
            record = self.read()
            record.off_limits = _names_in(real(self.repository), off_limits)
            with suppress(GitError, OSError), self._view(record) as view:  # a command may mend what one has broken
                self._publish(record, view)
            record.head_at_start.setdefault(run_id, record.head)
            record.head_at_start = dict(list(record.head_at_start.items())[-_RUNS_KEPT:])
            self._write(record)

    def publish(self) -> Record:
        """Bring the branch in the owner's repository up to date with the tree."""
        with self._locked(), self._view(record := self.read()) as view:
            self._publish(record, view)
        return record

    def update(self, **fields: object) -> None:
        with self._locked():
            self._write(self.read().model_copy(update=fields))

    def diffstat(self, record: Record) -> str:
        base = record.base or self.git("hash-object", "-t", "tree", "--stdin")
        return self.git("diff-tree", "-r", "-M", "--shortstat", base, record.head).strip() or "no files changed"

    def uncommitted(self) -> int:
        """Count the files that are changed or untracked."""
        with self._locked(), self._view(self.read()) as view:
            return _uncommitted(view)

    def is_saved(self) -> bool:
        """Whether all of the tree's work is committed, and on its branch."""
        with self._locked(), suppress(GitError, OSError), self._view(record := self.read()) as view:
            return self._is_saved(record, view)
        return False

    def remove_if_saved(self, used_before: float) -> bool:
        """Delete the tree and keep its branch, unless it has unsaved work or was used since that time."""
        with self._locked():
            with self._view(record := self.read()) as view:
                if self.used_at >= used_before or not self._is_saved(record, view):
                    return False
                self._publish(record, view)
            is_kept = record.head in (record.base, record.pushed)
            if not (is_kept or self.git("for-each-ref", "--count=1", "--contains", record.head)):
                self._move_branch(record, record.head)
            # In one step, so a crash leaves no half of a tree. The record lets a late follow-up go on with the branch.
            removed = self.work.rename(self.folder / f"{_TEMPORARY}removed")
            remove_tree(self.folder if record.head == record.base else removed)
        return True

    @property
    def used_at(self) -> float:
        return (self.folder / _RECORD).stat().st_mtime

    @contextmanager
    def _locked(self) -> Iterator[None]:
        while True:
            make_private(self.folder)
            with suppress(FileNotFoundError), opened(self.folder) as held:
                fcntl.flock(held, fcntl.LOCK_EX)
                if os.path.samestat(os.fstat(held), self.folder.stat()):  # or else it was pruned meanwhile
                    lock = os.dup(held)
                    break
        try:
            for left_by_a_crash in self.folder.glob(f"{_TEMPORARY}*"):
                with suppress(OSError):
                    remove_tree(left_by_a_crash)
            yield
        finally:
            os.close(lock)

    def _write(self, record: Record) -> None:
        with opened(self.folder) as folder:
            write_atomically(folder, _RECORD, record.model_dump_json().encode())

    @contextmanager
    def _view(self, record: Record) -> Iterator[Git]:
        with tempfile.TemporaryDirectory(prefix=_TEMPORARY, dir=self.folder) as view:
            yield make_view(self.work, Path(view), record.object_format)

    def _create(self, request_id: str) -> None:
        pruned = self._unmerged()
        record = pruned or self._new_record(request_id)
        branch, new = record.first_branch, Path(tempfile.mkdtemp(prefix=_TEMPORARY, dir=self.folder))
        git = Git(new, NO_SETTINGS)
        git("init", "--quiet", "--template=", f"--object-format={record.object_format}", f"--initial-branch={branch}")
        if record.head:
            start = f"refs/heads/{record.branch}" if pruned else "HEAD"
            own = int(self.git("rev-list", "--count", record.head, *_without(record.base)))
            source = ("--quiet", "--update-head-ok", str(self.repository), f"{start}:refs/heads/{branch}")
            try:
                Git(new)("fetch", f"--depth={own + HISTORY}", *source)
            except GitError:  # a partial clone has no older files
                Git(new)("fetch", f"--depth={own + 1}", *source)
            git("reset", "--quiet", "--hard")
            if not pruned:
                record.base = record.head = git.commit("HEAD")
                record.rules = _rules_in(git)
            if record.base_branch not in ("", branch) and git.commit(record.base):  # so that `git diff main` works
                git("update-ref", f"refs/heads/{record.base_branch}", record.base)
        self._write(record)
        new.rename(self.work)

    def _unmerged(self) -> Record | None:
        """The record of a pruned tree, if its branch is as it was left and is not part of the owner's checkout."""
        with suppress(GitError):
            record = self.read()
            is_as_left = self.git.commit(f"refs/heads/{record.branch}") == record.head
            if is_as_left and self.git("rev-list", "-1", record.head, *_without(self.git.commit("HEAD"))):
                return record
        return None

    def _new_record(self, request_id: str) -> Record:
        git = self.git
        object_format, base = git("rev-parse", "--show-object-format"), git.commit("HEAD")
        # Git can't have both a branch `baton` and a branch `baton/x`.
        branch = f"baton{'-' if git.commit('refs/heads/baton') else '/'}{request_id[:8]}"
        base_branch = git.ask("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/")
        names = {"first_branch": branch, "branch": branch, "base_branch": base_branch}
        return Record(**names, base=base, head=base, object_format=object_format, rules={})

    def _publish(self, record: Record, view: Git) -> None:
        if (head := _newest(record, view)) == record.head:
            return
        _refuse_off_limits(record, view, head)
        start = f"{view.env['GIT_DIR']}/new"
        pack = view("pack-objects", "--quiet", "--revs", start, stdin="\n".join([head, *_without(record.base), ""]))
        with open(f"{start}-{pack}.pack", "rb") as file:
            self.git("index-pack", "--stdin", "--strict", stdin=file)
        self.git("rev-list", "--quiet", "--objects", head, "--not", "--all")  # fails if anything is missing
        self._move_branch(record, head)

    def _move_branch(self, record: Record, head: str) -> None:
        """Point the branch at `head`. One that the owner has moved or checked out is theirs, so another is made."""
        checked_out = self.git("worktree", "list", "--porcelain").splitlines()
        others = (f"{record.first_branch}-{number}" for number in count(2))
        while (old := self.git.commit(ref := f"refs/heads/{record.branch}")) != head:
            if old in ("", record.head) and f"branch {ref}" not in checked_out:
                self.git("update-ref", "--no-deref", "-m", "baton", ref, head, old)
                break
            record.branch, record.pushed = next(others), ""
        record.head = head
        self._write(record)

    def _is_saved(self, record: Record, view: Git) -> bool:
        elsewhere = view("rev-list", "--max-count=1", "--all", *_without(record.base, _newest(record, view)))
        for entry in filter(None, view("ls-files", "-z", "-v", "--stage").split("\0")):
            # `git status` looks neither into a repository within this one, nor at a file that it was told to skip.
            is_nested = entry[2:8] == "160000" and os.path.lexists(self.work / entry.partition("\t")[2] / ".git")
            if is_nested or entry[0] != "H":
                return False
        return not elsewhere and not _uncommitted(view)


def _names_in(repository: Path, paths: Iterable[Path]) -> tuple[str, ...]:
    forms = {form for path in paths for form in (real(path), real(path.parent) / path.name)}
    return tuple(sorted(str(form.relative_to(repository)) for form in forms if repository in form.parents))


def _refuse_off_limits(record: Record, view: Git, head: str) -> None:
    """Refuse a commit that changes the gateway's files. Git overwrites even ignored ones, and they apply at once."""
    if not record.off_limits:
        return
    base = record.base or view("hash-object", "-t", "tree", "--stdin")
    own = [f"{fold(name)}/" for name in record.off_limits]
    for name in filter(None, view("diff-tree", "-r", "-z", "--name-only", base, head).split("\0")):
        if any((changed := f"{fold(name)}/").startswith(each) or each.startswith(changed) for each in own):
            raise GitError(f"it changes {name!r}, which is Baton's own. Take that out of the commits")


def _without(*commits: str) -> list[str]:
    return [f"^{commit}" for commit in commits if commit]


def _newest(record: Record, view: Git) -> str:
    """The commit that stands for the tree's work: the one checked out, unless that is only a look at an older one."""
    head = view.commit("HEAD")
    if head and head == record.head != record.base:
        return head
    view("rev-parse", "--git-dir")  # fails if a command has broken the repository
    for commit in dict.fromkeys(filter(None, [head, view.commit(f"refs/heads/{record.first_branch}")])):
        if commit != record.head and view(
            "rev-list", "-1", "--ignore-missing", commit, *_without(record.base, record.head)
        ):
            return commit
    is_dropped = record.head != record.base and not view.ask("for-each-ref", "--contains", record.head, "refs/heads")
    return head if head and is_dropped else record.head


def _uncommitted(view: Git) -> int:
    return len(view("status", "--porcelain", "--ignore-submodules=all").splitlines())


def _rules_in(git: Git) -> dict[str, str]:
    """The rules files at HEAD. One is often a link to the other, or only says to read it."""
    rules: dict[str, str] = {}
    for name in RULES_FILES:
        found = git("cat-file", "--batch-check", "--follow-symlinks", stdin=f"HEAD:{name}\n").split()
        text = git("cat-file", "blob", found[0]).strip() if found[1] == "blob" else ""  # alone, to be decoded right
        if text not in ("", *rules.values(), *(f"@{each}" for each in rules)):
            rules[name] = text[:_RULES_CHARS]
    return rules
