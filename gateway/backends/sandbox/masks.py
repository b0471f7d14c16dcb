"""What a command finds in the place of a hidden file, and the git settings that keep that out of commits."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

GIT_FOLDER = "/tmp/.baton-git"
_NOTICE = b"# Hidden by the sandbox."
_MAX_MASK_BYTES = 1_000_000
_GIT_CONFIG = f"""\
[user]
    name = {{agent}}
    email = {{agent}}@baton.invalid
[safe]
    directory = *
[core]
    attributesFile = {GIT_FOLDER}/attributes
    excludesFile = {GIT_FOLDER}/excludes
    checkStat = minimal
    trustctime = false
[filter "baton-hidden"]
    clean = git cat-file blob :%f
    smudge = cat
    required = true
"""


def write_mask(mask: Path, hidden: Path) -> None:
    """Write a hidden file's stand-in. It gets the real file's size, time and mode, so git sees no change."""
    status = hidden.lstat()
    size = min(status.st_size, _MAX_MASK_BYTES)
    mask.write_bytes(_NOTICE.ljust(size)[:size])
    mask.chmod(0o444 | status.st_mode & 0o111)
    os.utime(mask, ns=(status.st_atime_ns, status.st_mtime_ns))


def write_git_settings(folder: Path, agent_id: str, masked: Iterable[Path]) -> None:
    """Write git settings that ignore untracked masks, and give tracked ones the content that the index has."""
    patterns = sorted({_pattern(path) for path in masked} - {""})
    folder.mkdir()
    (folder / "config").write_text(_GIT_CONFIG.format(agent=agent_id), encoding="utf-8")
    (folder / "excludes").write_text("".join(f"{pattern}\n" for pattern in patterns))
    (folder / "attributes").write_text("".join(f"{pattern} filter=baton-hidden\n" for pattern in patterns))


def _pattern(path: Path) -> str:
    repository = next((folder for folder in path.parents if os.path.lexists(folder / ".git")), None)
    if repository is None:
        return f"/{path.name}" if re.fullmatch(r"[\w.-]+", path.name, re.ASCII) else ""
    return "/" + re.sub(rb"[^\w./-]", b"?", os.fsencode(path.relative_to(repository))).decode()
