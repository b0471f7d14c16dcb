"""The one gate that every call passes, and what happens to its output."""

import hashlib
import logging
from collections.abc import Callable, Sequence

from gateway.agent.entries import ToolCall, ToolResult, ToolSchema
from gateway.config import ToolSettings
from gateway.routing import Role
from gateway.tools.files import PAGE_CHARS, save
from gateway.tools.policy import Verdict, decide
from gateway.tools.registry import TOOLS
from gateway.tools.tool import ToolContext, ToolError

log = logging.getLogger(__name__)

MAX_RESULT_CHARS = PAGE_CHARS + 1_000
"""A page of `read` and its footer always fit, so reading saved output never saves it again."""
_HEAD_CHARS = 8_000
_TAIL_CHARS = 2_000


class Toolbox:
    """The tools of one run."""

    def __init__(
        self,
        layers: Sequence[ToolSettings],
        role: Role,
        in_group: bool,
        context: ToolContext,
        redact: Callable[[str], str],
    ) -> None:
        self._layers = tuple(layers)
        self._role = role
        self._in_group = in_group
        self._context = context
        context.redact = redact

    def schemas(self) -> tuple[ToolSchema, ...]:
        # A group's members share one prompt cache, so all of them are offered what the owner is.
        role: Role = "owner" if self._in_group else self._role
        return tuple(
            tool.schema for tool in TOOLS.values() if decide(tool, self._layers, role, self._in_group).action != "deny"
        )

    def verdicts(self) -> dict[str, Verdict]:
        return {name: decide(tool, self._layers, self._role, self._in_group) for name, tool in TOOLS.items()}

    def repeatable(self, name: str) -> bool:
        """A call to an unknown tool has done nothing, so it is safe to repeat too."""
        return name not in TOOLS or TOOLS[name].repeatable

    async def call(self, call: ToolCall) -> ToolResult:
        """Raises nothing but cancellation: whatever goes wrong is a result that the model can act on."""
        is_error = True
        try:
            output, is_error = await self._run(call), False
        except ToolError as error:
            output = str(error)
        except Exception as error:
            log.exception("The tool %s crashed", call.name)
            output = f"{call.name} failed unexpectedly ({type(error).__name__}). The gateway's log has the details."
        # File names can hold lone surrogates, which neither the store nor a provider accepts.
        output = self._context.redact(output).encode(errors="replace").decode() or "(no output)"
        if len(output) > MAX_RESULT_CHARS:
            output = await self._cut(output)
        return ToolResult(call_id=call.id, name=call.name, content=output, is_error=is_error)

    async def _run(self, call: ToolCall) -> str:
        tool = TOOLS.get(call.name)
        if tool is None:
            offered = ", ".join(schema.name for schema in self.schemas()) or "none"
            raise ToolError(f"Unknown tool {call.name!r}. Available tools: {offered}.")
        verdict = decide(tool, self._layers, self._role, self._in_group)
        if verdict.action == "deny":
            raise ToolError(f"Refused: {tool.name} is not allowed here, as {verdict.reason}.")
        if verdict.action == "ask":
            raise ToolError(f"Refused: {tool.name} needs approval, as {verdict.reason}. Approvals are not available.")
        return await tool.function(self._context, **tool.parse(call.arguments))

    async def _cut(self, output: str) -> str:
        # Named by its content, so a repeated call gives the same result and counts as a repeat.
        whole = output.encode()
        path = f"scratch/output-{hashlib.sha256(whole).hexdigest()[:12]}.txt"
        try:
            await save(self._context, path, whole)
            rest = f"The whole output is in {path}"
        except Exception as error:
            log.warning("Long tool output could not be saved: %s", error)
            rest = "The whole output could not be saved"
        left_out = len(output) - _HEAD_CHARS - _TAIL_CHARS
        return f"{output[:_HEAD_CHARS]}\n[{left_out} characters cut. {rest}]\n{output[-_TAIL_CHARS:]}"
