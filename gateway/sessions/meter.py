"""Every model call, of a run or on the side, goes through here: it is reserved, made, and then recorded."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sqlmodel import col, delete

from gateway.agent import tokens
from gateway.agent.entries import AssistantMessage, Usage
from gateway.agent.models import retry
from gateway.agent.models.facts import priced
from gateway.agent.models.protocol import Model, ModelError, ModelFacts, OnText, Request
from gateway.sessions import budgets
from gateway.sessions.caller import Caller
from gateway.store import usage
from gateway.store.database import Db
from gateway.store.tables import CallRow

EXPECTED_OUTPUT_TOKENS = 1000


async def ask(
    caller: Caller, names: Sequence[str], request: Request, on_text: OnText = lambda _: None
) -> AssistantMessage:
    """Ask the first model, and then its fallbacks. Raises `ModelError` or `BudgetReached`."""
    catalog = caller.services.models
    await catalog.prepare(names)
    return await retry.complete([_Metered(catalog.get(name), caller) for name in names], request, on_text)


@dataclass
class Bill:
    used: Usage | None = None
    """What the call turned out to cost. Left unset, it cost nothing."""


@asynccontextmanager
async def billed(caller: Caller, model: str, prompt: Usage, answer: Usage) -> AsyncIterator[Bill]:
    """Set the two estimates aside while the block makes one call. Raises `BudgetReached` instead of entering."""
    store, run, bill = caller.services.store, caller.run, Bill()
    call = CallRow(
        **{name: getattr(run, name) for name in ("session_key", "session_id", "trigger_id", "audience", "sender")},
        role=run.role,
        run_id=run.id,
        agent_id=caller.agent.id,
        model=model,
        day=budgets.today(caller.config).isoformat(),
        held_tokens=answer.output_tokens,
        held_cost=answer.cost or 0,
        **prompt.model_dump(exclude={"estimated"}),
        estimated=True,
    )
    if refusal := await store.write(budgets.reserve, caller.config, run, call):
        raise budgets.BudgetReached(refusal)
    try:
        yield bill
    except asyncio.CancelledError:
        bill.used = prompt.model_copy(update={"estimated": True})
        raise
    finally:
        await store.write(_record, caller, call, bill.used)


def _record(db: Db, caller: Caller, call: CallRow, used: Usage | None) -> None:
    if used is None:
        db.exec(delete(CallRow).where(col(CallRow.id) == call.id))
    else:
        usage.settle(db, call.id, **used.model_dump())
        budgets.warn_if_near(db, caller.config, call)


@dataclass(frozen=True)
class _Metered:
    model: Model
    caller: Caller

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def facts(self) -> ModelFacts:
        return self.model.facts

    async def complete(self, request: Request, on_text: OnText) -> AssistantMessage:
        prompt = priced(Usage(input_tokens=request.known_tokens or tokens.of_request(request)), self.facts.price)
        answer = priced(Usage(output_tokens=EXPECTED_OUTPUT_TOKENS), self.facts.price)
        async with billed(self.caller, self.name, prompt, answer) as bill:
            try:
                reply = await self.model.complete(request, on_text)
            except ModelError as error:
                bill.used = error.usage
                raise
            bill.used = reply.usage
        return reply
