"""Finds all that could make git run a program, in the folders that a command can write. Used by the supervisor.

No mount can refuse a path that has yet to be made, such as a new repository's config. So these are looked for, and
those that were not there before the command are disarmed.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from gateway.backends.sandbox.exactly import exact_folder
from gateway.backends.workspace.git_config import STRATEGY, TMP_SUFFIX, Repository, settings_in, text_of

TODO = "rebase-merge/git-rebase-todo"
_CONFIGS = ("config", "config.worktree", "sequencer/opts")
_VERB = "pick|revert|reword|edit|squash|fixup|drop|label|reset|merge|break|update-ref|noop|[presfdltmbu]"
_STEP = rf"\s*(({_VERB})(\s.*)?|[#;].*)?"
_APPLY_OPTION = r"'(-[pC]\d+|-q|--(whitespace=[\w-]+|ignore-whitespace|ignore-space-change|reject))'"
_HARMLESS_LINES = {
    TODO: _STEP,
    "sequencer/todo": _STEP,
    "rebase-merge/strategy": STRATEGY,
    "rebase-apply/strategy": STRATEGY,
    "rebase-apply/apply-opt": rf"(\s*{_APPLY_OPTION})*\s*",
}
_NEVER_RUN = re.compile(r".*\.(sample|disabled-[0-9a-f]{8})")
_PLAIN_PATH = re.compile(r"(/|(\.\./)*)(?!(.*/)?\.\.(/|$))[^\0\n]*")


class Risk(NamedTuple):
    """A file, or one part of its text, that could make git run a program."""

    path: str
    what: str
    content: str
    span: tuple[int, int] | None = None

    @property
    def mark(self) -> str:
        """A hash and the path, which identify the risk without its text: a setting may hold a password."""
        digest = blake2b(f"{self.what}\0{self.content}".encode(errors="surrogatepass"), digest_size=16)
        return f"{digest.hexdigest()} {self.path}"


Found = tuple[str, list[Risk]]
"""One file's text, and its risks."""


def is_git_folder(names: Collection[str]) -> bool:
    """Whether a folder with these entries (in lower case) is a git folder. Git goes by content, not name."""
    return "head" in names and ("commondir" in names or ("objects" in names and "refs" in names))


def nearest(path: str, among: Collection[str]) -> str:
    """The closest of `among` that is the path or lies above it, or else "/"."""
    while path not in among and path != "/":
        path = os.path.dirname(path)
    return path


class Search:
    def __init__(self, roots: Iterable[str], hidden: Iterable[str] = ()) -> None:
        self._roots = set(roots)
        self._bounds = {*self._roots, *hidden}

    def __iter__(self) -> Iterator[Found]:
        trees = []
        pending = [(root, False) for root in self._roots]
        while pending:
            folder, in_git = pending.pop()
            entries = _entries(folder)
            names = {entry.name.lower() for entry in entries}
            if is_git_folder(names) or folder[-5:].lower() == "/.git":
                in_git = True
                yield from self._in_git_folder(folder)
            if ".git" in names:
                trees.append(folder)
                yield from self._git_file(f"{folder}/.git")
            for entry in entries:
                if entry.is_symlink():
                    yield from self._link(entry.path, in_git)
                elif entry.is_dir(follow_symlinks=False) and entry.path not in self._bounds:
                    pending.append((entry.path, in_git))
        # Last, so that settings which were just disarmed don't say where else to look.
        for tree in trees:
            repository = Repository(Path(tree))
            for hooks in filter(self._covers, map(os.path.realpath, repository.hook_folders[1:])):
                yield from _hooks(hooks)
            for config in filter(self._covers, map(os.path.realpath, repository.configs)):
                yield from _config(config)

    def _covers(self, path: str) -> bool:
        return nearest(path, self._bounds) in self._roots

    def _in_git_folder(self, git: str) -> Iterator[Found]:
        for name in _CONFIGS:
            yield from _config(f"{git}/{name}")
        for name, harmless in _HARMLESS_LINES.items():
            yield from _lines(f"{git}/{name}", harmless)
        yield from _hooks(f"{git}/hooks")
        if os.path.lexists(path := f"{git}/commondir"):
            # Git itself writes only the second, for a linked worktree. It is empty while that is being done.
            text = text_of(path)
            above = {entry.name.lower() for entry in _entries(os.path.dirname(os.path.dirname(git)))}
            if not (text in ("", "./\n") or (text == "../..\n" and is_git_folder(above))):
                yield _whole(path, "a pointer to another git folder")

    def _git_file(self, path: str) -> Iterator[Found]:
        if os.path.isfile(path) and not os.path.islink(path) and (text := text_of(path)) != "":
            target = _target(os.path.dirname(path), (text or "\0").removeprefix("gitdir: ").rstrip("\r\n"))
            if not (target and self._covers(target)):
                yield _whole(path, "a pointer to a git folder elsewhere")

    def _link(self, path: str, in_git: bool) -> Iterator[Found]:
        """Report a symlink in a git folder, as a `.git` that leads elsewhere, or into a session's /tmp."""
        with suppress(OSError):
            text = os.readlink(path)
            if path[-5:].lower() == "/.git" and not in_git:
                is_risky = not ((target := _target(os.path.dirname(path), text)) and self._covers(target))
            else:
                to_tmp = f"{TMP_SUFFIX}/" in f"{text}/" and not self._covers(os.path.realpath(path))
                is_risky = in_git or to_tmp
            if is_risky:
                yield "", [Risk(path, "a symlink", text)]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError):
        # Git can still be led into a folder that a command has closed to a search.
        if not os.access(folder, os.R_OK | os.X_OK):
            with exact_folder(folder) as held:
                os.chmod(held, os.stat(held).st_mode | 0o500)
        with os.scandir(folder) as entries:
            return list(entries)
    return []


def _target(folder: str, pointer: str) -> str | None:
    """Where a pointer in `folder` leads. None if a symlink could make git read it differently."""
    target = os.path.normpath(os.path.join(folder, pointer))
    return target if _PLAIN_PATH.fullmatch(pointer) and os.path.realpath(target) == target else None


def _whole(path: str, what: str) -> Found:
    content = text_of(path)
    if content is None:
        with suppress(OSError):
            status = os.lstat(path)
            content = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
    return "", [Risk(path, what, content or "")]


def _is_in_place(path: str) -> bool:
    """Whether the path exists with no symlink on the way. Such a link is reported as a risk of its own."""
    return os.path.lexists(path) and os.path.realpath(path) == path


def _hooks(folder: str) -> Iterator[Found]:
    for entry in _entries(folder) if _is_in_place(folder) else ():
        with suppress(OSError):
            mode = entry.stat(follow_symlinks=False).st_mode
            if stat.S_ISLNK(mode):
                yield "", [Risk(entry.path, "a symlink", os.readlink(entry.path))]
            elif mode & 0o111 and not stat.S_ISDIR(mode) and not _NEVER_RUN.fullmatch(entry.name):
                yield _whole(entry.path, "a hook")


def _config(path: str) -> Iterator[Found]:
    if not _is_in_place(path):
        return
    if (text := text_of(path)) is None:
        yield _whole(path, "a file that can't be checked")
        return
    risks = []
    for setting in settings_in(text):
        if not (setting.is_harmless or (setting.key == "core.worktree" and _points_back(path, setting.value))):
            risks.append(Risk(path, setting.key or "text that is no setting", setting.value, setting.span))
    yield text, risks


def _points_back(config: str, worktree: str) -> bool:
    """Whether the working tree points back to this git folder, as a submodule's does. Git could write in any other."""
    git = os.path.dirname(config)
    tree = _target(git, worktree)
    return bool(tree and _target(tree, (text_of(f"{tree}/.git") or "\0").removeprefix("gitdir: ").rstrip("\n")) == git)


def _lines(path: str, harmless: str) -> Iterator[Found]:
    if not _is_in_place(path):
        return
    if (text := text_of(path)) is None:
        yield _whole(path, "a file that can't be checked")
        return
    lines = (line for line in re.finditer(r"(.+)\n?", text) if not re.fullmatch(harmless, line[1]))
    yield text, [Risk(path, f"the line {line[1][:60]!r}", line[1], line.span()) for line in lines]


def disarm(text: str, risks: list[Risk]) -> str:
    """Take the risks out of their file, keep all that it held under another name, and say what was done."""
    first = risks[0]
    folder, name = os.path.split(first.path)
    kept = f"{name[:100]}.disabled-{os.urandom(4).hex()}"
    with exact_folder(folder) as held:
        os.chmod(held, os.stat(held).st_mode | 0o700)
        path, aside = f"{held}/{name}", f"{held}/{kept}"
        if os.path.islink(path):
            _write(aside, os.readlink(path))
            os.unlink(path)
        elif first.span is None:
            os.rename(path, aside)
        elif text_of(path) != text:
            raise FileNotFoundError(first.path)  # It has changed since it was read, and writing would undo that.
        else:
            _write(aside, text)
            edges = [0, *(edge for risk in risks for edge in risk.span or ()), len(text)]
            rest = "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
            if rest.strip() or name != "strategy":
                _write(fresh := f"{aside}.new", rest)
                os.replace(fresh, path)
            else:
                os.unlink(path)
    what = ", ".join(list(dict.fromkeys(risk.what[:80] for risk in risks))[:10])
    return f"{first.path}: {what} (kept in {kept})"


def _write(path: str, text: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(text.encode(errors="surrogateescape"))
