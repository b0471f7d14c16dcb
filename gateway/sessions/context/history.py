"""A conversation as text, for side calls, and the digest that code makes of it."""

from collections.abc import Sequence

from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, Compaction, Entry, Message, ToolResult, UserMessage
from gateway.agent.prompt import spoken_lines

SUMMARY_TAG = "summary"
RECALLED = "recalled from earlier, perhaps outdated"
_TOOL_TOKENS = 400
_DIGEST_LINE_TOKENS = 60
_FILES_CARRIED = 50


def is_summary(message: Message) -> bool:
    return isinstance(message, UserMessage) and message.tag == SUMMARY_TAG


def last_compaction(entries: Sequence[Entry]) -> Compaction:
    """An empty one where there has been none."""
    return entries[0] if entries and isinstance(entries[0], Compaction) else Compaction()


def _said(message: Message) -> tuple[str, str]:
    if isinstance(message, ToolResult):
        return f"result of {message.name}", tokens.clipped(message.content, _TOOL_TOKENS)
    if isinstance(message, AssistantMessage):
        calls = [f"(calls {call.name} {tokens.clipped(call.arguments, _TOOL_TOKENS // 4)})" for call in message.calls]
        return message.name or "assistant", " ".join([message.content, *calls]).strip()
    day = f" on {message.sent_at:%Y-%m-%d}" if message.sent_at else ""
    # Between the stamp and what was recalled stands what it replies to, and what the group said before it.
    quoted = message.preface.partition("\n")[2].partition(f'<data source="{RECALLED}">')[0].strip()
    text = "\n".join(filter(None, [message.content, message.attached, quoted]))
    return ("gateway" if message.note else message.name or "user") + day, text


def as_text(messages: Sequence[Message]) -> str:
    return spoken_lines(map(_said, messages))


def digest(previous: str, messages: Sequence[Message], most_tokens: int) -> str:
    """The earlier summary, the first request, and the start of as many of the last messages as fit."""
    spoken = [m for m in messages if not isinstance(m, ToolResult) and m.content.strip() and not is_summary(m)]
    lines = [
        tokens.clipped(" ".join(as_text([message]).split()), _DIGEST_LINE_TOKENS)
        for message in spoken[:1] + spoken[1:][-200:]
    ]
    head = [
        tokens.clipped(previous, most_tokens * 3 // 4),
        "Excerpts, not a summary; memory_search finds the rest:",
        *lines[:1],
    ]
    room, tail = most_tokens - sum(tokens.of_text(line) + 1 for line in head), []
    for line in reversed(lines[1:]):
        if (room := room - tokens.of_text(line) - 1) < 0:
            break
        tail.append(line)
    return tokens.clipped("\n".join([*head, *reversed(tail)]).strip(), most_tokens)


def files_touched(entries: Sequence[Entry]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those read and those written since /new, the latest last."""

    def latest(paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(reversed(paths)))[:_FILES_CARRIED][::-1]

    sources = [entry for entry in entries if isinstance(entry, Compaction | ToolResult)]
    return (
        latest([path for entry in sources for path in entry.files_read]),
        latest([path for entry in sources for path in entry.files_written]),
    )
