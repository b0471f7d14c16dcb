"""Has `dataclasses` compile a method at its first call. Most are never called, and compiling them slows the start."""

import dataclasses
from typing import Any

_SELDOM_CALLED = ("__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__")


def install() -> None:
    """Affect the classes that are defined from now on. Python 3.13 has no `_create_fn`, and is left as it is."""
    if (create := getattr(dataclasses, "_create_fn", None)) is None:
        return

    def create_lazily(name: str, *args: Any, **options: Any) -> Any:
        if name not in _SELDOM_CALLED:
            return create(name, *args, **options)
        compiled = None

        def method(*arguments: Any) -> Any:
            nonlocal compiled
            compiled = compiled or create(name, *args, **options)
            return compiled(*arguments)

        method.__name__ = name
        return method

    vars(dataclasses)["_create_fn"] = create_lazily
