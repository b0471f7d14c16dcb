"""The agent loop. All of its state is in the journal, so it can start again from any entry."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from gateway.agent.calls import STOP_AT_REPEAT, Repeats, interrupted, unanswered_calls
from gateway.agent.entries import AssistantMessage, Entry, Header, Outcome, ToolCall
from gateway.agent.models.protocol import Request
from gateway.agent.prompt import build_request, latest_header
from gateway.agent.silence import is_silence
from gateway.tools.toolbox import Toolbox

Ask = Callable[[Request], Awaitable[AssistantMessage]]


class Journal(Protocol):
    entries: list[Entry]
    """The conversation."""
    run_entries: list[Entry]
    """What this run has added to it."""

    async def append(self, entry: Entry) -> None: ...

    async def take_new_messages(self) -> None: ...


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    text: str = ""
    """The answer, or what went wrong and what to do."""
    reply: AssistantMessage | None = None
    """The last entry, which is committed together with the outcome."""


async def run_loop(journal: Journal, header: Header, ask: Ask, toolbox: Toolbox, max_steps: int) -> Ending:
    repeats = Repeats(journal.run_entries)

    async def answer(call: ToolCall, cut_off: bool) -> None:
        result = interrupted(call) if cut_off and not toolbox.repeatable(call.name) else await toolbox.call(call)
        await journal.append(repeats.count(call, result))

    async def answer_all(calls: Sequence[ToolCall], *, cut_off: bool) -> None:
        async with asyncio.TaskGroup() as group:
            for call in calls:
                group.create_task(answer(call, cut_off))

    await answer_all(unanswered_calls(journal.entries), cut_off=True)
    if latest_header(journal.entries) != header:
        await journal.append(header)

    while not (limit := _limit_reached(journal.run_entries, repeats, max_steps)):
        reply = await ask(build_request(journal.entries))
        if not reply.calls:
            return _final(reply)
        await journal.append(reply)
        await answer_all(reply.calls, cut_off=False)
        if not _limit_reached(journal.run_entries, repeats, max_steps):
            await journal.take_new_messages()
    return Ending("limit", limit)


def _limit_reached(run_entries: Sequence[Entry], repeats: Repeats, max_steps: int) -> str | None:
    if tool := repeats.stuck_on():
        return (
            f"I stopped because I called `{tool}` {STOP_AT_REPEAT} times with the same result. "
            "Try putting the request another way."
        )
    if sum(isinstance(entry, AssistantMessage) for entry in run_entries) >= max_steps:
        return f"I stopped after {max_steps} steps, the limit in `limits.maxSteps`. Say “continue” and I will go on."
    return None


def _final(reply: AssistantMessage) -> Ending:
    if is_silence(reply.content):
        return Ending("silent", reply=reply)
    if not reply.content.strip():
        cause = "used up its output limit before it answered" if reply.truncated else "gave an empty answer"
        return Ending("error", f"The model {cause}. Send your message again, or try another model.")
    cut = "\n\n(The model reached its output limit here. Say “continue” for the rest.)" if reply.truncated else ""
    return Ending("ok", reply.content + cut, reply)
