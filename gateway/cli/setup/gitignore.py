"""Keeping the keys and the state out of the git repository that they lie in."""

import os
import re
import subprocess
from pathlib import Path


def ignore(path: Path, *, is_folder: bool) -> Path | None:
    """Make git ignore `path`. Returns the file that was changed, or None if there is no repository or no need."""
    path = path.parent.resolve() / path.name
    root = next((folder for folder in path.parents if os.path.lexists(folder / ".git")), None)
    if root is None or _is_ignored(root, path, is_folder):
        return None
    # The nearest file's last line wins over every other rule.
    file, base = path.with_name(".gitignore"), path.parent
    old = file.read_bytes() if file.is_file() else b""
    if file.is_symlink() or b"\0" in old:  # git reads neither a link nor UTF-16
        exclude = _git(root, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
        file, base = root / exclude.strip(), root
        old = file.read_bytes() if file.is_file() else b""
    line = os.fsencode("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path.relative_to(base).as_posix()))
    end = b"\r\n" if b"\r\n" in old else b"\n"
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as lines:
        lines.write((end if old and not old.endswith(b"\n") else b"") + line + end)
    return file


def is_tracked(path: Path) -> bool:
    """No rule keeps git from a file that is in its index already."""
    return bool(_git(path.parent, "ls-files", "--", f":(literal){path.name}"))


def _is_ignored(root: Path, path: Path, is_folder: bool) -> bool:
    """One user's global rules don't count: they don't hold for others who work in this folder."""
    own_rules = ("-c", f"core.excludesFile={os.devnull}")
    asked = f"./{path.relative_to(root)}{'/' if is_folder and not path.is_symlink() else ''}"
    # With a slash, a blank line that ends in CRLF counts as a match, so the rule itself is looked at.
    said = _git(root, *own_rules, "check-ignore", "--no-index", "--verbose", "--", asked) or ""
    return bool(re.search(r":\d+:[^!\s]", said))


def _git(folder: Path, *arguments: str) -> str | None:
    """What git prints, or None if it fails or is not installed."""
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout)
