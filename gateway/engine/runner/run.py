"""Assembles a run's parts, and chooses what it does."""

from dataclasses import replace

from gateway.agent.loop import run_loop
from gateway.agent.models.entries import AssistantMessage
from gateway.agent.models.protocol import OnText, Request
from gateway.agent.result import RunResult
from gateway.engine.runner import branches, fold, gates
from gateway.engine.runner.attachments import AttachmentReader
from gateway.engine.runner.coding_agent.driver import Driver
from gateway.engine.runner.giving_way import Amendments, GaveWay
from gateway.engine.runner.prompt_builder import NothingToAnswer, PromptBuilder
from gateway.engine.runner.session_commands import SessionCommands
from gateway.sessions.context import consolidation
from gateway.sessions.context.compactor import Compactor
from gateway.sessions.context.flush import MemoryFlush
from gateway.sessions.runs.approvals import Approvals
from gateway.sessions.runs.journal import StoredJournal
from gateway.store import scopes, usage
from gateway.store.envelope import Fold, HookCall, JobFiring, SessionCommand
from gateway.tools.executor import ToolExecutor
from gateway.tools.handoff import handoff_writer
from gateway.tools.memory import flush_note
from gateway.tools.tool import ToolContext
from gateway.tools.toolset import Toolset, all_tools, own_tools


class Run:
    """Does a run's work, as its trigger asks. The model's facts must be loaded first."""

    def __init__(self, context: ToolContext, journal: StoredJournal) -> None:
        self.amendments = Amendments()
        self.context, self.caller, self.journal = context, context.caller, journal
        flush = MemoryFlush(context.caller, flush_note, context)
        self.compactor = Compactor(journal, context.meter, context.workspace, flush)
        self._attachments = AttachmentReader(context.meter, context.workspace, context.channel)

    def prompt_builder(self, toolset: Toolset) -> PromptBuilder:
        context = self.context
        parts = (context.memory, self._attachments, context.redact, self.amendments)
        return PromptBuilder(self.caller, self.journal, toolset, context.meter.window, *parts)

    def session_commands(self) -> SessionCommands:
        meter, workspace, handoffs = self.context.meter, self.context.workspace, handoff_writer(self.context)
        return SessionCommands(self.caller, self.journal, meter, workspace, self.compactor, handoffs, self._attachments)

    async def work(self, on_text: OnText) -> RunResult | None:
        """Do the run's work and return its result, or None if it is waiting for something."""
        context, journal = self.context, self.journal
        match journal.run.trigger:
            case Fold() if journal.session.kind == consolidation.SESSION_KIND:
                return await consolidation.consolidate(context.meter, context.redact)
            case Fold():
                return await fold.fold(journal, context.meter, context.redact)
            case SessionCommand(name):
                it = self.session_commands()
                methods = {"compact": it.compact, "handoff": it.handoff, "pickup": it.pickup, "handback": it.handback}
                return await branches.open_tree(self.caller) or await methods[name]()
            case JobFiring() | HookCall() if not journal.run_entries:
                if result := await gates.prepare(self.caller, context.store, context.workspace):
                    return result
        if self.caller.agent.runtime == "acp":
            prompts = self.prompt_builder(replace(own_tools(self.caller), tools={}))
            return await branches.open_tree(self.caller) or await Driver(context, journal, prompts).work()
        return await branches.open_tree(self.caller) or await self._converse(on_text)

    async def _converse(self, on_text: OnText) -> RunResult | None:
        caller, context = self.caller, self.context
        toolset = await all_tools(caller, context.resources)
        prompt_builder = self.prompt_builder(toolset)

        async def call(request: Request) -> AssistantMessage:
            return await self.amendments.unless_amended(lambda: context.meter.ask(request, on_text))

        async def ask() -> AssistantMessage:
            while True:
                await prompt_builder.update()
                try:
                    return await self.compactor.ask(call)
                except GaveWay:
                    on_text("")
                    scope = scopes.only("request", caller.run.trigger_id)
                    await context.store.write_in(scope, usage.release, caller.run.id)

        tools = ToolExecutor(toolset, context, Approvals(caller, context.store))
        try:
            result = await run_loop(self.journal, ask, tools, caller.agent.limits.max_steps)
        except NothingToAnswer:
            result = RunResult("silent")
        if result and result.succeeded:
            await consolidation.queue_if_full(self.journal, context.meter, prompt_builder.memory)
        return result
