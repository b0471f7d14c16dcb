"""The one retry policy, for every kind of run: try again, then try the fallbacks."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from gateway.agent.models.client import fallback_silence_limit
from gateway.agent.models.entries import AssistantMessage
from gateway.agent.models.protocol import Model, ModelError, OnText, Request

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 6

single_attempt: ContextVar[bool] = ContextVar("single_attempt", default=False)
"""Turns retries off. Set by a run that parks between attempts, so that it holds no slot meanwhile."""


@dataclass(frozen=True)
class Policy:
    pauses: tuple[float, ...]
    """The seconds between attempts, when the server sends no Retry-After."""
    retry_within: float
    """No retry after such a pause starts later than this many seconds after the first attempt."""
    fall_back_within: float | None
    """Go on to the fallback after this many seconds of failures and silence."""
    longest_wait: float
    """The most that Retry-After may add up to."""


WITH_FALLBACK = Policy(pauses=(0.5, 1), retry_within=5, fall_back_within=18, longest_wait=60)
LAST_RESORT = Policy(pauses=(0.5, 1, 2, 4, 8), retry_within=180, fall_back_within=None, longest_wait=120)


async def complete(models: Sequence[Model], request: Request, on_text: OnText) -> AssistantMessage:
    """Ask the models in order until one answers."""
    failures: list[ModelError] = []
    for place, model in enumerate(models, 1):
        try:
            return await _with_retries(model, request, on_text, WITH_FALLBACK if place < len(models) else LAST_RESORT)
        except ModelError as failure:
            log.warning("%s", failure)
            failures.append(failure)
    raise _summary(failures)


async def _with_retries(model: Model, request: Request, on_text: OnText, policy: Policy) -> AssistantMessage:
    pauses, waits_left, attempts = iter(policy.pauses), policy.longest_wait, 0
    started = time.monotonic()
    while True:
        attempts += 1
        limit = policy.fall_back_within and policy.fall_back_within - min(
            time.monotonic() - started, policy.retry_within
        )
        try:
            return await _attempt(model, request, on_text, limit)
        except ModelError as failure:
            if not failure.is_transient or attempts == _MAX_ATTEMPTS or single_attempt.get():
                raise
            if pause := failure.retry_after:
                waits_left -= pause
                if waits_left < 0:
                    raise
                started = time.monotonic() + pause
            else:
                pause = next(pauses, math.inf) * random.uniform(0.75, 1)
                if time.monotonic() + pause - started > policy.retry_within:
                    raise
            log.info("Trying again in %.1f s: %s", pause, failure)
        await asyncio.sleep(pause)


async def _attempt(model: Model, request: Request, on_text: OnText, silence_limit: float | None) -> AssistantMessage:
    token = fallback_silence_limit.set(silence_limit)
    try:
        return await model.complete(request, on_text)
    finally:
        fallback_silence_limit.reset(token)


def _summary(failures: Sequence[ModelError]) -> ModelError:
    lines = [_with_next_step(failure) for failure in failures]
    text = lines[0] if len(lines) == 1 else "\n\n".join(["No model could answer.", *lines])
    # An overflow is the one failure that the caller can mend, and a transient one can be waited out.
    chief = min(failures, key=lambda failure: (failure.kind != "overflow", not failure.is_transient))
    return ModelError(chief.kind, text, retry_after=chief.retry_after)


def _with_next_step(failure: ModelError) -> str:
    if not failure.is_transient:
        return str(failure)
    if not (seconds := failure.retry_after):
        return f"{failure} Try again in a few minutes."
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{failure} Try again in {math.ceil(seconds / size)} {unit}."
