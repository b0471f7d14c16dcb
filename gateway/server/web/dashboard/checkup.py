"""Keeps what `baton doctor` last said, for the overview."""

import asyncio
import time
from collections.abc import Sequence

from channels.checks import Finding
from gateway.config import Config, LiveConfig
from gateway.server.web.deps import Diagnose

_GOOD_FOR_SECONDS = 15 * 60


class Checkup:
    """Runs the checks in the background, and only while somebody looks at the overview."""

    def __init__(self, diagnose: Diagnose | None, live_config: LiveConfig) -> None:
        self.findings: Sequence[Finding] | None = None if diagnose else ()
        self._diagnose, self._live_config = diagnose, live_config
        self._checked: tuple[Config, float] | None = None
        self._task: asyncio.Task[None] | None = None

    def keep_fresh(self) -> None:
        config, at = self._checked or (None, 0)
        if config is not self._live_config.current or time.monotonic() - at > _GOOD_FOR_SECONDS:
            self.start()

    def start(self) -> asyncio.Task[None]:
        """Start a check, unless one is under way."""
        if self._task is None or self._task.done():
            self._checked = self._live_config.current, time.monotonic()
            self._task = asyncio.create_task(self._check())
        return self._task

    async def _check(self) -> None:
        if self._diagnose:
            self.findings = await self._diagnose(self._live_config.current)
