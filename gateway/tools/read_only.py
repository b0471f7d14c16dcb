"""What the host would run or obey, and so no tool may write. Paths here have their symlinks resolved."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from gateway.tools.paths import fold, real, within

CHECKOUT = Path(__file__).parents[2]
_OWN_FILES = (
    *("gateway", "channels", ".venv", ".ci"),
    *("Makefile", "GNUmakefile", "pyproject.toml", "hatch.toml", "requirements.lock", "requirements-dev.lock"),
)
_MAX_SETTINGS_CHARS = 1_000_000
_IMPORTABLE = (".py", ".pyc", ".so", ".pth")
_GIT_PATH_SETTING = re.compile(r'(?:^|\])[ \t]*(hookspath|path)[ \t]*=[ \t]*"?([^"#;\s][^"#;\r\n]*)', re.I | re.M)


def is_batons_own(path: Path, root: Path) -> bool:
    checkout = real(CHECKOUT)
    # A checkout is on Python's import path, where a new module could be imported in place of an optional one.
    if within(checkout, root) and within(path, checkout) and fold(path.name).endswith(_IMPORTABLE):
        return True
    return any(within(path, real(each)) for each in batons_own())


def batons_own() -> list[Path]:
    return [
        *(CHECKOUT / name for name in _OWN_FILES),
        *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib", "scripts")),
        Path(sys.prefix if sys.prefix != sys.base_prefix else sys.executable),
        Path("agents.yaml").absolute(),  # In the current folder, it would be found ahead of the one in the home folder.
    ]


def is_gits_own(path: Path) -> bool:
    """All of a git folder: many files in one, such as `commondir`, can swap its config and hooks for others."""
    for child in (path, *path.parents):
        folder = child.parent
        if fold(child.name) == ".git" or _would_be_git_folder(folder, child.name):
            return True
        if any(within(path, real(each)) for each, _ in obeyed_by_git(folder)):
            return True
    return False


def _would_be_git_folder(folder: Path, new_name: str) -> bool:
    """Git knows a bare or separate git folder by what is in it, whatever its name."""

    def has(name: str) -> bool:
        return fold(new_name) == fold(name) or os.path.lexists(folder / name)

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def obeyed_by_git(repository: Path) -> Iterator[tuple[Path, bool]]:
    """A repository's git folder, hooks and settings, wherever it keeps them, each with whether it is a config file."""
    git = repository / ".git"
    if not os.path.exists(git):
        return
    if pointer := _text_of(git):
        git = repository / pointer.removeprefix("gitdir:").strip()
    git /= _text_of(git / "commondir").strip()
    yield from ((git, False), (git / "config", True))
    settings = _text_of(git / "config")
    if "worktreeconfig" in settings.lower():
        yield git / "config.worktree", True
        settings += "\n" + _text_of(git / "config.worktree")
    hook_folders = [git / "hooks"]
    for setting, value in _GIT_PATH_SETTING.findall(settings):
        target = os.path.expanduser(value.strip())
        if setting.lower() == "hookspath":
            hook_folders.append(repository / target)
        else:
            yield git / target, True
    for hooks in hook_folders:
        yield hooks, False
        if os.path.isdir(hooks):
            yield from ((hook, False) for hook in hooks.glob("*"))


def _text_of(path: Path) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(_MAX_SETTINGS_CHARS).replace("\0", "")
