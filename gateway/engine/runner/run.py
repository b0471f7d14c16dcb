"""Assembles a run's parts, and chooses what it does."""

from gateway.agent.loop import run_loop
from gateway.agent.models.entries import AssistantMessage
from gateway.agent.models.protocol import OnText
from gateway.agent.result import RunResult
from gateway.engine.runner import fold, gates
from gateway.engine.runner.attachments import AttachmentReader
from gateway.engine.runner.prompt_builder import NothingToAnswer, PromptBuilder
from gateway.engine.runner.session_commands import SessionCommands
from gateway.sessions.context.compactor import Compactor
from gateway.sessions.context.flush import MemoryFlush
from gateway.sessions.runs.approvals import Approvals
from gateway.sessions.runs.journal import StoredJournal
from gateway.store.envelope import Fold, HookCall, JobFiring, SessionCommand
from gateway.tools.executor import ToolExecutor
from gateway.tools.handoff import handoff_writer
from gateway.tools.memory import memory_write
from gateway.tools.tool import ToolContext
from gateway.tools.toolset import Toolset, all_tools


class Run:
    """Does a run's work, as its trigger asks. The model's facts must be loaded first."""

    def __init__(self, context: ToolContext, journal: StoredJournal) -> None:
        self.context, self.caller, self.journal = context, context.caller, journal
        flush = MemoryFlush(context.caller, memory_write, context)
        self.compactor = Compactor(journal, context.meter, context.workspace, flush)
        self._attachments = AttachmentReader(context.meter, context.workspace, context.channel)

    def prompt_builder(self, toolset: Toolset) -> PromptBuilder:
        context = self.context
        return PromptBuilder(
            self.caller, self.journal, toolset, context.meter.window, context.memory, self._attachments, context.redact
        )

    def session_commands(self) -> SessionCommands:
        meter, workspace, handoffs = self.context.meter, self.context.workspace, handoff_writer(self.context)
        return SessionCommands(self.caller, self.journal, meter, workspace, self.compactor, handoffs, self._attachments)

    async def work(self, on_text: OnText) -> RunResult | None:
        """Do the run's work and return its result, or None if it is waiting for something."""
        context, journal = self.context, self.journal
        match journal.run.trigger:
            case Fold():
                return await fold.fold(journal, context.meter, context.redact)
            case SessionCommand(name):
                it = self.session_commands()
                methods = {"compact": it.compact, "handoff": it.handoff, "pickup": it.pickup, "handback": it.handback}
                return await methods[name]()
            case JobFiring() | HookCall() if not journal.run_entries:
                if result := await gates.prepare(self.caller, context.store, context.workspace):
                    return result
        return await self._converse(on_text)

    async def _converse(self, on_text: OnText) -> RunResult | None:
        caller, context = self.caller, self.context
        toolset = await all_tools(caller, context.resources)
        prompt_builder = self.prompt_builder(toolset)

        async def ask() -> AssistantMessage:
            await prompt_builder.update()
            return await self.compactor.ask(on_text)

        tools = ToolExecutor(toolset, context, Approvals(caller, context.store))
        try:
            return await run_loop(self.journal, ask, tools, caller.agent.limits.max_steps)
        except NothingToAnswer:
            return RunResult("silent")
