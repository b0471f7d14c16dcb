"""Words the first prompt of a coding agent's process, which knows nothing of the session so far."""

from collections.abc import Sequence

from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, Entry, Message, ToolResult, UserMessage
from gateway.agent.prompt import as_data, gateway_note, latest_header, messages_of
from gateway.sessions.runs.answers import paragraphs

START = "start"
"""Begins the id of the call that stands for starting the agent."""
_STEP_TOKENS = 60
_EARLIER_WORK_TOKENS = 4_000
_CUT_OFF = gateway_note(
    "You were cut off while working on this. Your files are as you left them, and your last step may or may not "
    "have been done. Check before you repeat anything, and finish the task."
)


def first_prompt(entries: Sequence[Entry], *, was_cut_off: bool) -> str:
    """The system prompt and all that the session was told, with the end of what the agent did in between."""
    header = latest_header(entries)
    parts: list[str] = [header.system if header else ""]
    work: list[str] = []
    for message in [*messages_of(entries), *([_CUT_OFF] if was_cut_off else [])]:
        if isinstance(message, UserMessage):
            done, work = tokens.head("\n".join(work)[::-1], _EARLIER_WORK_TOKENS)[::-1], []
            parts += [done and as_data("your earlier work", done), message.prompt_text]
        else:
            work += filter(None, _lines(message))
    return paragraphs(*parts)


def _lines(message: Message) -> list[str]:
    if isinstance(message, ToolResult):
        return [] if message.call_id.startswith(START) else [f"[{message.content}]"]
    calls = message.calls if isinstance(message, AssistantMessage) else ()
    steps = (f"{call.name} {call.arguments}" for call in calls if not call.id.startswith(START))
    return [message.content, *(tokens.clipped(step, _STEP_TOKENS) for step in steps)]
