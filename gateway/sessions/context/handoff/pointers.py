"""Checks the files that a handoff names, and says where another computer finds them. Every function blocks."""

import os
import re
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from channels.charsets import decode
from gateway.agent.tool import ToolError
from gateway.backends.workspace.disk import Disk
from gateway.backends.workspace.folders import Folders
from gateway.backends.workspace.git import GitError
from gateway.backends.workspace.path_policy import Place
from gateway.backends.workspace.text import lines_of
from gateway.backends.workspace.tree import Tree
from gateway.util.text import well_formed

MAX_POINTERS = 40
MAX_COPIES = 10
MAX_COPY_BYTES = 1_000_000
_URL = re.compile(r"\w{2,10}://\S+|\S{1,100}@\S+")
_WORD = re.compile(r"[\w./~-]+")
_NESTED = re.compile(r"(?![\w-]+(?:\.[\w-]+)*\.(?:com|org|net|io|dev|ai)/).*/[^/]*\w\.[A-Za-z]\w{0,7}")
_PLAIN = re.compile(
    r"(?!(?:Node|Next|Vue|Nuxt|React|Three)\.js).*\w\."
    r"(?:py|md|txt|jsx?|tsx?|json|ya?ml|toml|ini|cfg|csv|sql|sh|go|rs|rb|java|cpp|html|css|pdf|diff|patch|ipynb|lock)"
)
_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass
class Pointers:
    lines: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)


def named_in(text: str, touched: Sequence[str]) -> list[str]:
    """Find the file paths that a text mentions. `touched` are those that the session read or wrote."""
    words = [word.rstrip(".").removeprefix("./") for word in _WORD.findall(_URL.sub(" ", text)) if len(word) < 300]
    paths = [word for word in words if word in touched or _NESTED.fullmatch(word) or _PLAIN.fullmatch(word)]
    spaced = [path for path in touched if " " in path and path in text]
    paths = [path for path in paths if not any(each.endswith(f" {path}") for each in spaced)]
    # A model often gives only the last part of a path that it has used.
    whole = [
        next((each for each in reversed(touched) if each.endswith(f"/{p}") and p not in touched), p) for p in paths
    ]
    return list(dict.fromkeys([*spaced, *whole]))[:MAX_POINTERS]


def check(disk: Disk, folders: Folders, paths: Sequence[str], redact: Callable[[str], str]) -> Pointers:
    pointers, repository, tree = Pointers(), cache(Repository), Tree.of(folders)
    state, workspace = folders.state_dir.resolve(), folders.workspace.resolve()

    def root_of(path: Path, top: Path) -> Path | None:
        if tree and top == workspace:  # the document names its branch, and git never runs inside a request's tree
            return None
        # stateDir may lie inside some repository, which has nothing to do with what is in it.
        above = (each for each in (path, *path.parents) if each.is_relative_to(top) or not top.is_relative_to(state))
        return next((each for each in above if (each / ".git").exists()), None)

    roots = dict.fromkeys([root_of(workspace, workspace)])
    for path in paths:
        if (place := _existing(disk, path)) is None:
            pointers.lines.append(f"- `{path}`: **does not exist** in the workspace")
            continue
        roots[root := root_of(place.path, place.root)] = None
        committed = root is not None and repository(root).has_committed(place.path)
        if root:
            where = f"`{place.path.relative_to(root).as_posix()}` in repository {root.name}"
            where += "" if committed else ", with changes that are not committed"
        elif tree and place.root == workspace:
            committed = _is_on_branch(tree, disk, place)
            where = "on the branch" if committed else "with changes that are not committed"
        else:
            where = "only on the gateway's computer"
        is_elsewhere = committed and (root is None or repository(root).is_pushed)
        out_of_reach = place.root.is_relative_to(state) and not is_elsewhere
        if out_of_reach and len(pointers.copies) < MAX_COPIES and (text := _copy(disk, place)) is not None:
            if redact(text) == text:
                pointers.copies[place.name] = text
                where += "; a copy is offered with this document"
            else:
                where += "; no copy is offered, as it holds a secret"
        pointers.lines.append(f"- `{path}`: {where}")
    pointers.lines[:0] = [f"- Repository {root.name}: {repository(root).described()}" for root in roots if root]
    return well_formed(pointers)


def branch_of(tree: Tree) -> list[str]:
    """The line that names a request's branch, once that is up to date in the owner's repository."""
    try:
        record = tree.publish()
    except (GitError, OSError):
        return []
    place = f"{tree.repository.name}: {tree.git.ask('config', 'remote.origin.url') or 'no remote'}"
    if record.head == record.base:
        return [f"- Repository {place}, branch `{record.branch}`, with no commits yet after {record.base or 'nothing'}"]
    unpushed = "" if record.pushed == record.head else " (not pushed)"
    return [f"- Repository {place}, branch `{record.branch}`, commit {record.head}{unpushed}"]


def _is_on_branch(tree: Tree, disk: Disk, place: Place) -> bool:
    with suppress(GitError, ToolError, OSError):
        stored = tree.git("rev-parse", "--verify", f"{tree.read().head}:{place.path.relative_to(place.root)}")
        if disk.is_folder(place):
            return True
        with disk.open(place) as file:
            return stored == tree.git("hash-object", "--stdin", stdin=file)
    return False


def _existing(disk: Disk, path: str) -> Place | None:
    try:
        place = disk.policy.locate(path)
        return place if place.path.exists() else None
    except (ToolError, OSError):
        return None


def _copy(disk: Disk, place: Place) -> str | None:
    try:
        if place.path.stat().st_size > MAX_COPY_BYTES:
            return None
        with disk.open(place) as file:
            return "".join(line for _, line in lines_of(file, str))
    except (ToolError, OSError):
        return None


@dataclass(frozen=True)
class Repository:
    """A git repository. An agent may have made it, so only commands that run nothing from its config are used."""

    root: Path

    def _git(self, *arguments: str) -> str:
        command = ["git", "-c", "core.fsmonitor=false", "--no-pager", *arguments]
        environment = _ENVIRONMENT | {"PATH": os.environ.get("PATH", os.defpath)}
        try:
            done = subprocess.run(command, cwd=self.root, env=environment, capture_output=True, timeout=10, check=True)
        except (OSError, subprocess.SubprocessError):
            return ""
        return decode(done.stdout).strip()

    @cached_property
    def commit(self) -> str:
        return self._git("rev-parse", "--verify", "HEAD")

    @cached_property
    def remote(self) -> str:
        lines = self._git("config", "--get-regexp", r"^remote\..*\.url$").splitlines()
        urls = dict(line.partition(" ")[::2] for line in lines)
        return urls.get("remote.origin.url") or next(iter(urls.values()), "")

    @cached_property
    def is_pushed(self) -> bool:
        return bool(self.remote and self._git("for-each-ref", "--count=1", "--contains", "HEAD", "refs/remotes"))

    def has_committed(self, path: Path) -> bool:
        """Whether HEAD has the file exactly as it is on disk now."""
        name = path.relative_to(self.root).as_posix()
        stored = self._git("rev-parse", "--verify", f"HEAD:{name}")
        return bool(stored) and (path.is_dir() or stored == self._git("hash-object", "--no-filters", "--", name))

    def described(self) -> str:
        commit = f"commit {self.commit}" if self.commit else "no commit yet"
        unpushed = " (not pushed)" if self.remote and self.commit and not self.is_pushed else ""
        branch = f", on branch `{name}`" if (name := self._git("symbolic-ref", "--quiet", "--short", "HEAD")) else ""
        return f"{self.remote or f'{self.root.name} (no remote)'}, {commit}{unpushed}{branch}"
