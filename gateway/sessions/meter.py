"""Every model call, of a run or on the side, goes through here: it is reserved, made, and then recorded."""

import asyncio
from collections.abc import Sequence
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
        store, call = self.caller.services.store, self._estimate(request)
        if refusal := await store.write(budgets.reserve, self.caller.config, self.caller.run, call):
            raise budgets.BudgetReached(refusal)
        try:
            reply = await self.model.complete(request, on_text)
        except ModelError as error:
            await store.write(self._record, call, error.usage)
            raise
        except asyncio.CancelledError:
            await store.write(usage.settle, call.id)
            raise
        await store.write(self._record, call, reply.usage)
        return reply

    def _estimate(self, request: Request) -> CallRow:
        run, price = self.caller.run, self.facts.price
        prompt = priced(Usage(input_tokens=request.known_tokens or tokens.of_request(request), estimated=True), price)
        answer = priced(Usage(output_tokens=request.max_output_tokens or EXPECTED_OUTPUT_TOKENS), price)
        return CallRow(
            **{name: getattr(run, name) for name in ("session_key", "session_id", "trigger_id", "audience", "sender")},
            role=run.role,
            run_id=run.id,
            agent_id=self.caller.agent.id,
            model=self.name,
            day=budgets.today(self.caller.config).isoformat(),
            held_tokens=answer.output_tokens,
            held_cost=answer.cost or 0,
            **prompt.model_dump(),
        )

    def _record(self, db: Db, call: CallRow, used: Usage | None) -> None:
        if used is None:
            db.exec(delete(CallRow).where(col(CallRow.id) == call.id))
        else:
            usage.settle(db, call.id, **used.model_dump())
            budgets.warn_if_near(db, self.caller.config, call)
