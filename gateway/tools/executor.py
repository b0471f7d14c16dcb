"""Runs tool calls: checks the policy and approvals for each, and redacts and limits its output."""

import hashlib
import json
import logging
from functools import partial
from typing import Any

from gateway.agent.models.entries import ToolCall, ToolResult
from gateway.agent.tool import ApprovalCheck, Output, Tool, ToolError, Wait
from gateway.backends.workspace.placeholders import REFUSAL, is_shown
from gateway.sessions.runs import tracing
from gateway.sessions.runs.approvals import Approvals
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.journal import Deferred
from gateway.store.database import Db, is_outage
from gateway.store.transcript import conversation
from gateway.tools.tool import Effect, ToolContext
from gateway.tools.toolset import Toolset
from gateway.util.secrets import PLACEHOLDER
from gateway.util.text import well_formed

log = logging.getLogger(__name__)

_FOOTER_CHARS = 1_000
"""Room for the footer of a page of `read`, so that reading saved output never saves it again."""


class ToolExecutor:
    """Runs the tool calls of one run. Without `approvals`, a call that needs one is refused."""

    def __init__(self, toolset: Toolset, context: ToolContext, approvals: Approvals | None = None) -> None:
        self._toolset = toolset
        self._context = context
        self._approvals = approvals
        self._approved: dict[str, bool] = {}

    def only_looks_up(self, call: ToolCall) -> bool:
        tool = self._toolset.tools.get(call.name)
        return tool is not None and tool.only_looks_up(call.arguments)

    async def may_run_again(self, call: ToolCall) -> bool:
        """Whether a call that was left without a result, as by a crash, is safe to run now."""
        tool = self._toolset.tools.get(call.name)
        # A tool that is unknown has done nothing, unless it is a connector's, which may be down just now.
        if tool.repeatable if tool else "__" not in call.name:
            return True
        self._approved[call.id] = self._approvals is not None and await self._approvals.is_waiting_to_run(call)
        return self._approved[call.id]

    async def call(self, call: ToolCall) -> ToolResult | Deferred:
        """Run a call. Only cancellation is raised: any other failure is a result that the model can act on."""
        with tracing.tool_call(self._context.caller, call, is_known=call.name in self._toolset.tools) as trace:
            if isinstance(result := await self._call(call), ToolResult):
                trace(result)
            return result

    async def _call(self, call: ToolCall) -> ToolResult | Deferred:
        workspace = self._context.workspace
        most = workspace.page_chars
        try:
            output = await self._run(call)
            if callable(output):
                return partial(self._apply, call, output)
            result = self._result(call, output)
            if isinstance(output, Output) and output.is_needed_whole:
                most = workspace.whole_chars
        except BudgetReached as reached:  # of a side call; the run's next call meets it too
            result = self._result(call, str(reached), is_error=True)
        except Exception as error:
            result = self._failure(call, error)
        if len(result.content) > most + _FOOTER_CHARS:
            return result.model_copy(update={"content": await self._cut(result.content)})
        return result

    async def _run(self, call: ToolCall) -> str | Output | Effect:
        tool, approvals = self._toolset.tools.get(call.name), self._approvals
        was_approved = self._approved.pop(call.id, False)
        if tool is None:
            offered = ", ".join(schema.name for schema in self._toolset.schemas()) or "none"
            raise ToolError(f"Unknown tool {call.name!r}. Available tools: {offered}.")
        verdict = self._toolset.verdict(tool)
        if verdict.action == "deny":
            if approvals:
                await approvals.note_refusal(call, verdict.reason)
            raise ToolError(f"Refused: {tool.name} is not allowed here, as {verdict.reason}.")
        arguments = tool.parse(call.arguments)
        if PLACEHOLDER in json.dumps(arguments, default=str):
            await self._check_placeholder(tool, call)
        check = await tool.check_approval(self._context, arguments) if tool.check_approval else ApprovalCheck()
        is_asked = verdict.action == "ask" and not (check.waived and verdict.may_be_waived)
        reason = check.needs_approval or (verdict.reason if is_asked else "")
        # The owner is asked once: about the proposal, if it is one. Other calls go straight on, and so stay in order.
        if (reason or was_approved) and (proposed := await self._propose(tool, call, arguments)):
            return proposed
        if reason:
            if approvals is None:
                raise ToolError(f"Refused: {tool.name} needs approval, as {reason}.")
            if not await approvals.is_given(call):
                written = tool.decoded(call.arguments)
                return lambda db: approvals.ask(db, call, written, well_formed(reason))
        elif approvals and was_approved:  # it needs none any more, but must not look as if it had never started
            await approvals.is_given(call)
        try:
            output: str | Output | Effect = await tool.function(self._context, **arguments)
        except ToolError:
            if proposed := await self._propose(tool, call, arguments):
                return proposed
            raise
        return output

    async def _propose(self, tool: Tool, call: ToolCall, arguments: dict[str, Any]) -> Output | Effect | None:
        """If the call is a proposal, ask the owner, or make the change that they have approved."""
        approvals = self._approvals
        if not (approvals and tool.propose and (proposal := await tool.propose(self._context, **arguments))):
            return None
        if await approvals.is_accepted(call, proposal):
            return await proposal.apply()
        return lambda db: approvals.propose(db, call, proposal)

    async def _check_placeholder(self, tool: Tool, call: ToolCall) -> None:
        """Refuse `[secret]` in a call to a command, connector or plug-in. Only the file tools put the secret back."""
        context = self._context
        if self._approvals and not context.has_shown_placeholder:
            caller = context.caller
            context.has_shown_placeholder = is_shown(await context.store.read(conversation, caller.session))
        acts_outside = (tool.group in ("runtime", "mcp") or tool.is_plugin) and not tool.only_looks_up(call.arguments)
        if acts_outside and context.has_shown_placeholder:
            raise ToolError(REFUSAL)

    def _apply(self, call: ToolCall, effect: Effect, db: Db) -> ToolResult | Wait:
        try:
            with db.attempt():
                output = effect(db)
        except Exception as error:
            if is_outage(error):
                raise
            return self._failure(call, error)
        return output if isinstance(output, Wait) else self._result(call, output)

    def _result(self, call: ToolCall, output: str | Output, *, is_error: bool = False) -> ToolResult:
        output = well_formed(Output(output) if isinstance(output, str) else output)
        text = self._context.redact(output.text) or "(no output)"
        facts = {name: value for name, value in vars(output).items() if name not in ("text", "is_needed_whole")}
        return ToolResult(call_id=call.id, name=call.name, content=text, is_error=is_error, **facts)

    def _failure(self, call: ToolCall, error: Exception) -> ToolResult:
        if isinstance(error, ToolError):
            return self._result(call, str(error), is_error=True)
        log.error("The tool %s crashed", call.name, exc_info=error)
        text = f"{call.name} failed unexpectedly ({type(error).__name__}). The gateway's log has the details."
        return self._result(call, text, is_error=True)

    async def _cut(self, output: str) -> str:
        # Named by its content, so a repeated call gives the same result and counts as a repeat.
        whole = output.encode()
        path = f"scratch/output-{hashlib.sha256(whole).hexdigest()[:12]}.txt"
        try:
            await self._context.workspace.save(path, whole)
            rest = f"The whole output is in {path}"
        except Exception as error:
            log.warning("Long tool output could not be saved: %s", error)
            rest = "The whole output could not be saved"
        tail = self._context.workspace.page_chars * 2 // 15
        head = 4 * tail
        return f"{output[:head]}\n[{len(output) - head - tail} characters cut. {rest}]\n{output[-tail:]}"
