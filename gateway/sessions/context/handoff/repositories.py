"""Reads a git repository's remote and commit, so that a handoff can say where a file is. Every call blocks.

An agent may have made the repository, so only git commands that run nothing from its config are used.
"""

import os
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gateway.util.text import decode

_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass(frozen=True)
class Repository:
    root: Path

    def _git(self, *arguments: str) -> str:
        command = ["git", "-c", "core.fsmonitor=false", "--no-pager", *arguments]
        environment = _ENVIRONMENT | {"PATH": os.environ.get("PATH", os.defpath)}
        try:
            done = subprocess.run(command, cwd=self.root, env=environment, capture_output=True, timeout=10, check=True)
        except (OSError, subprocess.SubprocessError):
            return ""
        return decode(done.stdout).strip()

    @cached_property
    def commit(self) -> str:
        return self._git("rev-parse", "--verify", "HEAD")

    @cached_property
    def remote(self) -> str:
        lines = self._git("config", "--get-regexp", r"^remote\..*\.url$").splitlines()
        urls = dict(line.partition(" ")[::2] for line in lines)
        return urls.get("remote.origin.url") or next(iter(urls.values()), "")

    @cached_property
    def is_pushed(self) -> bool:
        return bool(self.remote and self._git("for-each-ref", "--count=1", "--contains", "HEAD", "refs/remotes"))

    def has_committed(self, path: Path) -> bool:
        """Whether HEAD has the file exactly as it is on disk now."""
        name = path.relative_to(self.root).as_posix()
        stored = self._git("rev-parse", "--verify", f"HEAD:{name}")
        return bool(stored) and (path.is_dir() or stored == self._git("hash-object", "--no-filters", "--", name))

    def described(self) -> str:
        commit = f"commit {self.commit}" if self.commit else "no commit yet"
        unpushed = " (not pushed)" if self.remote and self.commit and not self.is_pushed else ""
        return f"{self.remote or f'{self.root.name} (no remote)'}, {commit}{unpushed}"


def root_above(path: Path, top: Path | None) -> Path | None:
    """Find the repository that holds the path, looking no higher than `top`."""
    for folder in (path, *path.parents):
        if top is not None and not folder.is_relative_to(top):
            break
        if (folder / ".git").exists():
            return folder
    return None
