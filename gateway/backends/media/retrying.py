"""Retries a download or a transcription. The pauses are few and short, since somebody is waiting."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from channels.errors import TryAgain
from gateway.agent.models.protocol import ModelError

T = TypeVar("T")

_PAUSES = (0.3, 1.5)
_MAX_PAUSE_SECONDS = 10


async def with_retries(attempt: Callable[[], Awaitable[T]]) -> T:
    for pause in _PAUSES:
        try:
            return await attempt()
        except TryAgain as failure:
            asked = failure.after
        except ModelError as failure:
            if not failure.is_transient:
                raise
            asked = failure.retry_after
        await asyncio.sleep(min(asked or pause, _MAX_PAUSE_SECONDS))
    return await attempt()
