"""Carrying one claimed run to its outcome, or to where it has to wait."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace

from gateway.agent.loop import run_loop
from gateway.agent.models import retry
from gateway.agent.models.entries import AssistantMessage
from gateway.agent.models.protocol import ModelError, OnText
from gateway.agent.result import RunResult
from gateway.engine.runner import fold, gates, session_commands
from gateway.engine.runner.prompt_builder import NothingToAnswer, PromptBuilder
from gateway.sessions.context.compactor import Compactor
from gateway.sessions.delivery.activity import Activity, ReplyTarget
from gateway.sessions.runs.approvals import Approvals
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.jobs import waiting
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.run_context import RunContext
from gateway.store import outbox
from gateway.store.database import is_outage
from gateway.store.transcript import SessionLost
from gateway.tools.executor import ToolExecutor
from gateway.tools.toolset import all_tools
from gateway.util.logs import current_run

log = logging.getLogger(__name__)

_SESSION_COMMANDS: dict[str, Callable[[RunContext, StoredJournal], Awaitable[RunResult]]] = {
    "fold": fold.fold,
    "compact": session_commands.compact,
    "handoff": session_commands.handoff,
    "pickup": session_commands.pickup,
    "handback": session_commands.handback,
}
_GO_ON = " Say “continue” and I will go on."


def _unseen(_text: str) -> None:
    """Nobody watches this run."""


async def execute_run(activity: Activity, caller: RunContext, journal: StoredJournal) -> None:
    run = journal.run
    current_run.set((run.id, run.session_key, run.session_id))
    work = ReplyTarget(outbox.reply_id(run.id), run.channel, run.chat, run.thread, run.message_id, run.streaming)
    try:
        async with activity.showing(work) if run.answers_chat or run.from_person else nullcontext(_unseen) as on_text:
            if result := await _reach_ending(caller, journal, caller.services.on_text.get(run.id, on_text)):
                await journal.finish(result)
    except* SessionLost:
        log.info("%s: run %s was taken over", run.session_key, run.id)


async def _reach_ending(caller: RunContext, journal: StoredJournal, on_text: OnText) -> RunResult | None:
    run = journal.run
    if caller.session.agent_id not in caller.config.agent_by_id:
        return RunResult(
            "error", f"The agent `{caller.session.agent_id}` is no longer set up. Send your message again."
        )
    allowed, setting = caller.agent.limits.run_timeout_seconds, "limits.runTimeoutSeconds"
    if run.timeout and run.timeout < allowed:
        allowed, setting = run.timeout, "runTimeoutSeconds"
    go_on = _GO_ON if run.answers_chat else ""
    if run.job_id:
        retry.single_attempt.set(await caller.services.store.read(waiting.tries_once, run))
    clock = asyncio.timeout(allowed - run.seconds)
    try:
        async with clock:
            await caller.services.models.prepare(caller.models)
            chore = _SESSION_COMMANDS.get(run.cause)
            result = await (chore(caller, journal) if chore else _converse(caller, journal, on_text))
        return replace(result, text=result.text + go_on) if result and result.outcome == "limit" else result
    except BudgetReached as reached:
        return RunResult("limit", str(reached), outage="budget" if reached.is_daily else None)
    except ModelError as error:
        log.warning("%s: run %s failed: %s", run.session_key, run.id, error)
        if error.kind in ("unavailable", "rate_limit"):
            return RunResult("error", str(error), outage="model", retry_after=error.retry_after)
        advice = (
            f" Send {caller.format_command('compact')}, or {caller.format_command('new')} for a fresh conversation."
        )
        return RunResult("error", f"{error}{advice if error.kind == 'overflow' and run.answers_chat else ''}")
    except Exception as error:
        if clock.expired():
            return RunResult("timeout", f"I stopped after {allowed:g} seconds, the limit in `{setting}`.{go_on}")
        if is_outage(error):  # the run goes on from its last entry once the store is back
            raise
        if isinstance(error, SessionLost) or (isinstance(error, ExceptionGroup) and error.subgroup(SessionLost)):
            raise
        log.exception("%s: run %s failed", run.session_key, run.id)
        return RunResult(
            "error", f"Something went wrong in the gateway. Try again; its log has more under run {run.id}."
        )


async def _converse(caller: RunContext, journal: StoredJournal, on_text: OnText) -> RunResult | None:
    if caller.run.cause in ("job", "hook") and not journal.run_entries and (result := await gates.prepare(caller)):
        return result
    context, toolset = caller.tool_context(), await all_tools(caller)
    prompt_builder, compactor = PromptBuilder(caller, journal, toolset), Compactor(caller, journal, context)

    async def ask() -> AssistantMessage:
        await prompt_builder.bring_up_to_date()
        return await compactor.ask(on_text)

    try:
        return await run_loop(
            journal, ask, ToolExecutor(toolset, context, Approvals(caller)), caller.agent.limits.max_steps
        )
    except NothingToAnswer:
        return RunResult("silent")
