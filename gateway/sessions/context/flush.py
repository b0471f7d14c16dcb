"""The memory flush: one silent chance to save notes before a compaction."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from gateway.agent.models import tokens
from gateway.agent.models.entries import Message
from gateway.agent.models.protocol import ModelError
from gateway.agent.policy import is_restricted
from gateway.agent.prompt import prompt_beside
from gateway.sessions.context import history
from gateway.sessions.context.side_calls import SideCalls
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.run_context import RunContext
from gateway.tools.memory import memory_write
from gateway.tools.tool import ToolContext, ToolError

log = logging.getLogger(__name__)

_PROMPT = prompt_beside(__file__, "flush")


def is_wanted(caller: RunContext) -> bool:
    """It needs no place in `tools.allow`, but whoever restricts `memory_write` by name means it."""
    restricted = is_restricted(memory_write, caller.layers, caller.run.role, caller.run.among_others)
    return caller.agent.compaction.memory_flush.enabled and not restricted


async def flush(caller: RunContext, context: ToolContext, calls: SideCalls, messages: Sequence[Message]) -> None:
    async def read(piece: str) -> None:
        for call in (await calls.ask(_PROMPT, piece, [memory_write.schema])).calls:
            if call.name == memory_write.name:
                with suppress(ToolError):
                    await memory_write.function(context, **memory_write.parse(call.arguments))

    try:
        await calls.in_pieces(history.as_text(messages), tokens.of_text(_PROMPT) + 100, read)
    except (ModelError, BudgetReached) as error:
        if isinstance(error, BudgetReached) and not calls.answered:
            raise
        log.warning("%s: the memory flush failed: %s", caller.session.key, error)
