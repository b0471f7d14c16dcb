"""The agent loop. All of its state is in the journal, so it can start again from any entry."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from gateway.agent.calls import STOP_AT_REPEAT, Repeats, interrupted, unanswered_calls
from gateway.agent.cleaning import MAX_REMARK_CHARS
from gateway.agent.models.entries import AssistantMessage, Entry, ToolCall, ToolResult
from gateway.agent.result import RunResult, result_of
from gateway.agent.silence import without_silence

MAX_PARALLEL_CALLS = 64

Deferred = TypeVar("Deferred")
"""A tool call's pending write to the store. The loop only passes it from the tools to the journal."""
Deferred_co = TypeVar("Deferred_co", covariant=True)
Deferred_contra = TypeVar("Deferred_contra", contravariant=True)


class Tools(Protocol[Deferred_co]):
    """The tools of one run."""

    async def call(self, call: ToolCall) -> ToolResult | Deferred_co: ...

    async def may_run_again(self, call: ToolCall) -> bool:
        """Whether a call that was cut off is safe to repeat."""

    def only_looks_up(self, call: ToolCall) -> bool: ...


class Journal(Protocol[Deferred_contra]):
    """Where a run's entries are stored, and read back from when it resumes."""

    entries: list[Entry]
    """The conversation."""
    run_entries: list[Entry]
    """What this run has added to it."""

    async def append_calls(self, reply: AssistantMessage) -> None:
        """Store a reply that has tool calls, and deliver its text if that is part of the answer."""

    async def answer(self, call: ToolCall, result: ToolResult | Deferred_contra, repeats: Repeats) -> None:
        """Store a result, together with its effect. A call that waits stays unanswered."""


async def run_loop(
    journal: Journal[Deferred], ask: Callable[[], Awaitable[AssistantMessage]], tools: Tools[Deferred], max_steps: int
) -> RunResult | None:
    """Call the model (`ask`) and its tools in turn until it answers. Returns None if a call parks the run."""
    repeats = Repeats(journal.run_entries)

    async def answer(call: ToolCall, cut_off: bool) -> None:
        result: ToolResult | Deferred
        if call.problem:
            result = ToolResult(call_id=call.id, name=call.name, content=call.problem, is_error=True)
        elif cut_off and not await tools.may_run_again(call):
            result = interrupted(call)
        else:
            result = await tools.call(call)
        await journal.answer(call, result, repeats)

    async def answer_all(calls: Sequence[ToolCall], *, cut_off: bool) -> None:
        places = asyncio.Semaphore(MAX_PARALLEL_CALLS)
        async with asyncio.TaskGroup() as group:
            for call in calls:
                await places.acquire()
                group.create_task(answer(call, cut_off)).add_done_callback(lambda _: places.release())

    await answer_all(unanswered_calls(journal.run_entries), cut_off=True)
    while not unanswered_calls(journal.run_entries):
        if limit := _limit_reached(journal.run_entries, repeats, max_steps):
            return RunResult("limit", limit)
        reply = await ask()
        if not reply.calls:
            return result_of(reply)
        await journal.append_calls(reply.model_copy(update={"in_answer": _is_in_answer(reply, tools)}))
        await answer_all(reply.calls, cut_off=False)
    return None


def _is_in_answer(reply: AssistantMessage, tools: Tools[object]) -> bool:
    """Whether the text beside tool calls is part of the answer. A short remark before look-ups is not."""
    text = without_silence(reply.content)
    acts = any(not (call.problem or tools.only_looks_up(call)) for call in reply.calls)
    return len(text) >= MAX_REMARK_CHARS or (bool(text) and acts)


def _limit_reached(run_entries: Sequence[Entry], repeats: Repeats, max_steps: int) -> str | None:
    if tool := repeats.stuck_on():
        return f"I stopped because I called `{tool}` {STOP_AT_REPEAT} times with the same result."
    if sum(isinstance(entry, AssistantMessage) for entry in run_entries) >= max_steps:
        return f"I stopped after {max_steps} steps, the limit in `limits.maxSteps`."
    return None
