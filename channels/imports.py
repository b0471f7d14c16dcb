"""Keeps a library from loading an optional one, for a feature that Baton doesn't use."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder


class _Refuser(threading.local, MetaPathFinder):
    names: tuple[str, ...] = ()

    def find_spec(self, fullname: str, *_: object, **__: object) -> None:
        if fullname in self.names:
            raise ModuleNotFoundError(f"{fullname} is left out here", name=fullname)


_refuser = _Refuser()
sys.meta_path.insert(0, _refuser)


@contextmanager
def without(*names: str) -> Iterator[None]:
    """Make these packages seem missing to this thread, unless they are loaded already."""
    _refuser.names = names
    try:
        yield
    finally:
        _refuser.names = ()
