"""Loaded by a `baton` process under test. Its wall clock follows the offset in a file; its monotonic clock runs on."""

import os
import threading
import time
from pathlib import Path

import time_machine

_FILE = Path(os.environ["CLOCK_OFFSET_FILE"])
_offset = float(_FILE.read_text())
_clock = time_machine.travel(time.time() + _offset).start()


def _follow(offset):
    while True:
        time.sleep(0.05)
        wanted = float(_FILE.read_text())
        _clock.shift(wanted - offset)
        offset = wanted


threading.Thread(target=_follow, args=[_offset], daemon=True).start()
