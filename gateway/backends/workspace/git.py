"""Runs git for the gateway itself, with no hooks and no prompts. This blocks."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from channels.charsets import decode

SECONDS = 300
_SETTINGS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")
_ALWAYS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}
# Git's other variables could point it at another repository, as when Baton is started from a hook.
_INHERITED = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_SSH", "GIT_SSL", "GIT_EXEC_PATH")
NO_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "HOME": os.devnull, "XDG_CONFIG_HOME": ""}
"""Variables that leave out the machine's and the user's settings, whose filters a `.gitattributes` could call."""


class GitError(Exception):
    """Git failed. The text says why, for the user."""


@dataclass(frozen=True)
class Git:
    """Git in one folder. Never give it a folder whose settings a command could have written."""

    folder: Path
    env: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __call__(self, *arguments: str, stdin: str | BinaryIO = "") -> str:
        """Run a git command and return its output."""
        env = {key: value for key, value in os.environ.items() if key[:4] != "GIT_" or key.startswith(_INHERITED)}
        try:
            done = subprocess.run(
                ["git", "-C", self.folder, *(word for each in _SETTINGS for word in ("-c", each)), *arguments],
                env={**env, **_ALWAYS, **self.env},
                input=stdin.encode() if isinstance(stdin, str) else None,
                stdin=None if isinstance(stdin, str) else stdin,
                capture_output=True,
                timeout=SECONDS,
                start_new_session=True,  # so that ssh finds no terminal to ask on
                check=False,
            )
        except FileNotFoundError:
            raise GitError("git is not installed") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} took over {SECONDS} s") from None
        if done.returncode:
            lines = (line for line in decode(done.stderr).splitlines() if not line.startswith("hint:"))
            raise GitError(" ".join(" ".join(lines).split())[-500:] or f"git {arguments[0]} failed")
        return decode(done.stdout).strip("\n")

    def ask(self, *arguments: str) -> str:
        """Run a command whose failure means "none", and return its output or nothing."""
        try:
            return self(*arguments)
        except GitError:
            return ""

    def commit(self, name: str) -> str:
        """The id of the commit that `name` stands for. Empty if there is none."""
        return self.ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
