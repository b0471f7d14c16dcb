"""What the host would run or obey, and so no tool may write. Paths here have their symlinks resolved."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gateway.backends.workspace import changes
from gateway.backends.workspace.folders import Folders
from gateway.backends.workspace.git_config import Repository
from gateway.backends.workspace.paths import fold, real, within
from gateway.config.load import APART
from gateway.config.scripts import scripts_in, shell_words

CHECKOUT = Path(__file__).parents[3]
_OWN_FILES = (
    *("gateway", "channels", ".venv", ".ci"),
    *("Makefile", "GNUmakefile", "pyproject.toml", "hatch.toml", "requirements.lock", "requirements-dev.lock"),
)
_IMPORTABLE = (".py", ".pyc", ".so", ".pth")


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
        # In the current folder, these would be found ahead of the one in the home folder.
        *(path.absolute() for path in (Path("agents.yaml"), APART)),
    ]


def instructions_in(folders: Folders) -> Iterator[Path]:
    """What goes into a system prompt: instruction files, skills, and persona files, whether or not they exist yet."""
    yield from with_linked_skills(folders.instructions)
    for home in folders.homes:
        yield from (home.folder / name for name in changes.persona_names(home))
        yield from changes.saved_skills(home)


def with_linked_skills(paths: Iterable[Path]) -> Iterator[Path]:
    """The paths, and the symlinks in those that are folders: a skill may be a link to a folder elsewhere."""
    for path in paths:
        yield path
        with suppress(OSError), os.scandir(path) as entries:
            yield from [Path(entry.path) for entry in entries if entry.is_symlink()]


def is_gits_own(path: Path) -> bool:
    """Whether git would run or obey the path. All of a git folder counts, as many of its files can redirect git."""
    for child in (path, *path.parents):
        folder = child.parent
        if fold(child.name) == ".git" or _would_be_git_folder(folder, child.name):
            return True
        if any(within(path, real(each)) for each, _ in obeyed_by_git(folder)):
            return True
    return False


def _would_be_git_folder(folder: Path, new_name: str) -> bool:
    """Whether git would take the folder for a git folder once `new_name` is in it. It goes by content, not name."""

    def has(name: str) -> bool:
        return fold(new_name) == fold(name) or os.path.lexists(folder / name)

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def obeyed_by_git(tree: Path) -> Iterator[tuple[Path, bool]]:
    """A repository's git folder, hooks, settings and the scripts they name, each with whether it is a config."""
    if not os.path.exists(tree / ".git"):
        return
    repository = Repository(tree)
    yield repository.git, False
    yield from ((config, True) for config in repository.configs)
    for hooks in repository.hook_folders:
        yield hooks, False
        if os.path.isdir(hooks):
            yield from ((hook, False) for hook in hooks.glob("*"))
    for setting in repository.settings:
        if setting.key and not setting.is_harmless:
            scripts = scripts_in(shell_words(setting.value.removeprefix("!")), tree)
            yield from ((script, False) for script in scripts if os.path.isfile(script))
