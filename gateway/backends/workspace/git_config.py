"""Reads git's config files, and lists the settings that can't make git run anything. Used by the supervisor."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gateway.util.patterns import lazy_pattern

MAX_BYTES = 1_000_000
TMP_SUFFIX = ".shell"
"""The suffix of the host folder that is a session's /tmp. Repositories in it are not checked."""
STRATEGY = "ort|recursive|resolve|octopus|ours|subtree"
"""The built-in merge strategies. Git takes any other for the name of a program."""

_MAX_INCLUDES = 100
_ESCAPE = r"\\(?:\r\n|[^\0])"
_STATEMENT = lazy_pattern(
    rf"""[ \t\r\n]+ | [#;][^\n]* | \A\ufeff
    | \[ (?P<section>[A-Za-z0-9.-]+) (?:[ \t]+"(?P<subsection>(?:[^"\\\n\0]|\\[^\n\0])*+)")? \]
    | (?P<name>[A-Za-z][A-Za-z0-9-]*+) [ \t]*
      (?:=(?P<value>(?:"(?:[^"\\\n\0]|{_ESCAPE})*+"|[^"\\\n\0#;]|{_ESCAPE})*+))? (?=\r?\n|[#;]|\Z)""",
    re.VERBOSE,
)
_ANY = r"(?s:.*)"
# Not `helper::address` or an unknown scheme, for which git runs a program.
_ADDRESS = rf"(?!.*{re.escape(TMP_SUFFIX)}/)(?:(?:https?|ssh|git|file)://(?!-).*|(?!-|.*::|.*://).*)"
_HARMLESS = {
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)": _ANY,
    r"core\.(autocrlf|eol|safecrlf|quotepath|whitespace|abbrev|compression|sparsecheckout(cone)?)": _ANY,
    r"core\.fsmonitor": "false",
    r"extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)": r"\w*",
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|(commit|tag)\.gpgsign|(color|advice)\..+": _ANY,
    r"pull\.(rebase|ff)|push\.(default|autosetupremote|followtags)|fetch\.prune|merge\.(ff|conflictstyle)": _ANY,
    r"rebase\.(autosquash|autostash)|rerere\.enabled|(gc|maintenance)\.auto|index\.(sparse|version)": _ANY,
    r"receive\.deny(currentbranch|nonfastforwards|deletes)|lfs\.repositoryformatversion": _ANY,
    r"branch\..+\.(merge|rebase|description)|submodule\.(.+\.)?active|submodule\..+\.branch": _ANY,
    r"remote\..+\.(fetch|push|tagopt|mirror|prune|promisor|partialclonefilter)": _ANY,
    r"remote\..+\.(url|pushurl)|branch\..+\.(remote|pushremote)|submodule\..+\.url": _ADDRESS,
    r"submodule\..+\.update": "checkout|rebase|merge|none",
    # Those of a pending cherry-pick or revert, in sequencer/opts.
    r"options\.(no-commit|edit|signoff|record-origin|mainline|strategy-option|gpg-sign|default-msg-cleanup)": _ANY,
    r"options\.(allow-(ff|empty|empty-message|rerere-auto)|(keep|drop)-redundant-commits)": _ANY,
    r"options\.strategy": STRATEGY,
}


class Setting(NamedTuple):
    key: str
    """Empty for the rest of a file that can't be parsed."""
    value: str
    span: tuple[int, int]

    @property
    def is_harmless(self) -> bool:
        return any(re.fullmatch(key, self.key) and re.fullmatch(value, self.value) for key, value in _HARMLESS.items())


def settings_in(text: str) -> Iterator[Setting]:
    section, at = "", 0
    while at < len(text):
        if not (found := _STATEMENT.match(text, at)):
            yield Setting("", text[at:], (at, len(text)))
            return
        if found["section"]:
            section = found["section"].lower() + ("" if found["subsection"] is None else f".{found['subsection']}")
        elif found["name"]:
            value = re.sub(r'\\\r?\n|"|\\(.)', r"\1", (found["value"] or "").strip())
            yield Setting(f"{section}.{found['name'].lower()}", value, found.span())
        at = found.end()


def text_of(path: Path | str) -> str | None:
    """The file's text, with bytes that are not UTF-8 escaped. None unless it is a small, readable, regular file."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            raw = file.read(MAX_BYTES + 1) or b""
    except (OSError, ValueError):
        return None
    return raw.decode(errors="surrogateescape") if len(raw) <= MAX_BYTES else None


class Repository:
    """Where the repository with this working tree keeps its git folder, settings and hooks."""

    def __init__(self, tree: Path) -> None:
        own = (
            tree / _pointer(tree / ".git").removeprefix("gitdir: ") if os.path.isfile(tree / ".git") else tree / ".git"
        )
        self.git = own / _pointer(own / "commondir")
        self.configs = [*_users_configs(), self.git / "config"]
        self.settings: list[Setting] = []
        for config in self.configs:  # Included files are appended as they are found.
            for setting in settings_in(text_of(config) or ""):
                self.settings.append(setting)
                more = None
                if re.fullmatch(r"include(if\..*)?\.path", setting.key) and setting.value:
                    more = config.parent / os.path.expanduser(setting.value)
                elif setting.key == "extensions.worktreeconfig":
                    more = own / "config.worktree"
                if more and more not in self.configs and len(self.configs) < _MAX_INCLUDES:
                    self.configs.append(more)
        named = (each.value for each in self.settings if each.key == "core.hookspath" and each.value)
        self.hook_folders = [self.git / "hooks", *(tree / os.path.expanduser(value) for value in named)]


def _pointer(path: Path) -> str:
    return (text_of(path) or "").partition("\0")[0].rstrip("\r\n")


def _users_configs() -> list[Path]:
    home = Path(os.path.expanduser("~"))
    usual = [Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "git/config", home / ".gitconfig"]
    return [Path("/etc/gitconfig"), *([Path(named)] if (named := os.environ.get("GIT_CONFIG_GLOBAL")) else usual)]
