"""The one retry policy, for every kind of run: try again, then try the fallbacks."""

import asyncio
import logging
import math
import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace

from gateway.agent.models.entries import AssistantMessage
from gateway.agent.models.protocol import Model, ModelError, OnText, Request
from gateway.agent.models.rest import Rest

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 6
_MAX_BAD_CALLS = 3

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


async def complete(
    models: Sequence[Model], request: Request, on_text: OnText, rests: Mapping[str, Rest] | None = None
) -> AssistantMessage:
    """Ask the models in order until one answers. One that is resting, by `rests`, is asked after the others."""
    rests = defaultdict(Rest) if rests is None else rests
    failures: dict[str, ModelError] = {}
    for model in sorted(models, key=lambda model: rests[model.name].is_resting):
        rest, started = rests[model.name], time.monotonic()
        policy = LAST_RESORT if model is models[-1] else WITH_FALLBACK
        if rest.is_failing and model is not models[-1]:
            policy = replace(policy, pauses=(), longest_wait=0)
        rest.trying()
        try:
            answer = await _with_retries(model, request, on_text, policy)
        except ModelError as failure:
            log.warning("%s", failure)
            failures[model.name] = failure
            rest.failed(failure, time.monotonic() - started)
        else:
            rest.end()
            return answer
    raise _summary([failures[model.name] for model in models])


async def _with_retries(model: Model, request: Request, on_text: OnText, policy: Policy) -> AssistantMessage:
    pauses, waits_left, attempts, bad_calls = iter(policy.pauses), policy.longest_wait, 0, 0
    started = time.monotonic()
    while True:
        attempts += 1
        limit = policy.fall_back_within and policy.fall_back_within - min(
            time.monotonic() - started, policy.retry_within
        )
        try:
            return await model.complete(replace(request, silence_limit=limit), on_text)
        except ModelError as failure:
            if failure.kind == "bad_call" and (bad_calls := bad_calls + 1) < _MAX_BAD_CALLS:
                pause, started = 0.0, time.monotonic()
            elif not failure.is_transient or attempts >= _MAX_ATTEMPTS or single_attempt.get():
                raise
            elif failure.retry_after:
                pause = failure.retry_after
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
