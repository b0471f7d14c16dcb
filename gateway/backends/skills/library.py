"""Finds the skills in an agent's folders."""

import logging
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from gateway.backends.skills.skill import BadSkill, Skill, read_skill
from gateway.config import AgentSettings
from gateway.util.ranking import best_matches
from gateway.util.text import well_formed

log = logging.getLogger(__name__)

MAX_SKILLS = 500
_FILE_NAMES = ("SKILL.md", "skill.md")
_scanning = threading.Lock()


@dataclass
class Library:
    skills: dict[str, Skill] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Why skills were skipped. These may be shown in a chat, so they hold no host paths. The log has those."""

    @property
    def for_model(self) -> list[Skill]:
        return [skill for skill in self.skills.values() if not skill.people_only]


def installed(agent: AgentSettings) -> Library:
    """Scan the agent's skill folders, reading only the files that have changed since the last call. This blocks."""
    library = Library()
    with _scanning:
        for folder in dict.fromkeys(agent.skills):
            try:
                for path in _skill_files(folder):
                    _add(library, path)
            except OSError as error:
                _report(library, folder, f"the folder can't be read: {error.strerror}")
    library.skills = dict(sorted(library.skills.items()))
    return library


def find(library: Library, command_name: str) -> Skill | None:
    """The skill that a chat command names. `_` also matches `-`, as some platforms allow no hyphens in commands."""
    name = command_name.strip().removeprefix("/").lower()
    alike = (skill for skill in library.skills.values() if skill.name.replace("_", "-") == name.replace("_", "-"))
    return library.skills.get(name) or next(alike, None)


def suggest(library: Library, text: str, most: int = 3) -> list[Skill]:
    """The skills that best match a text. One word of a description is not enough, as any long text has one."""
    descriptions = {skill.name: skill.description for skill in library.for_model}
    return [library.skills[name] for name in best_matches(text, descriptions, most, min_words=2)]


def _skill_files(folder: Path) -> Iterator[Path]:
    """The SKILL.md files in the folder's subfolders and in the folder itself, which may be a single skill."""
    for name in ["", *sorted(name for name in os.listdir(folder) if not name.startswith("."))]:
        candidates = (os.path.join(folder, name, file_name) for file_name in _FILE_NAMES)
        if path := next(filter(os.path.lexists, candidates), None):
            yield Path(path)


def _add(library: Library, path: Path) -> None:
    try:
        status = path.stat()
        skill = _read(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        skill = f"it can't be read: {error.strerror}"
    if isinstance(skill, str):
        _report(library, path, skill)
    elif skill.name in library.skills:
        if library.skills[skill.name] != skill:
            _report(library, path, f"an earlier skill is already named {skill.name}")
    elif len(library.skills) >= MAX_SKILLS:
        _report(library, path, f"an agent has at most {MAX_SKILLS} skills")
    else:
        library.skills[skill.name] = skill


@lru_cache(maxsize=4 * MAX_SKILLS)
def _read(path: Path, version: tuple[int, ...]) -> Skill | str:
    try:
        return read_skill(path)
    except BadSkill as problem:
        return str(problem)


def _report(library: Library, path: Path, problem: str) -> None:
    shown = f"{path.parent.name}/{path.name}" if path.name in _FILE_NAMES else path.name
    library.problems.append(f"{well_formed(shown)}: {problem}")
    _log_once(path, problem)


@lru_cache(maxsize=4 * MAX_SKILLS)
def _log_once(path: Path, problem: str) -> None:
    log.warning("Skills: %s is skipped, as %s", path, problem)
