"""The memory flush: a side call that lets the model save notes before a compaction."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from gateway.agent.models import tokens
from gateway.agent.models.entries import Message
from gateway.agent.models.protocol import ModelError
from gateway.agent.policy import allowing_all, decide
from gateway.agent.prompt import prompt_beside
from gateway.agent.tool import Tool, ToolError
from gateway.sessions.context import history
from gateway.sessions.context.side_calls import SideCalls
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.run_context import RunContext

log = logging.getLogger(__name__)

_PROMPT = prompt_beside(__file__, "flush")


@dataclass(frozen=True)
class MemoryFlush:
    caller: RunContext
    tool: Tool
    """`memory_write`, the one tool that the model is given."""
    tool_context: object

    @property
    def is_wanted(self) -> bool:
        """Whether to flush. `tools.allow` need not list `memory_write`, but a rule that names the tool holds."""
        caller = self.caller
        verdict = decide(self.tool, allowing_all(caller.layers), caller.run.role, caller.run.among_others)
        return caller.agent.compaction.memory_flush.enabled and verdict.action == "allow"

    async def run(self, calls: SideCalls, messages: Sequence[Message]) -> None:
        async def read(piece: str) -> None:
            for call in (await calls.ask(_PROMPT, piece, [self.tool.schema])).calls:
                if call.name == self.tool.name and not call.problem:
                    with suppress(ToolError):
                        await self.tool.function(self.tool_context, **self.tool.parse(call.arguments))

        said = await asyncio.to_thread(history.as_text, messages)
        try:
            await calls.in_pieces(said, tokens.of_text(_PROMPT) + 100, read)
        except (ModelError, BudgetReached) as error:
            if isinstance(error, BudgetReached) and not calls.answered:
                raise
            log.warning("%s: the memory flush failed: %s", self.caller.session.key, error)
