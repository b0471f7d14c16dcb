"""Puts a coding agent's start and its permission requests through the gate, as calls of Baton's own tools."""

import hashlib
from dataclasses import replace
from typing import Any

from gateway.agent.calls import Repeats, unanswered_calls
from gateway.agent.models.entries import AssistantMessage, ToolCall, ToolResult
from gateway.agent.tool import ApprovalCheck, Tool, as_json
from gateway.backends.sandbox.coding_agents.events import Action
from gateway.sessions.runs.approvals import Approvals
from gateway.sessions.runs.journal import StoredJournal
from gateway.tools.executor import ToolExecutor
from gateway.tools.registry import TOOLS
from gateway.tools.tool import ToolContext
from gateway.tools.toolset import own_tools
from gateway.util.secrets import Redactor

_TOOL_OF_KIND = {
    "execute": "exec",
    **dict.fromkeys(("edit", "delete", "move"), "edit"),
    **dict.fromkeys(("read", "search"), "read"),
    "fetch": "web_fetch",
}
_OTHER = "other"


def call_for(action: Action, redact: Redactor) -> ToolCall:
    """The call that stands for an action. Equal actions have one id, so an approval outlasts the agent's restart."""
    name, rest, arguments = _TOOL_OF_KIND.get(action.kind, _OTHER), action.input, {"title": action.title}
    if name == "exec" and isinstance(rest, dict) and isinstance(rest.get("command"), str):
        rest = dict(rest)
        arguments["command"] = rest.pop("command")
    arguments |= {"input": as_json(rest)} if rest else {}
    text = as_json({key: redact(value) for key, value in arguments.items()})
    return ToolCall(id=f"call_{hashlib.sha256((name + text).encode()).hexdigest()[:24]}", name=name, arguments=text)


async def _permit(_context: ToolContext, title: str, command: str = "", input: str = "") -> str:
    return "Permitted."


async def _always_ask(_context: ToolContext, _arguments: dict[str, Any]) -> ApprovalCheck:
    return ApprovalCheck(needs_approval="Baton has no tool of this kind")


def _stand_ins() -> dict[str, Tool]:
    """Tools that the policy takes for the real ones, and that only say yes: the agent does the work itself."""
    tools = {name: replace(TOOLS[name], function=_permit, propose=None) for name in _TOOL_OF_KIND.values()}
    return tools | {_OTHER: replace(tools["exec"], check_approval=_always_ask)}


class Gate:
    """Decides on one run's requests, and keeps each with its answer in the transcript."""

    def __init__(self, context: ToolContext, journal: StoredJournal) -> None:
        self._toolset = replace(own_tools(context.caller), tools=_stand_ins())
        self._executor = ToolExecutor(self._toolset, context, Approvals(context.caller, context.store))
        self._journal = journal

    def denies_exec(self) -> bool:
        return self._toolset.verdict(TOOLS["exec"]).action == "deny"

    async def ask(self, call: ToolCall) -> ToolResult | None:
        """Return the answer, which is an error if it is no. None means that the run waits for the owner."""
        journal = self._journal
        if call not in unanswered_calls(journal.run_entries):
            await journal.append(AssistantMessage.of(calls=[call]))
        await journal.answer(call, await self._executor.call(call), Repeats(()))
        return self.answer_to(call)

    def answer_to(self, call: ToolCall) -> ToolResult | None:
        """The stored answer to the latest such call."""
        entries = self._journal.run_entries
        results = (each for each in reversed(entries) if isinstance(each, ToolResult) and each.call_id == call.id)
        return None if call in unanswered_calls(entries) else next(results, None)
