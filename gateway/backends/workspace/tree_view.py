"""Lets the gateway's git read a repository that commands can write, without obeying it. This blocks.

A view is a new git folder with hard links to the repository's objects, refs and index, and nothing else: no settings,
hooks, attributes or alternates. No symlink is followed, so a command that is still running can't redirect it.
"""

import errno
import os
import re
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

from gateway.backends.workspace.disk import open_in
from gateway.backends.workspace.git import NO_SETTINGS, Git

_DATA = re.compile(r"HEAD|index|packed-refs|shallow|refs/.+|objects/(\w\w/\w+|pack/[\w-]+\.(pack|idx))")
_STARTED_AT = time.time()


def make_view(work: Path, view: Path, object_format: str) -> Git:
    """Fill the empty folder `view` from the working tree `work`, and return the git that reads it."""
    Git(view, NO_SETTINGS)("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
    (view / "HEAD").unlink()
    top = work / ".git"
    for folder, folders, files, descriptor in os.fwalk(top):
        inside = Path(folder).relative_to(top)
        # Refs first, as the objects that they name are then sure to be there.
        folders[:] = folders if inside.parts else [name for name in ("refs", "objects") if name in folders]
        for name in files:
            with suppress(FileNotFoundError):
                if name.endswith(".lock"):
                    _remove_if_stale(name, descriptor)
                elif _DATA.fullmatch(str(inside / name)):
                    _link(name, descriptor, view / inside / name)
    return Git(work, NO_SETTINGS | {"GIT_DIR": str(view), "GIT_WORK_TREE": str(work)})


def _remove_if_stale(name: str, folder: int) -> None:
    """Remove a lock of a git that was killed along with the gateway. It would refuse every later commit."""
    if os.lstat(name, dir_fd=folder).st_mtime < _STARTED_AT:
        os.unlink(name, dir_fd=folder)


def _link(name: str, folder: int, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(name, target, src_dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.EXDEV):
            raise
        with open_in(folder, name) as source, target.open("wb") as copy:  # a file system without hard links
            shutil.copyfileobj(source, copy)
    if not stat.S_ISREG(target.lstat().st_mode):
        target.unlink()
