"""Renders a conversation as text: in full for side calls, or as a digest that needs no model."""

from collections.abc import Sequence

from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, Compaction, Entry, Message, ToolResult, UserMessage
from gateway.agent.prompt import spoken_lines
from gateway.agent.silence import without_silence

SUMMARY_TAG = "summary"
RECALLED = "recalled from earlier, perhaps outdated"
_TOOL_TOKENS = 400
_DIGEST_LINE_TOKENS = 60
_MAX_FILES = 50


def is_summary(message: Message) -> bool:
    return isinstance(message, UserMessage) and message.tag == SUMMARY_TAG


def last_compaction(entries: Sequence[Entry]) -> Compaction:
    """Return the compaction that the entries start with, or an empty one."""
    return entries[0] if entries and isinstance(entries[0], Compaction) else Compaction()


def _speaker_and_text(message: Message) -> tuple[str, str]:
    if isinstance(message, ToolResult):
        return f"result of {message.name}", tokens.clipped(message.content, _TOOL_TOKENS)
    if isinstance(message, AssistantMessage):
        calls = [f"(calls {call.name} {tokens.clipped(call.arguments, _TOOL_TOKENS // 4)})" for call in message.calls]
        return message.name or "assistant", " ".join([without_silence(message.content), *calls]).strip()
    day = f" on {message.sent_at:%Y-%m-%d}" if message.sent_at else ""
    # A preface has the time stamp, then the quoted message and the group's history, then the recalled text.
    quoted = message.preface.partition("\n")[2].partition(f'<data source="{RECALLED}">')[0].strip()
    text = "\n".join(filter(None, [message.content, message.attached, quoted]))
    return ("gateway" if message.note else message.name or "user") + day, text


def as_text(messages: Sequence[Message]) -> str:
    return spoken_lines(map(_speaker_and_text, messages))


def digest(previous: str, messages: Sequence[Message], max_tokens: int) -> str:
    """Stand in for a summary with the previous one, the first request, and the starts of the latest messages."""
    spoken = [m for m in messages if not isinstance(m, ToolResult) and m.content.strip() and not is_summary(m)]
    chosen = spoken[:1] + spoken[1:][-200:]
    lines = [tokens.clipped(" ".join(as_text([message]).split()), _DIGEST_LINE_TOKENS) for message in chosen]
    title = "Excerpts, not a summary; memory_search finds the rest:"
    head = [tokens.clipped(previous, max_tokens * 3 // 4), title, *lines[:1]]
    room, tail = max_tokens - sum(tokens.of_text(line) + 1 for line in head), []
    for line in reversed(lines[1:]):
        if (room := room - tokens.of_text(line) - 1) < 0:
            break
        tail.append(line)
    return tokens.clipped("\n".join([*head, *reversed(tail)]).strip(), max_tokens)


def files_touched(entries: Sequence[Entry]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the paths read and the paths written since /new, each with the latest last."""

    def latest(paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(reversed(paths)))[:_MAX_FILES][::-1]

    sources = [entry for entry in entries if isinstance(entry, Compaction | ToolResult)]
    return (
        latest([path for entry in sources for path in entry.files_read]),
        latest([path for entry in sources for path in entry.files_written]),
    )
