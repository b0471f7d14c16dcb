"""What a tool is written with: the `tool` decorator, its context, and `ToolError`. Plug-ins import these."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from channels.protocol import Channel
from gateway.agent.tool import ApprovalCheck, Output, Proposal, Tool, ToolError, Wait
from gateway.backends.workspace.disk import Workspace
from gateway.backends.workspace.folders import Folders
from gateway.sessions.context.recall import MemoryIndex
from gateway.sessions.runs.meter import Meter
from gateway.sessions.runs.resources import Resources
from gateway.sessions.runs.run_context import RunContext
from gateway.store.database import Db, Store
from gateway.util.secrets import Redactor

__all__ = ["Effect", "ToolContext", "ToolError", "tool"]

Effect = Callable[[Db], str | Output | Wait]
"""A change to the store. It is made in the transaction that stores its result, so it happens exactly once."""
ToolFunction = Callable[..., Awaitable[str | Output | Effect]]


@dataclass
class ToolContext:
    """The first argument of every tool: the run that calls it, and what it may work with."""

    caller: RunContext
    workspace: Workspace
    store: Store
    meter: Meter
    memory: MemoryIndex
    resources: Resources
    channel: Callable[[], Channel | None]
    """Finds the adapter of the run's chat, which a reload may replace."""
    has_shown_placeholder: bool = False
    """Whether the model has been shown `[secret]`. Until then, that text in a call is meant literally."""

    @property
    def folders(self) -> Folders:
        return self.workspace.folders

    @property
    def redact(self) -> Redactor:
        """The redactor of secrets. A tool that cuts text redacts it first, or half a secret would get through."""
        return self.workspace.redact


def tool(
    *,
    group: str,
    repeatable: bool = False,
    name: str | None = None,
    check_approval: Callable[[ToolContext, dict[str, Any]], Awaitable[ApprovalCheck]] | None = None,
    looks_up: bool | tuple[str, ...] = False,
    propose: Callable[..., Awaitable[Proposal | None]] | None = None,
) -> Callable[[ToolFunction], Tool]:
    """Make a tool of an async function that takes a `ToolContext` first. Models read its docstring on every request."""
    return lambda function: Tool(
        name or function.__name__, group, repeatable, function, check_approval, looks_up, propose=propose
    )
