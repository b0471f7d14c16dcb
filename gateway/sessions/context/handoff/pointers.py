"""Checks the files that a handoff names, and says where another computer finds them. Every function blocks."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gateway.agent.tool import ToolError
from gateway.backends.workspace.disk import Disk
from gateway.backends.workspace.folders import Folders
from gateway.backends.workspace.path_policy import Place
from gateway.backends.workspace.text import lines_of
from gateway.sessions.context.handoff.repositories import Repository, root_above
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
    pointers, repository = Pointers(), cache(Repository)
    state, workspace = folders.state_dir.resolve(), folders.workspace.resolve()

    def root_of(path: Path, top: Path) -> Path | None:
        # stateDir may lie inside some repository, which has nothing to do with what is in it.
        return root_above(path, top if top.is_relative_to(state) else None)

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
        else:
            where = "only on the gateway's computer"
        out_of_reach = place.root.is_relative_to(state) and not (root and committed and repository(root).is_pushed)
        if out_of_reach and len(pointers.copies) < MAX_COPIES and (text := _copy(disk, place)) is not None:
            if redact(text) == text:
                pointers.copies[place.name] = text
                where += "; a copy is offered with this document"
            else:
                where += "; no copy is offered, as it holds a secret"
        pointers.lines.append(f"- `{path}`: {where}")
    pointers.lines[:0] = [f"- Repository {root.name}: {repository(root).described()}" for root in roots if root]
    return well_formed(pointers)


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
