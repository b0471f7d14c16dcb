"""Drives a coding agent through one run: starts it, prompts and steers it, and stores what it does."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gateway.agent.calls import interrupted, unanswered_calls
from gateway.agent.cleaning import MAX_REMARK_CHARS
from gateway.agent.models.entries import AssistantMessage, Outcome, ToolResult, UserMessage
from gateway.agent.result import RunResult, result_of
from gateway.backends.sandbox.changes import changed_between, stamps_of
from gateway.backends.sandbox.coding_agents import program
from gateway.backends.sandbox.coding_agents.events import (
    Acted,
    Action,
    AgentFailed,
    Event,
    PermissionRequest,
    Remark,
    Spent,
    TurnEnded,
)
from gateway.backends.sandbox.coding_agents.start import start
from gateway.backends.sandbox.shells import Shells, in_thread
from gateway.backends.workspace.paths import real
from gateway.engine.runner.coding_agent.briefing import START, first_prompt
from gateway.engine.runner.coding_agent.permissions import Gate, call_for
from gateway.engine.runner.coding_agent.processes import Parked, Process
from gateway.engine.runner.prompt_builder import PromptBuilder
from gateway.sessions.runs import reported_usage, run_rows
from gateway.sessions.runs.answers import paragraphs
from gateway.sessions.runs.approvals import fenced
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.networks import network_key
from gateway.store.tables import new_id
from gateway.store.transcript import SessionLost
from gateway.tools.tool import ToolContext

CANCEL_SECONDS = 10
"""How long an agent has to end its turn for a steering message, before it is started afresh."""
MAX_STARTS = 10
_POLL_SECONDS = 0.5
_TITLE_CHARS = 500
_LOOK_UPS = ("read", "search", "fetch", "think")
_STEERED = "Your turn was interrupted to pass on this message. Go on with your task in the light of it."
_NO_SUCCESS: dict[str, tuple[Outcome, str]] = {
    "max_tokens": ("limit", "The coding agent stopped at its own limit on tokens."),
    "max_turn_requests": ("limit", "The coding agent stopped at its own limit on steps."),
    "refusal": ("failed", "The coding agent refused to go on."),
    "cancelled": ("error", "The coding agent cancelled its own turn."),
}


class _Restart(Exception):
    """The agent has ignored a request to end its turn, or was ended from outside, as by a change of the settings."""


class Driver:
    def __init__(self, context: ToolContext, journal: StoredJournal, prompts: PromptBuilder) -> None:
        self._context, self._caller, self._journal, self._prompts = context, context.caller, journal, prompts
        self._gate, self._parked = Gate(context, journal), context.resources.get(Parked)

    async def work(self) -> RunResult | None:
        """Return the run's result, or None if it waits for an approval."""
        caller = self._caller
        if caller.session.kind != "subagent":
            return RunResult("error", f"`{caller.agent.id}` is a coding agent. Ask another agent to spawn it.")
        try:
            for _ in range(MAX_STARTS):
                process = await self._take_parked() or await self._start()
                if not isinstance(process, Process):
                    return process
                with suppress(_Restart):
                    return await self._drive(process)
            raise AgentFailed(f"It was interrupted {MAX_STARTS} times, so it was not started again.")
        except AgentFailed as failure:
            return RunResult("error", self._context.redact(f"The coding agent failed. {failure}"))

    async def _take_parked(self) -> Process | None:
        """The process that has waited for this approval, unless it has ended or another machine has gone on."""
        key = self._caller.session.key
        process = self._parked.get(key)
        if process and not process.client.program.outcome and process.bill.id in (await self._starts())[-1:]:
            return self._parked.pop(key, None)
        await self._parked.release(key)
        return None

    async def _starts(self) -> Sequence[int | None]:
        return await self._context.store.read(reported_usage.bills_of, self._caller.run.id)

    async def _start(self) -> Process | RunResult | None:
        context, caller, journal = self._context, self._caller, self._journal
        shells = context.resources.get(Shells)
        if not journal.run_entries:
            await self._prompts.update()
        answer = await self._may_start(has_sandbox=not await shells.obstacle(caller.agent))
        if answer is None:
            return None
        if answer.is_error:
            return RunResult("blocked", f"The coding agent was not started. {answer.content}")
        await self._prompts.update()
        stamps = await in_thread(stamps_of, caller.folders) if caller.folders.workspace_access == "rw" else None
        price = await reported_usage.price_of(caller.agent, context.meter.catalog)
        bill = await context.store.write(reported_usage.begin, caller)
        client = await start(
            caller.config, caller.agent, shells, caller.session.key, caller.folders, network_key(caller)
        )
        return Process(client, bill, price, stamps)

    async def _may_start(self, *, has_sandbox: bool) -> ToolResult | None:
        """Pass the start through the gate as `exec`. The owner is not asked again after a crash."""
        caller, journal = self._caller, self._journal
        task = next(each for each in journal.run_entries if isinstance(each, UserMessage) and not each.note)
        given = {"command": program.command_line(caller.config, caller.agent), "task": task.content}
        call = call_for(
            Action("execute", "Start a coding agent, which runs commands of its own", given), self._context.redact
        )
        call = call.model_copy(update={"id": f"{START}_{'in' if has_sandbox else 'without'}_sandbox_{call.id}"})
        for left in unanswered_calls(journal.run_entries):
            if left != call:
                await journal.append(interrupted(left))
        if (answer := self._gate.answer_to(call)) and (answer.is_error or not self._gate.denies_exec()):
            return answer
        return await self._gate.ask(call)

    async def _drive(self, process: Process) -> RunResult | None:
        client, result = process.client, None
        try:
            if not process.request:
                folders = self._caller.folders
                folder = folders.scratch if folders.workspace_access == "none" else folders.workspace
                await client.open(str(await in_thread(real, folder)))
                client.prompt(first_prompt(self._journal.entries, was_cut_off=len(await self._starts()) > 1))
            if (result := await self._follow(process)) is None:
                self._parked[self._caller.session.key] = process
                return None
        except BaseException as error:
            was_ended = client.program.outcome in ("stopped", "replaced")
            await client.close()
            with suppress(SessionLost):  # for a timeout to say how far it got
                await self._remark(client.take_text())
                await self._record(process)
                await self._bill(process, client.spent)
            if isinstance(error, AgentFailed) and was_ended:
                raise _Restart from None
            if isinstance(error, AgentFailed):
                raise AgentFailed(await self._explained(error, client.program)) from None
            raise
        await client.close(at_once=False)
        await self._record(process)
        await self._bill(process, client.spent)
        return result

    async def _bill(self, process: Process, spent: Spent) -> BudgetReached | None:
        if spent.estimated and process.price is None:
            return None
        return await self._context.store.write(reported_usage.update, self._caller, process.bill, spent, process.price)

    async def _explained(self, failure: AgentFailed, ended: program.Program) -> str:
        caller, printed = self._caller, ended.last_words()
        if ended.outcome in ("126", "127") and (
            why := await in_thread(program.why_not_found, caller.config, caller.agent)
        ):
            return why
        return paragraphs(str(failure), printed and f"It printed:\n{fenced(printed)}")

    async def _follow(self, process: Process) -> RunResult | None:
        """Handle the agent's events until its turn ends, or the owner has to be asked."""
        is_resumed = process.request is not None
        while True:
            if request := process.request:
                call = call_for(request.action, self._context.redact)
                answer = (is_resumed and self._gate.answer_to(call)) or await self._gate.ask(call)
                if answer is None:
                    return None
                request.answer.set_result(not answer.is_error)
                process.request, is_resumed = None, False
                process.refusal = answer.content if answer.is_error else ""
            if await self._context.store.read(run_rows.joining, self._caller.run):
                await self._steer(process)
            match event := await _next_event(process, _POLL_SECONDS):
                case TurnEnded(stop_reason):
                    return await self._result(process, stop_reason)
                case PermissionRequest():
                    process.request = event
                case _:
                    await self._note(process, event)

    async def _note(self, process: Process, event: Event | None) -> None:
        match event:
            case AgentFailed():
                raise event
            case Remark(text, before):  # as with Baton's own children, a short one before a look-up is no result
                await self._remark(text, in_answer=before.kind not in _LOOK_UPS or len(text) >= MAX_REMARK_CHARS)
                process.last_remark = text
            case Acted():
                await self._record(process, event)
                process.has_acted = True
            case Spent():
                if reached := await self._bill(process, event):
                    raise reached

    async def _steer(self, process: Process) -> None:
        """End the turn and prompt again, since the protocol has no way to add to one."""
        client, journal = process.client, self._journal
        await client.cancel()
        deadline = time.monotonic() + CANCEL_SECONDS
        while not isinstance(event := await _next_event(process, _POLL_SECONDS), TurnEnded):
            if time.monotonic() > deadline or isinstance(event, AgentFailed):
                raise _Restart
            if isinstance(event, PermissionRequest):
                event.answer.set_result(None)
            await self._note(process, event)
        await self._remark(client.take_text(), in_answer=event.stop_reason == "end_turn")
        known = len(journal.run_entries)
        await self._prompts.update()
        added = (each.prompt_text for each in journal.run_entries[known:] if isinstance(each, UserMessage))
        client.prompt(paragraphs(_STEERED, *added))

    async def _remark(self, text: str, *, in_answer: bool = False) -> None:
        if text:
            await self._journal.append(self._message(text, in_answer=in_answer))

    def _message(self, text: str, **more: Any) -> AssistantMessage:
        return AssistantMessage.of(self._context.redact(text), model=self._caller.agent.runs_on, **more)

    async def _record(self, process: Process, acted: Acted | None = None) -> None:
        """Store an action, or only the files that have changed since the last one, as a call with its result."""
        folders, before, changed = self._caller.folders, process.stamps, tuple[str, ...]()
        if before is not None and not (acted and acted.action.kind in _LOOK_UPS):
            process.stamps = await in_thread(stamps_of, folders)
            changed = await in_thread(changed_between, before, process.stamps, folders)
        if acted or changed:
            action = acted.action if acted else Action("edit", "Change files")
            brief = Action(action.kind, self._context.redact(action.title)[:_TITLE_CHARS])
            call = call_for(brief, self._context.redact).model_copy(update={"id": f"call_{new_id()}"})
            failed = bool(acted and acted.failed)
            content = "Failed." if failed else "Done."
            result = ToolResult(
                call_id=call.id, name=call.name, content=content, is_error=failed, files_written=changed
            )
            await self._journal.commit(lambda *_: [self._message("", calls=[call]), result])

    async def _result(self, process: Process, stop_reason: str) -> RunResult:
        text = process.client.take_text()
        if stop_reason in _NO_SUCCESS:
            outcome, why = _NO_SUCCESS[stop_reason]
        elif not text and process.refusal:  # some agents end their turn at the first no
            outcome, why = "blocked", f"The coding agent stopped when it was refused a permission. {process.refusal}"
        elif text or process.last_remark or process.has_acted:
            return result_of(self._message(text or process.last_remark or "The coding agent ended without a report."))
        else:
            raise AgentFailed("It ended its turn without a word or an action. Check that it can reach its model.")
        await self._remark(text, in_answer=True)
        return RunResult(outcome, why)


async def _next_event(process: Process, seconds: float) -> Event | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await process.client.events.get()
    return None
