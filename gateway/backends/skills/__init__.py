"""Finds an agent's skills, which are folders with a SKILL.md, and words what a model is told about them."""

import logging
import re
import threading
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

from gateway.backends.skills.scan import FILE_NAMES, own_file, skill_files
from gateway.backends.skills.skill import DESCRIPTION_CHARS, BadSkill, Skill, read_skill
from gateway.backends.workspace.changes import saved_skills
from gateway.backends.workspace.folders import Home
from gateway.backends.workspace.read_only import with_linked_skills
from gateway.config import AgentSettings
from gateway.util.ranking import best_matches
from gateway.util.text import well_formed

log = logging.getLogger(__name__)

MAX_SKILLS = 2_000
_scanning = threading.Lock()
PROMPT_CHARS = 8_000
_HEADING = "## Skills\nWhen a task fits one of these, first read it with the skill tool, then follow it."
_MORE = "- and more: skill(name) with a few keywords as the name finds them"
_PLACEHOLDER = "$ARGUMENTS"


@dataclass
class Library:
    skills: dict[str, Skill] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Why skills were skipped. These may be shown in a chat, so they hold no host paths. The log has those."""

    @property
    def for_model(self) -> list[Skill]:
        return [skill for skill in self.skills.values() if not skill.people_only]


def installed(agent: AgentSettings, home: Home | None = None) -> Library:
    """Scan the agent's skill folders, reading only the files that have changed since the last call. This blocks.

    The skills that were saved in its `home` come first, so that one of them can take the place of an installed one.
    """
    library = Library()
    with _scanning:
        for folder in saved_skills(home) if home else ():
            if path := own_file(folder):  # any SKILL.md below it was not approved
                _add(library, folder, path)
        for folder in dict.fromkeys(agent.skills):
            for path in skill_files(folder, partial(_report, library)):
                _add(library, folder, path)
    library.skills = dict(sorted(library.skills.items()))
    return library


def linked_folders(agent: AgentSettings) -> list[Path]:
    """The folders of the agent's skills that lie outside its `skills`, behind a link. This blocks."""
    if set(with_linked_skills(agent.skills)) <= set(agent.skills):
        return []
    folders = (skill.folder for skill in installed(agent).skills.values())
    return [folder for folder in folders if not any(map(folder.is_relative_to, agent.skills))]


def find(library: Library, command_name: str) -> Skill | None:
    """The skill that a chat command names. `_` also matches `-`, as some platforms allow no hyphens in commands."""
    name = command_name.strip().removeprefix("/").lower()
    alike = (skill for skill in library.skills.values() if skill.name.replace("_", "-") == name.replace("_", "-"))
    return library.skills.get(name) or next(alike, None)


def suggest(library: Library, text: str, most: int = 3) -> list[Skill]:
    """The skills that best match a text. One word of a description is not enough, as any long text has one."""
    descriptions = {skill.name: skill.description for skill in library.for_model}
    return [library.skills[name] for name in best_matches(text, descriptions, most, min_words=2)]


def prompt_section(library: Library) -> str:
    """The system prompt's list of skills, or "". With many, descriptions are shortened before names are dropped."""
    skills = library.for_model
    if not skills:
        return ""
    for chars in (DESCRIPTION_CHARS, 500, 250, 120, 60, 0):
        section = "\n".join([_HEADING, *(_line(skill, chars) for skill in skills)])
        if len(section) <= PROMPT_CHARS:
            return section
    whole_lines, _, _ = section[: PROMPT_CHARS - len(_MORE)].rpartition("\n")
    return f"{whole_lines}\n{_MORE}"


def invocation(skill: Skill, arguments: str) -> str:
    """The message that `/<name> arguments` stands for."""
    arguments = arguments.strip()
    parts = [
        f'Follow the skill "{skill.name}", given below. Its files and folders: skill("{skill.name}", path).',
        skill.instructions.replace(_PLACEHOLDER, arguments),
    ]
    if arguments and _PLACEHOLDER not in skill.body:
        parts.append(f"Arguments: {arguments}")
    return "\n\n".join(parts)


def _line(skill: Skill, chars: int) -> str:
    if not chars:
        return f"- {skill.name}"
    fits = len(skill.description) <= chars
    return f"- {skill.name}: {skill.description if fits else skill.description[: chars - 1] + '…'}"


def _add(library: Library, root: Path, path: Path) -> None:
    try:
        status = path.stat()
        skill = _read(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        skill = f"it can't be read: {error.strerror}"
    if isinstance(skill, str):
        return _report(library, path, skill)
    earlier = library.skills.get(skill.name)
    if earlier and earlier.is_copy_of(skill):
        return
    if earlier and earlier.folder.is_relative_to(root):  # two categories of one collection may use the same name
        categories = [name for name in path.relative_to(root).parts[:-2] if name != "skills"]
        skill = replace(skill, name=re.sub(r"[^\w-]", "", "-".join([*categories[-1:], skill.name])).lower())
    if skill.name in library.skills:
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
    shown = f"{path.parent.name}/{path.name}" if path.name in FILE_NAMES else path.name
    library.problems.append(f"{well_formed(shown)}: {problem}")
    _log_once(path, problem)


@lru_cache(maxsize=4 * MAX_SKILLS)
def _log_once(path: Path, problem: str) -> None:
    log.warning("Skills: %s is skipped, as %s", path, problem)
