"""Pins protected symlinks, and notices when the host replaces a protected path. Used by the supervisor."""

import ctypes
import os
import struct
from contextlib import suppress

from gateway.backends.sandbox.exactly import open_exactly

_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REMOUNT = 0x1000, 0x20
_IN_ATTRIB, _IN_CLOSE_WRITE, _IN_MOVED_FROM, _IN_MOVED_TO, _IN_CREATE, _IN_DELETE = 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_IN_Q_OVERFLOW, _IN_DONT_FOLLOW, _IN_MASK_ADD = 0x4000, 0x2000000, 0x20000000
_IN_UNLINKED = _IN_MOVED_FROM | _IN_MOVED_TO | _IN_DELETE
_EVENT = struct.Struct("iIII")
_libc = ctypes.CDLL(None, use_errno=True)


def hold_links(links: list[str]) -> None:
    """Mount each symlink on itself, in a new namespace that bubblewrap then inherits.

    A mount point can't be removed, renamed or replaced. Bubblewrap can't make these, as it follows links.
    """

    def check(result: int) -> None:
        if result:
            raise OSError(f"can't protect the symlinks that settings lead through: {os.strerror(ctypes.get_errno())}")

    check(_libc.unshare(_CLONE_NEWNS))
    for link in links:
        below = f"/proc/self/fd/{open_exactly(link)}".encode()
        check(_libc.mount(below, below, None, ctypes.c_ulong(_MS_BIND), None))
        # With all the flags that bubblewrap wants, or it would try to add them, through the link.
        flags = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV | os.statvfs(os.path.dirname(link)).f_flag & os.ST_NOEXEC
        above = f"/proc/self/fd/{open_exactly(link)}".encode()
        check(_libc.mount(None, above, None, ctypes.c_ulong(_MS_REMOUNT | _MS_BIND | flags), None))


class Guards:
    """Watches the protected paths. Replacing one on the host removes its mount, so the command must end at once.

    Only the host can make the first change to a mounted name. A second, before the command is gone, may be its work.
    """

    def __init__(self, mounted: list[str], links: dict[str, str]) -> None:
        self._held = {path: open_exactly(path) for path in (*mounted, *links)}
        self._links = {path: (open_exactly(os.path.dirname(path)), target) for path, target in links.items()}
        self._folders: dict[int, str] = {}
        self._changes: dict[str, int] = {}
        events = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if self._held else -1
        self.events = [events] if events >= 0 else []
        """The descriptors for the supervisor to `select` on."""
        for path in self._held if self.events else ():
            folder, mask = os.path.dirname(path), _IN_UNLINKED | _IN_CREATE | _IN_CLOSE_WRITE | _IN_MASK_ADD
            self._folders[_libc.inotify_add_watch(events, os.fsencode(folder), mask)] = folder
            # The old file's own event keeps the kernel from merging two replacements into one event.
            _libc.inotify_add_watch(events, os.fsencode(path), _IN_ATTRIB | _IN_DONT_FOLLOW | _IN_MASK_ADD)

    def noticed(self) -> bool:
        """Read the events so far, and say whether a protected name has changed."""
        with suppress(BlockingIOError):
            for events in self.events:
                data, at = os.read(events, 4 * 1024**2), 0
                while at < len(data):
                    watch, mask, _, size = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + size
                    path = f"{self._folders.get(watch)}/{os.fsdecode(data[at - size : at]).rstrip(chr(0))}"
                    if mask & _IN_Q_OVERFLOW:
                        self._changes |= dict.fromkeys(self.replaced(), 2)
                    elif path in self._changes or (path in self._held and mask & _IN_UNLINKED):
                        self._changes[path] = self._changes.get(path, 0) + 1
        return bool(self._changes)

    def replaced(self) -> list[str]:
        found = []
        for path, descriptor in self._held.items():
            with suppress(OSError):
                if not os.path.samestat(os.lstat(path), os.fstat(descriptor)):
                    found.append(path)
        return found

    def suspect(self) -> list[str]:
        """The replaced paths that the command may have changed too. Its processes must be gone."""
        replaced = self.replaced()
        self.noticed()
        return [path for path in replaced if self._changes.get(path) != 1]

    def restore_links(self, suspect: list[str]) -> bool:
        restored = False
        for path in self._links.keys() & suspect:
            (folder, target), name = self._links[path], os.path.basename(path)
            with suppress(OSError):
                if os.readlink(name, dir_fd=folder) == target:
                    continue
            restored = True
            with suppress(OSError):
                os.rename(name, f"{name}.refused-{os.urandom(4).hex()}", src_dir_fd=folder, dst_dir_fd=folder)
            with suppress(OSError):
                os.symlink(target, name, dir_fd=folder)
        return restored
