"""Meters every model call, a run's or a side call: its cost is reserved, it is made, and its usage is recorded."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from sqlmodel import col, delete

from gateway.agent.cleaning import Cleaned
from gateway.agent.models import retry, tokens
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.entries import AssistantMessage, Usage
from gateway.agent.models.facts import priced
from gateway.agent.models.protocol import Model, ModelError, ModelFacts, OnText, Request
from gateway.sessions.runs import budgets, tracing
from gateway.sessions.runs.run_context import RunContext
from gateway.store import scopes, usage
from gateway.store.database import Db, Store
from gateway.store.tables import CallRow

EXPECTED_OUTPUT_TOKENS = 1000
"""What a call under way counts for against `tokensPerTrigger`."""
_MIN_OUTPUT_TOKENS = 100
_USUAL_OUTPUT_TOKENS = 32_768
"""The most that a model whose own limit is not known may write under a money budget."""
_PROMPT_MARGIN = 1.2
"""A prompt may be this many times its estimated size."""
_POLL_SECONDS = 0.25
_OWNER_WAITS_SECONDS = 5
"""How long the owner's call waits for budget, before it starts with what other calls have left."""
_RECORDED_EVERY_TOKENS = 200
_COLUMNS = {"input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "cost"}


@dataclass
class Bill:
    call_id: int | None
    grant: budgets.Grant
    used: Usage | None = None
    """What the call turned out to cost. Left unset, it cost nothing."""


@dataclass(frozen=True)
class Meter:
    """Makes one run's model calls, within its budgets, and records what they cost."""

    caller: RunContext
    store: Store
    catalog: Catalog

    @property
    def window(self) -> int | None:
        """The context window of the run's model, once the catalog has prepared it."""
        return self.catalog.get(self.caller.models[0]).facts.context_window

    async def ask(
        self,
        request: Request,
        on_text: OnText = lambda _: None,
        models: Sequence[str] = (),
        *,
        may_be_empty: bool = False,
    ) -> AssistantMessage:
        """Ask the run's model or these, each a fallback for the last. Raises `ModelError` or `BudgetReached`."""
        await self.catalog.prepare(names := models or self.caller.models)
        request = replace(request, thinking=self.caller.thinking)
        metered = [
            _Metered(model.name, model.facts, Cleaned(model, may_be_empty), self)
            for model in map(self.catalog.get, names)
        ]
        return await retry.complete(metered, request, on_text, self.catalog.rests)

    @asynccontextmanager
    async def billed(self, model: str, prompt: Usage, wanted: budgets.Output) -> AsyncIterator[Bill]:
        """Set the call's cost aside while the block makes it. Raises `BudgetReached` instead of entering."""
        store, caller, run = self.store, self.caller, self.caller.run
        call = new_call(
            caller,
            model,
            held_tokens=max(1, min(wanted.max_tokens, EXPECTED_OUTPUT_TOKENS)),
            **prompt.model_dump(include=_COLUMNS),
            estimated=True,
        )
        began, scope = time.monotonic(), scopes.only("request", call.trigger_id)
        while (grant := await store.write_in(scope, budgets.reserve, caller.config, run, call, wanted)) is None:
            await asyncio.sleep(_POLL_SECONDS)  # the calls that it waits for may be in another process
            call.day = budgets.today(caller.config).isoformat()
            if run.role != "guest" and time.monotonic() - began > _OWNER_WAITS_SECONDS:
                wanted = replace(wanted, enough=wanted.min_tokens)
        if isinstance(grant, budgets.BudgetReached):
            raise grant
        bill = Bill(call.id, grant)
        try:
            yield bill
        except asyncio.CancelledError:
            bill.used = bill.used or prompt.model_copy(update={"estimated": True})
            raise
        finally:
            await store.write_in(scope, _record, caller, call, bill.used)


def new_call(caller: RunContext, model: str, **used: Any) -> CallRow:
    run = caller.run
    return CallRow(
        **{name: getattr(run, name) for name in ("session_key", "session_id", "trigger_id", "audience", "sender")},
        role=run.role,
        run_id=run.id,
        agent_id=caller.agent.id,
        model=model,
        day=budgets.today(caller.config).isoformat(),
        **used,
    )


def _record(db: Db, caller: RunContext, call: CallRow, used: Usage | None) -> None:
    if used is None:
        db.exec(delete(CallRow).where(col(CallRow.id) == call.id))
    else:
        usage.settle(db, call.id, **used.model_dump(include=_COLUMNS), estimated=used.estimated)
        budgets.warn_if_near(db, caller.config, call)


@dataclass(frozen=True)
class _Metered:
    """A `Model` whose every attempt is billed."""

    name: str
    facts: ModelFacts
    model: Model
    meter: Meter

    async def complete(self, request: Request, on_text: OnText) -> AssistantMessage:
        facts, size = self.facts, request.known_tokens or tokens.of_request(request)
        prompt, wanted = priced(Usage(input_tokens=size), facts.price), _wanted(request, facts, size)
        written = recorded = 0
        writes: list[asyncio.Task[None]] = []

        async with self.meter.billed(self.name, prompt, wanted) as bill:
            # A limit is sent only where it holds the model back, since some plans count it against their rate.
            if request.max_output_tokens or (bill.grant.is_capped and bill.grant.tokens != facts.max_output):
                request = replace(request, max_output_tokens=_within_window(bill.grant.tokens, facts, size))

            def count(so_far: int) -> None:
                nonlocal written, recorded
                written = so_far
                if bill.grant.is_capped and (more := written - recorded) >= _RECORDED_EVERY_TOKENS:
                    recorded = written
                    cost = more * wanted.usd_per_token
                    advancing = self.meter.store.write_in(scopes.Scope(()), usage.advance, bill.call_id, more, cost)
                    writes.append(asyncio.create_task(advancing))

            try:
                with tracing.model_call(self.meter.caller, self.name, request) as trace:
                    trace(reply := await self.model.complete(replace(request, on_output=count), on_text))
            except ModelError as error:
                bill.used = error.usage
                raise
            except asyncio.CancelledError:
                bill.used = priced(Usage(input_tokens=size, output_tokens=written, estimated=True), facts.price)
                raise
            else:
                bill.used = reply.usage
            finally:
                await asyncio.gather(*writes, return_exceptions=True)
        return reply


def _within_window(limit: int, facts: ModelFacts, prompt_tokens: int) -> int:
    """Lower an output limit to what the window has room for. Some servers refuse a higher one."""
    window = facts.context_window
    if not window or 0 < (facts.max_output or 0) < window:  # such a window may count only the prompt
        return limit
    at_worst, min_tokens = round(prompt_tokens * _PROMPT_MARGIN), facts.min_output + _MIN_OUTPUT_TOKENS
    return min(limit, max(min_tokens, window - at_worst, (window - prompt_tokens) // 2))


def _wanted(request: Request, facts: ModelFacts, prompt_tokens: int) -> budgets.Output:
    at_worst, min_tokens = round(prompt_tokens * _PROMPT_MARGIN), facts.min_output + _MIN_OUTPUT_TOKENS
    max_tokens = facts.max_output or _within_window(max(min_tokens, _USUAL_OUTPUT_TOKENS), facts, prompt_tokens)
    max_tokens = min(max_tokens, request.max_output_tokens or max_tokens)
    if (price := facts.price) is None:
        return budgets.Output(min(min_tokens, max_tokens), max_tokens)
    worst = price.at(at_worst)
    margin = at_worst * max(worst.input, worst.cache_write) - prompt_tokens * price.at(prompt_tokens).input
    per_token = max(worst.output, worst.reasoning or 0)
    return budgets.Output(min(min_tokens, max_tokens), max_tokens, per_token / 1e6, margin / 1e6)
