"""Prepares one command's job, in the sandbox or on the host. This blocks."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.agent.tool import ToolError
from gateway.backends.sandbox import ledger
from gateway.backends.sandbox.command import Job, Option
from gateway.backends.sandbox.loopback import Loopback
from gateway.backends.sandbox.mounts import GIT_FOLDER, Mounts, write_git_settings
from gateway.backends.sandbox.placeholders import Placeholders
from gateway.backends.sandbox.protected_paths import ProtectedPaths
from gateway.backends.skills import linked_folders
from gateway.backends.workspace.disk import make_private
from gateway.backends.workspace.folders import Folders
from gateway.backends.workspace.git_config import TMP_SUFFIX
from gateway.backends.workspace.paths import real
from gateway.config import AgentSettings

if TYPE_CHECKING:
    from gateway.backends.sandbox.egress import EgressProxy

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_FROM_THE_HOST = ("HOME", "USER", "LOGNAME", "TMPDIR", "LANG")
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--disable-userns", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv"),
)


@dataclass(frozen=True)
class LaunchContext:
    """Where and for whom a command runs."""

    agent: AgentSettings
    folders: Folders
    fixed: tuple[Path, ...] = ()
    """The paths that the config names, with their symlinks unresolved."""
    loopback: Loopback = field(default_factory=Loopback)
    proxy: "EgressProxy | None" = None
    """The way out of the sandbox, if `sandbox.network` lists hosts."""


def rights_of(folders: Folders) -> object:
    """A comparable value for what a run may access. It can differ within a session, as between owner and guest."""
    shut = frozenset(path for path in folders.read_only if path.is_relative_to(folders.memory))
    return folders.workspace, folders.workspace_access, folders.memory, folders.scratch, shut


def host_job(context: LaunchContext, text: str) -> Job:
    inherited = {name: os.environ[name] for name in _FROM_THE_HOST if name in os.environ}
    return Job(_shell(text), cwd=_make_folders(context.folders), env=_environment(context, _host_path(), inherited))


class SessionSandbox:
    """What the sandboxed commands of one session share, if their runs have the same rights: /tmp."""

    def __init__(self, bwrap: str, placeholders: Placeholders, scratch: Path, family: str) -> None:
        """`family` is shared by the sandboxes of one session, and tells their folders from those left by a crash."""
        self._bwrap = bwrap
        self._placeholders = placeholders
        # Beside scratch/, not in it, where a command could swap it for a symlink.
        self._folder = scratch.with_name(scratch.name + TMP_SUFFIX) / f"{family}-{os.urandom(4).hex()}"
        self._family = family

    def job(self, context: LaunchContext, text: str, cleanup: ExitStack) -> Job:
        agent = context.agent
        cwd = _make_folders(context.folders)
        private = self._make_private_folder(cleanup)
        protected = ProtectedPaths(context.folders, _read_paths(agent), context.fixed)
        self._hold_placeholders(protected, cleanup)
        mounts = Mounts(protected)
        write_git_settings(private / "git", agent.id, (path for path, kind in mounts.kinds.items() if kind == "mask"))
        options: list[Option] = [*_ISOLATION, *mounts.options(self._folder / "tmp", private), "--chdir", cwd]
        path = [folder for folder in _host_path() if mounts.shows(real(folder))]
        own = {"HOME": "/tmp", "GIT_CONFIG_SYSTEM": f"{GIT_FOLDER}/config"}
        environment = _environment(context, path, own)
        # The user namespace alone gives the right to mount the links.
        wanted = 2 if agent.sandbox.network is not True else 1 if mounts.links else 0
        namespaces = cleanup.enter_context(context.loopback.hold(self._bwrap))[:wanted] if wanted else ()
        if context.proxy:
            cleanup.enter_context(context.proxy.listen())
            environment |= context.proxy.variables()
        for name, value in environment.items():
            options += ["--setenv", name, value]
        return Job(
            [self._bwrap, *_shell(text)],
            options=options,
            namespaces=namespaces,
            mounted=list(map(str, mounts.guarded)),
            links={str(link): target for link, target in mounts.links.items()},
            swept={
                "folder": str(context.folders.state_dir / ledger.FOLDER),
                "roots": [str(path) for path, kind in mounts.kinds.items() if kind == "rw"],
                "hidden": [str(path) for path, kind in mounts.kinds.items() if kind == "empty"],
            },
        )

    def remove(self) -> None:
        for _ in range(3):  # /forget may be rewriting a file in it just now
            _remove(self._folder)
        with suppress(OSError):
            self._folder.parent.rmdir()

    def _make_private_folder(self, cleanup: ExitStack) -> Path:
        make_private(self._folder / "tmp")
        for folder in self._folder.parent.iterdir():
            if not folder.name.startswith(self._family):  # Left by a crash.
                _remove(folder)
        return Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True)))

    def _hold_placeholders(self, protected: ProtectedPaths, cleanup: ExitStack) -> None:
        for path, content in sorted((dict.fromkeys(protected.pinned) | protected.read_only).items()):
            if protected.is_writable(path):
                for folder in filter(protected.is_writable, reversed(path.parents)):
                    cleanup.enter_context(self._placeholders.hold(folder, None))
                cleanup.enter_context(self._placeholders.hold(path, content))


def _make_folders(folders: Folders) -> str:
    """Create the session's folders, and return the one that commands start in."""
    start = folders.scratch if folders.workspace_access == "none" else folders.workspace
    for folder in (folders.memory, folders.scratch, start):
        make_private(folder)
    return str(real(start))


def _read_paths(agent: AgentSettings) -> list[Path]:
    for path in agent.sandbox.read_paths:
        if not path.exists():
            raise ToolError(f"Nothing ran: sandbox.readPaths names {path}, which does not exist.")
    return [*agent.sandbox.read_paths, *filter(Path.exists, agent.skills), *linked_folders(agent)]


def _shell(text: str) -> list[str]:
    return [shutil.which("bash", path="/bin:/usr/bin:/usr/local/bin") or "/bin/sh", "-c", "--", text]


def _host_path() -> list[str]:
    """The host's PATH without relative folders, through which a workspace could supply an allowed program."""
    return list(filter(os.path.isabs, os.get_exec_path()))


def _environment(context: LaunchContext, path: Iterable[str], own: dict[str, str]) -> dict[str, str]:
    given = {name: value for name, value in context.agent.sandbox.env.items() if value is not None}
    for name, value in given.items():
        if not name or "=" in name or "\0" in name + value:
            raise ToolError(f"Nothing ran: {name!r} in sandbox.env can't be an environment variable.")
    return {
        "PATH": os.pathsep.join(dict.fromkeys([*path, *_SYSTEM_PATH])),
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "PYTHONUNBUFFERED": "1",
        "SCRATCH": str(real(context.folders.scratch)),
        "MEMORY": str(real(context.folders.memory)),
        **own,
        **given,
    }


def _remove(folder: Path) -> None:
    with suppress(OSError, RecursionError):
        # Go, for one, makes its cache read-only.
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
