"""Opens paths that a running command may be swapping for symlinks. Used by the supervisor."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


def open_exactly(path: str) -> int:
    """Open a path that was checked to have no symlink before its last part. Raises OSError if it has one now."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        os.close(descriptor)
        raise OSError(f"{path} changed while the sandbox was set up")
    return descriptor


@contextmanager
def exact_folder(path: str) -> Iterator[str]:
    """Yield a path under /proc that stays this folder, whatever is renamed meanwhile."""
    descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
    try:
        if os.readlink(held := f"/proc/self/fd/{descriptor}") != path:
            raise NotADirectoryError(path)
        yield held
    finally:
        os.close(descriptor)
