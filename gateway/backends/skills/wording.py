"""What a model is told about skills."""

from gateway.backends.skills.library import Library
from gateway.backends.skills.skill import DESCRIPTION_CHARS, Skill

PROMPT_CHARS = 8_000
_HEADING = "## Skills\nWhen a task fits one of these, first read it with the skill tool, then follow it."
_MORE = "- and more: skill(name) with a few keywords as the name finds them"
_PLACEHOLDER = "$ARGUMENTS"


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
        (skill.body or skill.description).replace(_PLACEHOLDER, arguments),
    ]
    if arguments and _PLACEHOLDER not in skill.body:
        parts.append(f"Arguments: {arguments}")
    return "\n\n".join(parts)


def _line(skill: Skill, chars: int) -> str:
    if not chars:
        return f"- {skill.name}"
    fits = len(skill.description) <= chars
    return f"- {skill.name}: {skill.description if fits else skill.description[: chars - 1] + '…'}"
