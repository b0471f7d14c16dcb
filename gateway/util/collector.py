"""Tunes Python's garbage collector, which by default takes a quarter of the start, and later stalls every chat."""

import gc


def defer() -> None:
    """Collect seldom enough that a start's imports, whose objects nearly all stay, meet no collection."""
    gc.set_threshold(500_000)


def settle() -> None:
    """Once started, leave what is loaded out of every collection, and collect often enough that each is short."""
    if not gc.get_freeze_count():
        gc.freeze()
        gc.set_threshold(10_000)
