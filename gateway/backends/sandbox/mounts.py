"""Turns `ProtectedPaths` into bubblewrap's mount options, with masks for the hidden files. This blocks."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from gateway.agent.tool import ToolError
from gateway.backends.sandbox import limits
from gateway.backends.sandbox.command import Option
from gateway.backends.sandbox.protected_paths import ProtectedPaths

Kind = Literal["rw", "ro", "mask", "empty"]

PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Not all of /etc, where root could read passwords and keys.
_ETC = (
    *("alternatives", "ld.so.cache", "passwd", "group", "localtime", "os-release", "mime.types", "fonts", "terminfo"),
    *("hosts", "resolv.conf", "nsswitch.conf", "protocols", "services", "crypto-policies", "ca-certificates"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "java*", "php", "R"),
)
_TMP = Path("/tmp")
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


class Mounts:
    def __init__(self, protected: ProtectedPaths) -> None:
        self._protected = protected
        self._programs = [Path(path) for path in PROGRAMS if os.path.exists(path)]
        self.kinds: dict[Path, Kind] = {path: "ro" for path in self._programs if not path.is_symlink()}
        self._plan()
        self.links = {
            link: target for link, target in protected.all_links.items() if self._kind_at(link.parent) == "rw"
        }
        self.guarded = [path for path, kind in self.kinds.items() if kind != "rw" and self._kind_at(path.parent)]
        self._pins = self._choose_pins()
        if len(self.kinds) + len(self._pins) + len(self.links) > limits.GUARDED_PATHS:
            raise ToolError(f"Nothing ran: the sandbox would have to guard more than {limits.GUARDED_PATHS} paths.")

    def shows(self, path: Path) -> bool:
        return self._kind_at(path) in ("rw", "ro")

    def options(self, tmp: Path, private: Path) -> Iterator[Option]:
        """The options for bubblewrap. `private` holds the git settings, and the masks are written there."""
        yield from self._pin_options()
        yield from ("--bind", str(tmp), "/tmp", "--ro-bind", str(private / "git"), GIT_FOLDER)
        yield from ("--proc", "/proc", "--dev", "/dev")
        yield from ("--size", str(limits.SHARED_MEMORY_BYTES), "--tmpfs", "/dev/shm")
        for link in filter(Path.is_symlink, self._programs):
            yield from ("--symlink", os.readlink(link), str(link))
        for found in (path for name in _ETC for path in glob.glob(f"/etc/{name}")):
            yield from ("--ro-bind-try", found, found)
        links = {
            link: target
            for link, target in self._protected.links.items()
            if not self._kind_at(link) and link not in self._programs and self.shows(Path(os.path.realpath(link)))
        }
        # Commands can write in /tmp, so the folders that lead to a mount there must not be theirs to swap.
        empty = sorted(
            {_TMP / path.parts[2] for path in (*self.kinds, *links) if _TMP in path.parents[1:]} - {*self.kinds}
        )
        for path in empty:
            yield from ("--tmpfs", str(path))
        for number, (path, kind) in enumerate(sorted(self.kinds.items())):
            if kind == "empty":
                empty.append(path)
                yield from ("--tmpfs", str(path))
            elif kind == "mask":
                write_mask(mask := private / str(number), path)
                yield from ("--ro-bind", str(mask), str(path))
            else:
                yield from ("--bind-fd" if kind == "rw" else "--ro-bind-fd", {"open": str(path)}, str(path))
        for link, target in links.items():
            yield from ("--symlink", target, str(link))
        # /proc too: root could write to /proc/sys without any privilege.
        for sealed in (*(path for path in empty if not self.shows(path)), "/proc", "/dev", "/"):
            yield from ("--remount-ro", str(sealed))

    def _plan(self) -> None:
        protected = self._protected
        for path in sorted({*protected.roots, *protected.hidden, *protected.read_only}):
            if path in protected.roots:
                self.kinds[path] = "rw" if protected.roots[path] else "ro"
            if not self.shows(path):
                continue
            if not os.path.exists(path):
                self._block(path)
            elif path in protected.hidden:
                self.kinds[path] = "empty" if path.is_dir() else "mask"
            elif path in protected.read_only and self._kind_at(path) == "rw":
                self.kinds[path] = "ro"

    def _block(self, missing: Path) -> None:
        """Make a missing protected path's nearest parent read-only, so that a command can't create the path."""
        nearest = next(path for path in missing.parents if os.path.exists(path))
        if missing in self._protected.read_only and self._kind_at(nearest) == "rw":
            self.kinds[nearest] = "ro"

    def _kind_at(self, path: Path) -> Kind | None:
        return next((self.kinds[each] for each in (path, *path.parents) if each in self.kinds), None)

    def _choose_pins(self) -> set[Path]:
        """The folders that must not be renamed, or a command could put something else at a guarded path."""
        ways = {folder for path in (*self.kinds, *self.links, *self._protected.pinned) for folder in path.parents}
        folders = (ways | self._protected.pinned) - {*self.kinds}
        return {folder for folder in folders if self._kind_at(folder) == "rw" and folder.is_dir()}

    def _pin_options(self) -> Iterator[Option]:
        """Options that make each pinned folder a mount point, which can't be renamed.

        The mounts are on a second view, which /tmp then covers. In place they would stop files being moved in or out.
        """
        for number, root in enumerate(self._protected.roots):
            if pins := [pin for pin in self._pins if self._protected.root_of(pin) == root]:
                yield from ("--ro-bind-fd", {"open": str(root)}, f"/tmp/{number}")
                for pin in sorted(pins, reverse=True):
                    yield from ("--tmpfs", f"/tmp/{number}/{pin.relative_to(root)}")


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
