"""Loaded by the gateway's Python in the stall benchmark. It writes down each pass of the event loop that took long."""

import selectors
import threading
import time

_WORTH_NOTING = 0.005
_select, _woke_at = selectors.DefaultSelector.select, None


def _timed_select(selector, timeout=None):
    global _woke_at
    if threading.current_thread() is not threading.main_thread():
        return _select(selector, timeout)
    if _woke_at and (held := time.monotonic() - _woke_at) > _WORTH_NOTING:
        with open("holds", "a") as file:
            print(held, file=file)
    ready = _select(selector, timeout)
    _woke_at = time.monotonic()
    return ready


selectors.DefaultSelector.select = _timed_select
