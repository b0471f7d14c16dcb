"""The tools that look through folders: list and grep."""

import math
import posixpath
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated

import regex

from gateway.agent.tool import ToolError
from gateway.backends.workspace import ripgrep
from gateway.backends.workspace.disk import Disk
from gateway.backends.workspace.path_policy import Place
from gateway.backends.workspace.text import LINE_CHARS, lines_of
from gateway.tools.tool import ToolContext, tool

MAX_ENTRIES = 5_000
MAX_MATCHES = 1_000
_MAX_PATTERN_CHARS = 1_000
_MAX_REPEATS = 100_000
_LINE_SECONDS = 1
_EXCERPT_CHARS = 300
_NOT_SEARCHED = (".git", ".venv", "node_modules", "__pycache__")
_File = tuple[Place, str, str, bool]
"""Its folder, its path, its name there, and whether it is a symlink."""


@tool(group="fs", repeatable=True, name="list", looks_up=True)
async def list_files(
    context: ToolContext, path: str = ".", glob: Annotated[str, "Finds files at any depth"] = ""
) -> str:
    """List a folder."""

    def names(disk: Disk) -> Iterator[str]:
        start = disk.policy.locate(path)
        if glob or not disk.is_folder(start):
            yield from (place.name for place in _files(disk, start, glob))
        else:
            for place, _ in disk.children(start):
                yield posixpath.basename(place.name) + ("/" if disk.is_folder(place) else "")

    return await context.workspace.on_disk(lambda disk: _collect(names(disk), MAX_ENTRIES)) or "No files."


@tool(group="fs", repeatable=True, looks_up=True)
async def grep(
    context: ToolContext,
    pattern: Annotated[str, "Regex"],
    path: str = ".",
    glob: Annotated[str, "As in *.py"] = "",
    ignore_case: bool = False,
) -> str:
    """Find lines in a file or under a folder."""

    def matches(disk: Disk) -> Iterator[str]:
        compiled = _compile(pattern, ignore_case)
        start = disk.policy.locate(path)
        # One binary or unreadable file must not end the search of a folder.
        skipped = (ToolError, PermissionError, FileNotFoundError) if disk.is_folder(start) else ()

        def rule_out(folders: list[str]) -> set[str]:
            return ripgrep.without_match(folders, pattern, ignore_case, context.redact.secrets, disk.check_time)

        for place in _files(disk, start, glob, rule_out):
            with suppress(*skipped), disk.open(place) as file:
                for number, line in lines_of(file, context.redact):
                    disk.check_time()
                    line = line.removesuffix("\n")
                    if match := compiled.search(line, concurrent=True, timeout=_LINE_SECONDS):
                        yield f"{place.name}:{number + match.start() // LINE_CHARS}:{_excerpt(line, match.start())}"

    return await context.workspace.on_disk(lambda disk: _collect(matches(disk), MAX_MATCHES)) or "No matches."


def _collect(results: Iterator[str], limit: int) -> str:
    found: list[str] = []
    try:
        for result in results:
            if len(found) == limit:
                found.append(f"[Stopped at {limit} results. Narrow the search.]")
                break
            found.append(result)
    except (TimeoutError, MemoryError):
        stopped = "[Stopped: the search took too long. Narrow the path or simplify the pattern.]"
        raise ToolError("\n".join([*found, stopped])) from None
    return "\n".join(found)


def _files(
    disk: Disk, start: Place, glob: str, rule_out: Callable[[list[str]], Container[str]] = lambda _: ()
) -> Iterator[Place]:
    """The visible files under `start`, in order. `rule_out` is given the folders' paths, and names files to skip."""
    if not disk.is_folder(start):
        disk.open(start).close()
        yield start
        return
    folders: list[str] = []
    found = list(_walk(disk, start, folders))
    skipped = rule_out(folders)
    for folder, path, name, is_link in found:
        disk.check_time()
        is_wanted = path not in skipped and (not glob or _matches_glob(folder.name_of(name), glob))
        if is_wanted and (place := disk.policy.child(folder, name, is_link)) and not disk.is_folder(place):
            yield place


def _walk(disk: Disk, start: Place, folders: list[str]) -> Iterator[_File]:
    """Yield what is not a folder, before the policy has seen it, and add each folder that is entered to `folders`."""
    pending: list[Place | _File] = [start]
    while pending:
        if not isinstance(folder := pending.pop(), Place):
            yield folder
            continue
        disk.check_time()
        entries = []
        with suppress(*() if folder is start else (PermissionError, FileNotFoundError)):
            entries = disk.entries(folder)
            folders.append(path := str(folder.path))
        for name, is_folder, is_link in reversed(entries):
            if not is_folder:
                pending.append((folder, f"{path}/{name}", name, is_link))
            elif name not in _NOT_SEARCHED and (place := disk.policy.child(folder, name, is_link)):
                pending.append(place)
        # Not scratch/, which holds the saved output of earlier searches. That would match again.
        if folder.name == "." and (memory := disk.policy.locate("memory")).root != folder.root:
            pending.append(memory)


def _matches_glob(name: str, glob: str) -> bool:
    """Whether a path matches a glob. `*` crosses folders, and the glob may start at any of them."""
    return fnmatchcase(f"/{name}", "*/" + glob.removeprefix("./").replace("**/*", "*").replace("**/", "*"))


def _compile(pattern: str, ignore_case: bool) -> regex.Pattern[str]:
    if "\n" in pattern:
        raise ToolError("The pattern must be one line: each line is searched by itself.")
    if len(pattern) > _MAX_PATTERN_CHARS or _repeats(pattern) > _MAX_REPEATS:
        raise ToolError("The pattern is too long, or repeats too much. Simplify it.")
    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0, cache_pattern=False)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise ToolError(f"The pattern is not a valid regex: {error}.") from None


def _repeats(pattern: str) -> int:
    """Bound how often compiling, which has no timeout, copies a part of the pattern. Repeats of groups multiply."""
    pattern = "".join(pattern.split())
    of_groups = [int(count or 1) + 1 for count in regex.findall(r"\)(?:\{(\d+)|\+)", pattern)]
    of_characters = map(int, regex.findall(r"(?<!\))\{(\d+)", pattern))
    return math.prod(of_groups) * (1 + sum(of_characters))


def _excerpt(line: str, at: int) -> str:
    if len(line) <= _EXCERPT_CHARS:
        return line
    start = max(0, at - _EXCERPT_CHARS // 3)
    end = start + _EXCERPT_CHARS
    return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
