"""Keeps a library from loading what it needs only for a feature that Baton doesn't use."""

import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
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


def import_aiohttp() -> None:
    """Import it, without its second load of the system's certificates, which is for a context that checks none."""
    load = ssl.SSLContext.set_default_verify_paths

    def load_if_checked(context: ssl.SSLContext) -> None:
        if context.verify_mode != ssl.CERT_NONE:
            load(context)

    ssl.SSLContext.set_default_verify_paths = load_if_checked  # type: ignore[method-assign,assignment]
    try:
        import_module("aiohttp")
    finally:
        ssl.SSLContext.set_default_verify_paths = load  # type: ignore[method-assign]
