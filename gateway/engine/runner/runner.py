"""Executes a claimed run until it has an outcome or has to wait."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from weakref import WeakValueDictionary

from channels.protocol import Channel
from gateway.agent.models import retry
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.protocol import ModelError, OnText
from gateway.agent.result import RunResult
from gateway.backends.workspace.disk import Workspace
from gateway.config import Config
from gateway.engine.runner import branches
from gateway.engine.runner.run import Run
from gateway.engine.runner.speaking import speak_if_wanted
from gateway.sessions.context.meanings import Meanings
from gateway.sessions.context.recall import MemoryIndex
from gateway.sessions.delivery.activity import Activity, ReplyTarget
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.jobs import waiting
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.meter import Meter
from gateway.sessions.runs.resources import Resources
from gateway.sessions.runs.run_context import RunContext, tree_owner
from gateway.store import outbox
from gateway.store.database import Store, is_outage
from gateway.store.envelope import Fold
from gateway.store.transcript import SessionLost
from gateway.tools.tool import ToolContext
from gateway.util.logs import current_run
from gateway.util.secrets import Redactor
from gateway.util.shares import current_person

log = logging.getLogger(__name__)

_GO_ON = " Say “continue” and I will go on."


class Runner:
    """Executes runs, within their time limit, and turns whatever goes wrong into an outcome."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        redact: Redactor,
        resources: Resources,
        find_channel: Callable[[str], Channel | None] = lambda _: None,
    ) -> None:
        self._store, self._catalog, self._redact, self._resources = store, catalog, redact, resources
        self._find_channel = find_channel
        self.meanings = Meanings(resources.config, store, catalog, redact)
        self._memory = MemoryIndex(store, redact, self.meanings)
        self.listeners: dict[str, OnText] = {}
        """Callbacks that get a run's text as it is written, by the run's id."""
        self._runs: WeakValueDictionary[str, Run] = WeakValueDictionary()
        store.subscribe("amendment", self._on_amendment)

    def _on_amendment(self, subject: tuple[str, int]) -> None:
        run_id, row_id = subject
        if run := self._runs.get(run_id):  # one that is yet to begin finds the row itself
            run.amendments.announce(row_id)

    def tool_context(self, caller: RunContext) -> ToolContext:
        workspace, meter = Workspace(caller.folders, self._redact), Meter(caller, self._store, self._catalog)
        return ToolContext(
            caller,
            workspace,
            self._store,
            meter,
            self._memory,
            self._resources,
            lambda: self._find_channel(caller.run.channel),
        )

    async def execute(self, caller: RunContext, journal: StoredJournal, activity: Activity) -> None:
        run = journal.run
        current_run.set((run.id, run.session_key, run.session_id))
        current_person.set(run.sender)
        target = ReplyTarget(outbox.reply_id(run.id), run.channel, run.chat, run.thread, run.message_id, run.streaming)
        is_watched = run.answers_chat or run.from_person
        try:
            async with activity.showing(target) if is_watched else nullcontext(lambda _: None) as on_text:
                if result := await self._result_with_branch(caller, journal, self.listeners.get(run.id, on_text)):
                    await journal.finish(result)
                    if result.outcome == "ok" and caller.config.tools.speech.model:
                        speak_if_wanted(self.tool_context(caller), journal, result.text)
            if journal.left_session_idle:
                await branches.remove_if_unused(caller)
        except* SessionLost:
            log.info("%s: run %s was taken over", run.session_key, run.id)

    async def _result_with_branch(
        self, caller: RunContext, journal: StoredJournal, on_text: OnText
    ) -> RunResult | None:
        """Reach a result, and report the request's branch if it has one. The tests don't count as the run's time."""
        if not tree_owner(caller.config, caller.session) or isinstance(caller.run.trigger, Fold):
            return await self._reach_result(caller, journal, on_text)
        try:
            result = await self._reach_result(caller, journal, on_text)
        except asyncio.CancelledError:
            branches.publish_later(caller)
            raise
        return result and await branches.with_branch(self.tool_context(caller), journal.run_entries, result)

    async def _reach_result(self, caller: RunContext, journal: StoredJournal, on_text: OnText) -> RunResult | None:
        run, agent_id = journal.run, caller.session.agent_id
        if agent_id not in caller.config.agent_by_id:
            return RunResult("error", f"The agent `{agent_id}` is no longer set up. Send your message again.")
        allowed, setting = caller.agent.limits.run_timeout_seconds, "limits.runTimeoutSeconds"
        if run.timeout and run.timeout < allowed:
            allowed, setting = run.timeout, "runTimeoutSeconds"
        go_on = _GO_ON if run.answers_chat else ""
        if run.job_id:
            retry.single_attempt.set(await self._store.read(waiting.tries_once, run))
        clock = asyncio.timeout(allowed - run.seconds)
        try:
            async with clock:
                await self._catalog.prepare(caller.models)
                working = self._runs[run.id] = Run(self.tool_context(caller), journal)
                result = await working.work(on_text)
            return replace(result, text=result.text + go_on) if result and result.outcome == "limit" else result
        except BudgetReached as reached:
            return RunResult("limit", str(reached), outage="budget" if reached.is_daily else None)
        except ModelError as error:
            log.warning("%s: run %s failed: %s", run.session_key, run.id, error)
            if error.is_transient:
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


@asynccontextmanager
async def standalone(config: Config, store: Store) -> AsyncIterator[Runner]:
    """Make a runner for a CLI command, which works without the gateway and so without channels."""
    catalog, resources = Catalog(config), Resources(config, store)
    runner = Runner(store, catalog, Redactor(config.secrets), resources)
    try:
        yield runner
    finally:
        await runner.meanings.close()
        await asyncio.gather(catalog.close(), resources.close())
