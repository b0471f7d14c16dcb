"""Finds the tool calls in a transcript that have no result yet, and those that keep repeating."""

import json
from collections import Counter
from collections.abc import Sequence

from gateway.agent.models.entries import AssistantMessage, Entry, ToolCall, ToolResult

WARN_AT_REPEAT = 3
STOP_AT_REPEAT = 10
_WARNING = "\n\n[Warning: you keep making this call and getting this result. Change course, or the run is stopped.]"


def unanswered_calls(entries: Sequence[Entry]) -> list[ToolCall]:
    answered = set()
    for entry in reversed(entries):
        if isinstance(entry, ToolResult):
            answered.add(entry.call_id)
        elif isinstance(entry, AssistantMessage):
            return [call for call in entry.calls if call.id not in answered]
    return []


def interrupted(call: ToolCall) -> ToolResult:
    content = "This call was interrupted and its outcome is unknown. Check before you repeat it."
    return ToolResult(call_id=call.id, name=call.name, content=content, is_error=True)


class Repeats:
    """Counts each call with its result over a whole run, so two calls that alternate are caught too."""

    def __init__(self, run_entries: Sequence[Entry]) -> None:
        self._counts: Counter[tuple[str, str, str]] = Counter()
        calls: dict[str, ToolCall] = {}
        for entry in run_entries:
            if isinstance(entry, AssistantMessage):
                calls = {call.id: call for call in entry.calls}
            elif isinstance(entry, ToolResult):
                self.count(calls[entry.call_id], entry)

    def count(self, call: ToolCall, result: ToolResult) -> ToolResult:
        """Count a call, and return its result, with a warning added if it has repeated too often."""
        signature = (call.name, _canonical(call.arguments), result.content.removesuffix(_WARNING))
        self._counts[signature] += 1
        if self._counts[signature] < WARN_AT_REPEAT:
            return result
        return result.model_copy(update={"content": result.content + _WARNING})

    def stuck_on(self) -> str | None:
        return next((name for (name, _, _), count in self._counts.items() if count >= STOP_AT_REPEAT), None)


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
