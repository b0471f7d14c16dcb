"""Carrying one claimed run to its outcome."""

import asyncio
import logging
from contextlib import AsyncExitStack

from gateway.agent.entries import AssistantMessage, Header
from gateway.agent.loop import Ending, run_loop
from gateway.agent.models import retry
from gateway.agent.models.protocol import ModelError, OnText, Request
from gateway.agent.prompt import system_prompt
from gateway.config import AgentSettings
from gateway.delivery.courier import Courier
from gateway.delivery.preview import Preview
from gateway.sessions import runs
from gateway.sessions.journal import StoredJournal
from gateway.sessions.meter import MeteredModel
from gateway.sessions.services import Services
from gateway.store.transcript import SessionLost
from gateway.tools.folders import folders_for
from gateway.tools.tool import ToolContext
from gateway.tools.toolbox import Toolbox

log = logging.getLogger(__name__)


async def carry_out(services: Services, courier: Courier, journal: StoredJournal) -> None:
    run = journal.run
    try:
        async with AsyncExitStack() as signs:
            preview = Preview(courier, runs.reply_id(run), run.address)
            if run.streaming:
                await signs.enter_async_context(preview)
            if channel := courier.channels.get(run.channel):
                await signs.enter_async_context(channel.working(run.address, run.message_id))
            ending = await _reach_ending(services, journal, preview.update)
            await journal.end(ending)
        log.info("%s: run %s ended %s", run.session_key, run.id, ending.outcome)
    except* SessionLost:
        log.info("%s: run %s was taken over", run.session_key, run.id)


async def _reach_ending(services: Services, journal: StoredJournal, on_text: OnText) -> Ending:
    run = journal.run
    agent = services.config.agent_by_id.get(journal.session.agent_id)
    if agent is None:
        return Ending("error", f"The agent `{journal.session.agent_id}` is no longer set up. Send your message again.")
    allowed = agent.limits.run_timeout_seconds
    clock = asyncio.timeout(allowed - run.seconds)
    try:
        async with clock:
            return await _loop(services, journal, agent, on_text)
    except ModelError as error:
        log.warning("%s: run %s failed: %s", run.session_key, run.id, error)
        advice = " Send /new to start a fresh conversation." if error.kind == "overflow" else ""
        return Ending("error", f"{error}{advice}")
    except Exception as error:
        if clock.expired():
            limit = f"{allowed:g} seconds, the limit in `limits.runTimeoutSeconds`"
            return Ending("timeout", f"I stopped after {limit}. Say “continue” and I will go on.")
        if isinstance(error, SessionLost) or (isinstance(error, ExceptionGroup) and error.subgroup(SessionLost)):
            raise
        log.exception("%s: run %s failed", run.session_key, run.id)
        return Ending("error", f"Something went wrong in the gateway. Try again; its log has more under run {run.id}.")


async def _loop(services: Services, journal: StoredJournal, agent: AgentSettings, on_text: OnText) -> Ending:
    run = journal.run
    names = list(dict.fromkeys([journal.model or agent.model, *agent.fallbacks]))
    await services.models.prepare(names)
    models = [MeteredModel(services.models.get(name), services.store, run, agent.id) for name in names]

    async def ask(request: Request) -> AssistantMessage:
        return await retry.complete(models, request, on_text)

    context = ToolContext(folders_for(services.config, agent, run.audience, run.session_key))
    toolbox = Toolbox((agent.tools, *run.ceiling), run.role, run.in_group, context, services.redact)
    system = services.redact(system_prompt(agent.id, agent.instructions))
    header = Header(model=names[0], system=system, tools=toolbox.schemas())
    return await run_loop(journal, header, ask, toolbox, agent.limits.max_steps)
