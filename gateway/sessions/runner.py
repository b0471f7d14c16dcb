"""Carrying one claimed run to its outcome, or to where it has to wait."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from gateway.agent.ending import Ending
from gateway.agent.entries import AssistantMessage
from gateway.agent.loop import run_loop
from gateway.agent.models.protocol import ModelError, OnText
from gateway.agent.prompt import build_request
from gateway.delivery.courier import Courier
from gateway.delivery.preview import Preview
from gateway.sessions import fold, meter, runs
from gateway.sessions.briefing import Briefing
from gateway.sessions.budgets import BudgetReached
from gateway.sessions.caller import Caller
from gateway.sessions.journal import StoredJournal
from gateway.store.transcript import SessionLost
from gateway.tools.tool import ToolContext
from gateway.tools.toolbox import Toolbox

log = logging.getLogger(__name__)

_CHORES: dict[str, Callable[[Caller, StoredJournal], Awaitable[Ending]]] = {"fold": fold.fold}
_GO_ON = " Say “continue” and I will go on."


async def carry_out(courier: Courier, caller: Caller, journal: StoredJournal) -> None:
    run = journal.run
    try:
        async with AsyncExitStack() as signs:
            preview = Preview(courier, runs.reply_id(run.id), run.address)
            if run.streaming:
                await signs.enter_async_context(preview)
            if run.answers_chat and (channel := courier.channels.get(run.channel)):
                await signs.enter_async_context(channel.working(run.address, run.message_id))
            if ending := await _reach_ending(caller, journal, preview.update):
                await journal.finish(ending)
    except* SessionLost:
        log.info("%s: run %s was taken over", run.session_key, run.id)


async def _reach_ending(caller: Caller, journal: StoredJournal, on_text: OnText) -> Ending | None:
    run = journal.run
    if caller.session.agent_id not in caller.config.agent_by_id:
        return Ending("error", f"The agent `{caller.session.agent_id}` is no longer set up. Send your message again.")
    allowed, setting = caller.agent.limits.run_timeout_seconds, "limits.runTimeoutSeconds"
    if run.timeout and run.timeout < allowed:
        allowed, setting = run.timeout, "runTimeoutSeconds"
    go_on = _GO_ON if run.answers_chat else ""
    clock = asyncio.timeout(allowed - run.seconds)
    try:
        async with clock:
            chore = _CHORES.get(run.cause)
            ending = await (chore(caller, journal) if chore else _converse(caller, journal, on_text))
        return replace(ending, text=ending.text + go_on) if ending and ending.outcome == "limit" else ending
    except BudgetReached as reached:
        return Ending("limit", str(reached))
    except ModelError as error:
        log.warning("%s: run %s failed: %s", run.session_key, run.id, error)
        advice = " Send /new to start a fresh conversation." if error.kind == "overflow" and run.answers_chat else ""
        return Ending("error", f"{error}{advice}")
    except Exception as error:
        if clock.expired():
            return Ending("timeout", f"I stopped after {allowed:g} seconds, the limit in `{setting}`.{go_on}")
        if isinstance(error, SessionLost) or (isinstance(error, ExceptionGroup) and error.subgroup(SessionLost)):
            raise
        log.exception("%s: run %s failed", run.session_key, run.id)
        return Ending("error", f"Something went wrong in the gateway. Try again; its log has more under run {run.id}.")


async def _converse(caller: Caller, journal: StoredJournal, on_text: OnText) -> Ending | None:
    run = caller.run
    context = ToolContext(caller.folders)
    context.caller = caller
    toolbox = Toolbox(caller.layers, run.role, run.in_group, context, caller.services.redact, _withheld(caller))
    briefing = Briefing(caller, journal, caller.models[0], toolbox.schemas())

    async def ask() -> AssistantMessage:
        await briefing.bring_up_to_date()
        return await meter.ask(caller, caller.models, build_request(journal.entries), on_text)

    return await run_loop(journal, ask, toolbox, caller.agent.limits.max_steps)


def _withheld(caller: Caller) -> dict[str, str]:
    """Tools that could only refuse, and whose schemas would cost tokens on every call."""
    spawning = ("sessions_spawn", "agent_spawn", "session_manage", "agents_list")
    if caller.session.depth >= caller.depth_limit:
        return dict.fromkeys(spawning, "this session is at subagents.maxDepth")
    return {} if caller.agent.subagents.allow_agents else dict.fromkeys(spawning, "subagents.allowAgents is empty")
