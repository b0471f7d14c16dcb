"""Rests a model that keeps failing, so that each call doesn't wait for it before the fallback is asked."""

import time

from gateway.agent.models.protocol import ModelError

SHORTEST_SECONDS = 30.0
LONGEST_SECONDS = 300.0
SLOW_FAILURE_SECONDS = 3.0
"""A model whose failure took this long is rested at once. One that fails quickly gets one more call."""
_LONGEST_ASKED_SECONDS = 3600.0


class Rest:
    """One model's run of failures, in this process. A rest lasts as long as the model has been failing."""

    def __init__(self) -> None:
        self._failing_since: float | None = None
        self._until = 0.0

    @property
    def is_failing(self) -> bool:
        return self._failing_since is not None

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._until

    def trying(self) -> None:
        """A call is about to ask the model. After a rest, the other calls stay away while that one finds out."""
        if self._until:
            self._until = max(self._until, time.monotonic() + SHORTEST_SECONDS)

    def failed(self, failure: ModelError, seconds: float) -> None:
        """A call gave up on the model after this many seconds."""
        if not (failure.is_transient or failure.kind == "auth"):  # the server works, and the fault is this request's
            return self.end()
        now = time.monotonic()
        rest = min(failure.retry_after or 0, _LONGEST_ASKED_SECONDS)
        if self.is_failing or seconds >= SLOW_FAILURE_SECONDS:
            rest = max(rest, SHORTEST_SECONDS, min(now - (self._failing_since or now), LONGEST_SECONDS))
        self._failing_since = self._failing_since or now
        self._until = now + rest if rest else 0.0

    def end(self) -> None:
        self._failing_since, self._until = None, 0.0
