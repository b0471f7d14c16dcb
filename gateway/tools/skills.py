"""The tool that reads a skill, and nothing outside the skill's folder."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

from gateway.agent.tool import Output, ToolError
from gateway.backends.skills import Library, Skill, find, installed, suggest
from gateway.backends.workspace.disk import Disk
from gateway.backends.workspace.path_policy import PathPolicy, Place
from gateway.backends.workspace.text import lines_of
from gateway.tools.tool import ToolContext, tool

MAX_FILE_BYTES = 1_000_000
MAX_LISTED = 100
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb")
_UNLISTED = ("node_modules", "__pycache__")


@tool(group="fs", repeatable=True, looks_up=True)
async def skill(
    context: ToolContext, name: str, path: Annotated[str | None, "One of its files instead"] = None
) -> str | Output:
    """Read a skill's instructions."""
    agent, home = context.caller.agent, context.caller.home

    def work(disk: Disk) -> str | Output:
        library = installed(agent, home)
        found = find(library, name)
        if found is None:
            raise ToolError(_unknown(library, name))
        policy = PathPolicy(replace(context.folders, workspace=found.folder, memory=found.folder, scratch=found.folder))
        place = _locate(policy, found, path or ".")
        if place.path in (found.folder, found.folder / "SKILL.md", found.folder / "skill.md"):
            if found.people_only:
                raise ToolError(f"Only a person can start that skill, with /{found.name}.")
            listing = _listing(disk, policy, found, found.folder)
            return Output(f"{found.instructions}\n\n{listing}".rstrip(), is_needed_whole=True)
        if disk.is_folder(place):
            return _listing(disk, policy, found, place.path) or "(empty folder)"
        with disk.open(place) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise ToolError(f"That file is over the limit of {MAX_FILE_BYTES // 1_000_000} MB.")
            text = "".join(line for _, line in lines_of(file, context.redact)) or "(empty file)"
        return found.with_folder(text) if place.path.suffix == ".md" else text

    return await context.workspace.on_disk(work)


def _unknown(library: Library, name: str) -> str:
    names = [each.name for each in suggest(library, name, 10) or library.for_model[:MAX_LISTED]]
    return f"There is no skill {name!r}. " + (f"Skills: {', '.join(names)}." if names else "None is installed.")


def _locate(policy: PathPolicy, found: Skill, path: str) -> Place:
    refusal = ToolError("That path is outside the skill's folder, or hidden. Give one from the skill's list of files.")
    try:
        # As an absolute path, since memory/ and scratch/ mean nothing special here.
        place = policy.locate(str(found.folder / path))
    except ToolError:
        raise refusal from None
    if any(part.startswith(".") for part in place.path.relative_to(found.folder).parts):
        raise refusal
    return place


def _listing(disk: Disk, policy: PathPolicy, found: Skill, folder: Path) -> str:
    paths = list(islice(_files(disk, policy, found, folder), MAX_LISTED + 1))
    if len(paths) > MAX_LISTED:
        paths[-1] = "[More follow: give a folder as path]"
    if any(path.startswith("scripts/") or path.endswith(_SCRIPTS) for path in paths):
        paths.append(f"To run a script with exec, put {found.folder}/ before its path.")
    return "\n".join([f'Files, to read with skill("{found.name}", path):', *paths]) if paths else ""


def _files(disk: Disk, policy: PathPolicy, found: Skill, folder: Path) -> Iterator[str]:
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in _UNLISTED)
        for name in sorted(names):
            disk.check_time()
            path = str(Path(parent, name).relative_to(found.folder))
            try:
                if path.lower() != "skill.md" and _locate(policy, found, path).path.is_file():
                    yield path
            except ToolError:
                continue
