"""Recording what each model call costs."""

from dataclasses import dataclass

from gateway.agent.entries import AssistantMessage, Usage
from gateway.agent.models.protocol import Model, ModelError, ModelFacts, OnText, Request
from gateway.store.database import Store
from gateway.store.tables import CallRow, RunRow


@dataclass(frozen=True)
class MeteredModel:
    model: Model
    store: Store
    run: RunRow
    agent_id: str

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def facts(self) -> ModelFacts:
        return self.model.facts

    async def complete(self, request: Request, on_text: OnText) -> AssistantMessage:
        try:
            reply = await self.model.complete(request, on_text)
        except ModelError as error:
            if error.usage:
                await self._record(error.usage)
            raise
        await self._record(reply.usage)
        return reply

    async def _record(self, usage: Usage) -> None:
        run = self.run
        call = CallRow(
            session_key=run.session_key,
            session_id=run.session_id,
            run_id=run.id,
            trigger_id=run.trigger_id,
            agent_id=self.agent_id,
            audience=run.audience,
            sender=run.sender,
            role=run.role,
            model=self.name,
            **usage.model_dump(),
        )
        await self.store.write(lambda db: db.add(call))
