"""Disarms what a command plants for git, while it runs and once it has ended. Used by the supervisor."""

import os
import threading
import time
from collections.abc import Collection
from contextlib import suppress

from gateway.backends.sandbox.ledger import Ledger, neighbours
from gateway.backends.sandbox.planted import TODO
from gateway.backends.sandbox.processes import activity_of, descendants, is_rebasing

_PAUSE_SECONDS = 0.25
_BACKGROUND_PAUSE_SECONDS = 0.05
_MAX_PAUSE_SECONDS = 5
_BUSY_SHARE, _IDLE_SHARE = 0.1, 0.02  # Of a processor.
_MAX_TOLD = 20


class Sweeper:
    """Disarms the git risks that appear while a command is active. Those that appear while all sleep are a person's."""

    def __init__(self, ledger: Ledger, background: bool) -> None:
        self.notes: list[str] = []
        self._ledger = ledger
        self._background = background
        self._swept_at: tuple[object, object] = (None, None)
        self._others_before: object = None
        self._spared = False
        self._ended = threading.Event()
        self._lock = threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def is_idle(self) -> bool:
        """Whether nothing has run since the last sweep. If so, all that is there now is trusted."""
        if self._activity() != self._swept_at:
            return False
        with self._lock:
            return self._adopt()

    def finish(self, unmounted: Collection[str]) -> None:
        """Sweep a last time, and remove the ledger. The command's processes must be gone."""
        self._ended.set()
        with self._lock:
            self._tell(self._ledger.sweep(unmounted))
            self._ledger.remove()

    def _watch(self) -> None:
        shortest = pause = _BACKGROUND_PAUSE_SECONDS if self._background else _PAUSE_SECONDS
        while not self._ended.wait(min(pause, _MAX_PAUSE_SECONDS)):
            began = time.thread_time()
            with self._lock, suppress(OSError):
                idle = self._ended.is_set() or self._look()
                spent = time.thread_time() - began
                pause = max(_PAUSE_SECONDS, spent / _IDLE_SHARE) if idle else max(shortest, spent / _BUSY_SHARE)

    def _look(self) -> bool:
        """Sweep if the command has been active. Returns whether it was idle."""
        own, others = now = self._activity()
        if now == self._swept_at:
            return self._adopt()
        # If only other commands were active, their supervisors sweep, so that the right model is told.
        if own != self._swept_at[0] or others == self._others_before:
            self._swept_at, self._spared = (None, None), False
            self._tell(done := self._ledger.sweep(spare=self._is_in_use))
            if not (done or self._spared):  # What is left must not be taken for the person's.
                self._swept_at = now
        self._others_before = others
        return False

    def _is_in_use(self, path: str) -> bool:
        """Whether the path is the to-do list of a running rebase. Disarming it would break `git rebase --exec`."""
        in_use = not self._background and path.endswith(TODO) and any(map(is_rebasing, descendants()))
        self._spared |= in_use
        return in_use

    def _adopt(self) -> bool:
        marks = self._ledger.marks()
        if idle := self._activity() == self._swept_at:
            self._ledger.trust(marks)
        return idle

    def _activity(self) -> tuple[object, object]:
        with neighbours(self._ledger) as others:
            theirs = [activity_of(descendants(other.pid)) for other in others]
        return activity_of(descendants()), (theirs, self._ledger.visits())

    def _tell(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self.notes and len(self.notes) < _MAX_TOLD:
                self.notes.append(note)
                with suppress(OSError):
                    os.write(1, f"\n[Disabled, since git on the host would obey it. {note}]\n".encode(errors="replace"))
