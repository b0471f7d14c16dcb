"""Reading one SKILL.md. It is lenient wherever the writer's meaning is plain."""

import re
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from channels.charsets import decode_strictly
from gateway.util.text import plain_newlines, well_formed

MAX_BYTES = 200_000
DESCRIPTION_CHARS = 1_024
_FIELD_CHARS = 10_000

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_OWN_FOLDER = re.compile(r"(?<!\$)\{baseDir\}|\$\{CLAUDE_SKILL_DIR\}|\$CLAUDE_SKILL_DIR\b")
_NAME = re.compile(r"[^\W_][\w-]{0,63}")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path
    people_only: bool = False
    """`disable-model-invocation`: only `/<name>` starts it."""

    @property
    def instructions(self) -> str:
        return self.with_folder(self.body or self.description)

    def with_folder(self, text: str) -> str:
        """Fill in the placeholders for the skill's folder. Commands see it at the same path as the host."""
        return _OWN_FOLDER.sub(lambda _: well_formed(str(self.folder)), text)

    def is_copy_of(self, other: "Skill") -> bool:
        """Whether both say the same. Collections often hold a copy of each skill for each program."""
        return (self.description, self.body) == (other.description, other.body)


class BadSkill(Exception):
    pass


def read_skill(path: Path) -> Skill:
    folder = path.parent.resolve()
    text = _text(path, folder)
    found = _FRONT_MATTER.match(text)
    if not found:
        raise BadSkill("it must start with front matter between two lines of ---")
    front = found[1]
    name = next((name for name in (_field(front, "name"), path.parent.name) if _NAME.fullmatch(name)), None)
    if name is None:
        raise BadSkill("it needs a name of up to 64 letters, digits and hyphens")
    description = _field(front, "description")[:DESCRIPTION_CHARS]
    if not description:
        raise BadSkill("its front matter has no description")
    people_only = _field(front, "disable-model-invocation").lower() in ("true", "yes", "on")
    return Skill(name.lower(), description, text[found.end() :].strip("\n").rstrip(), folder, people_only)


def _text(path: Path, folder: Path) -> str:
    if not path.is_file():
        raise BadSkill("it is not a regular file")
    target = path.resolve()
    if not target.is_relative_to(folder) or any(part.startswith(".") for part in target.relative_to(folder).parts):
        raise BadSkill("it is a link to a hidden file or out of its folder; link the whole folder instead")
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise BadSkill(f"it is over the limit of {MAX_BYTES // 1000} kB; move details to files beside it")
    try:
        return plain_newlines(decode_strictly(raw))
    except UnicodeDecodeError:
        raise BadSkill("it is not UTF-8 or UTF-16 text; save it as UTF-8") from None


def _field(front: str, key: str) -> str:
    """One front matter field, on one line. It is parsed alone, as other fields are often not valid YAML."""
    found = re.search(rf"""(?mi)^["']?{key}["']?[ \t]*:(.*(?:\n(?:[ \t].*|-[ \t].*|$))*)""", front)
    if not found:
        return ""
    written = found[1][:_FIELD_CHARS]
    try:
        value = YAML(typ="base", pure=True).load(f"value: {written}")["value"]
    except (YAMLError, RecursionError, ValueError, TypeError, OverflowError):
        value = None
    # Not text by YAML's rules, as in "description: Use when: ...", so it is taken as written.
    text = value if isinstance(value, str) else written
    return " ".join(well_formed(text).split())
