"""What the host would run or obey, and so no tool may write. Paths here have their symlinks resolved."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from gateway.tools.paths import fold, real, within

_CHECKOUT = Path(__file__).parents[2]
_OWN_FILES = (
    *("gateway", "channels", ".venv", ".ci"),
    *("Makefile", "GNUmakefile", "pyproject.toml", "hatch.toml", "requirements.lock", "requirements-dev.lock"),
)
_IMPORTABLE = (".py", ".pyc", ".so", ".pth")
_GIT_PATH_SETTING = re.compile(r'(?:^|\])[ \t]*(hookspath|path)[ \t]*=[ \t]*"?([^"#;\s][^"#;\r\n]*)', re.I | re.M)


def is_batons_own(path: Path, root: Path) -> bool:
    checkout = real(_CHECKOUT)
    # A checkout is on Python's import path, where a new module could be imported in place of an optional one.
    if within(checkout, root) and within(path, checkout) and fold(path.name).endswith(_IMPORTABLE):
        return True
    own: list[Path | str] = [
        *(checkout / name for name in _OWN_FILES),
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
        sys.prefix if sys.prefix != sys.base_prefix else sys.executable,
        "agents.yaml",  # In the current folder, it would be found ahead of the one in the home folder.
    ]
    return any(within(path, real(each)) for each in own)


def is_gits_own(path: Path) -> bool:
    """All of a git folder: many files in one, such as `commondir`, can swap its config and hooks for others."""
    for child in (path, *path.parents):
        folder = child.parent
        if fold(child.name) == ".git" or _would_be_git_folder(folder, child.name):
            return True
        if any(within(path, real(each)) for each in _obeyed_by_git(folder)):
            return True
    return False


def _would_be_git_folder(folder: Path, new_name: str) -> bool:
    """Git knows a bare or separate git folder by what is in it, whatever its name."""

    def has(name: str) -> bool:
        return fold(new_name) == fold(name) or os.path.lexists(folder / name)

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def _obeyed_by_git(repository: Path) -> Iterator[Path]:
    """Hooks and settings that a repository keeps outside its git folder, through links or its config."""
    git = repository / ".git"
    if not os.path.exists(git):
        return
    if pointer := _text_of(git):
        git = repository / pointer.removeprefix("gitdir:").strip()
    git /= _text_of(git / "commondir").strip()
    yield from (git, git / "config")
    hook_folders = [git / "hooks"]
    for setting, value in _GIT_PATH_SETTING.findall(_text_of(git / "config")):
        target = os.path.expanduser(value.strip())
        if setting.lower() == "hookspath":
            hook_folders.append(repository / target)
        else:
            yield git / target
    for hooks in hook_folders:
        yield hooks
        yield from hooks.glob("*")


def _text_of(path: Path) -> str:
    readable = os.path.isfile(path) and os.access(path, os.R_OK)
    return path.read_text(encoding="utf-8", errors="replace") if readable else ""
