"""Reads the record of approved changes to persona files and skills. This blocks.

It is a folder in stateDir, which no tool reaches: an index, and each change's file as it was before and after.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.backends.workspace.folders import PERSONA_FILES, Home

NEW_SKILL = re.compile(r"skills/[^/.][^/]*/skill\.md", re.IGNORECASE)
INDEX = "index.jsonl"


@dataclass
class Change:
    name: str
    """The file's path in the workspace."""
    added: int
    removed: int
    number: int = 0
    at: str = ""
    undone_by: str = ""
    """The source id of the command that undid it, so that a redelivery undoes no second one."""


def read(home: Home) -> list[Change]:
    found = []
    with suppress(FileNotFoundError):
        for line in (home.record / INDEX).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # /forget may have taken words out of it
                found.append(Change(**json.loads(line)))
    return found


def persona_names(home: Home) -> list[str]:
    """The persona files that count in this home. Among other people's files, only those that were approved do."""
    return [name for name in PERSONA_FILES if home.is_owners or name in _approved(home)]


def saved_skills(home: Home) -> list[Path]:
    """The folders of the skills that were approved. Anything else in skills/ is an ordinary file."""
    return [(home.folder / name).parent for name in _approved(home) if NEW_SKILL.fullmatch(name)]


def _approved(home: Home) -> list[str]:
    return sorted({change.name for change in read(home) if not change.undone_by})
