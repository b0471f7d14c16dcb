"""Chooses which messages a compaction keeps, shrinks or summarises. Pure functions; sizes are estimated tokens."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, Message, ToolResult, UserMessage

IsLive = Callable[[Message], bool]
_WORTH_TRIMMING = 120
_POINTER_TOKENS = 60


@dataclass(frozen=True)
class Space:
    """The token budgets for a compaction's messages, with the system prompt and tools already taken off."""

    limit: int
    room: int
    keep: int
    summary: int


@dataclass
class Cut:
    """The plan for one compaction."""

    kept: list[Message]
    old: list[Message] = field(default_factory=list)
    """The messages to summarise."""
    passed: list[Message] = field(default_factory=list)
    """The messages in `old`, with the live request in its place among them."""
    files: dict[str, str] = field(default_factory=dict)
    """The full texts that were cut from `kept`, by the path where they are to be saved."""

    def pointer(self, text: str, head_tokens: int) -> str:
        """Replace a long text with its start and the path of a file that has all of it."""
        if tokens.of_text(text) <= head_tokens + _POINTER_TOKENS:
            return text
        path = f"scratch/text-{hashlib.sha256(text.encode()).hexdigest()[:12]}.txt"
        self.files[path] = text
        return f"{tokens.head(text, head_tokens)}\n[Cut to fit. All {len(text):,} characters are in {path}]".lstrip()

    def shrunk(self, message: Message, head_tokens: int) -> Message:
        if isinstance(message, AssistantMessage):
            reply = message.with_text(self.pointer(message.content, head_tokens)).with_arguments(self.trimmed_arguments)
            return reply if head_tokens else reply.plain()
        if isinstance(message, UserMessage):
            along = "\n".join(filter(None, [message.preface, message.attached]))
            if tokens.of_text(along) > 2 * _POINTER_TOKENS:  # it gives way before the message does
                stamp = tokens.head(along.partition("\n")[0], 30)
                return message.model_copy(update={"preface": stamp, "attached": self.pointer(along, 0)})
        content = self.pointer(message.content, head_tokens)
        return message.model_copy(update={"content": content, "images": message.images if head_tokens else ()})

    def trimmed_arguments(self, arguments: str) -> str:
        pointer = self.pointer(arguments, 0)
        return arguments if pointer == arguments else json.dumps({"trimmed": pointer})

    def squeeze(self, max_tokens: int, may_shrink: IsLive) -> None:
        """Shrink the messages that may shrink, largest first, until together they fit in `max_tokens`."""
        sizes = {at: tokens.of_message(message) for at, message in enumerate(self.kept) if may_shrink(message)}
        excess, share = sum(sizes.values()) - max_tokens, max(1, max_tokens // (3 * len(sizes) or 1))
        for head_tokens in (share, share, 0):
            for at in sorted(sizes, key=sizes.__getitem__, reverse=True):
                if excess <= 0:
                    return
                self.kept[at] = self.shrunk(self.kept[at], head_tokens)
                excess -= sizes[at] - (size := tokens.of_message(self.kept[at]))
                sizes[at] = size


def size_of(messages: Sequence[Message]) -> int:
    return sum(map(tokens.of_message, messages))


def with_request_fitted(view: Sequence[Message], is_live: IsLive, space: Space) -> Cut:
    """Start a cut that keeps every message. The live request is shrunk only if it could not fit even alone."""
    cut, limit = Cut(list(view)), space.limit - space.summary
    if size_of([message for message in view if is_live(message)]) <= limit:
        return cut
    cut.squeeze(limit, is_live)
    if size_of(live := [message for message in cut.kept if is_live(message)]) > limit:  # very many small ones
        whole = "\n\n".join(m.prompt_text for m in view if is_live(m) and isinstance(m, UserMessage))
        cut.kept = [message for message in cut.kept if not is_live(message) or message is live[-1]]
        merged = {"content": cut.pointer(whole, 0), "preface": "", "attached": "", "images": ()}
        cut.kept = [message.model_copy(update=merged) if is_live(message) else message for message in cut.kept]
    return cut


def recent_from(view: Sequence[Message], keep: int) -> int:
    """Find where the last `keep` tokens begin: at a request if possible, never between a call and its result."""
    start, size = len(view), 0
    for at in reversed(range(len(view))):
        if (size := size + tokens.of_message(view[at])) > keep:
            break
        start = start if isinstance(view[at], ToolResult) else at
    start = next((at for at in range(start, len(view)) if isinstance(view[at], UserMessage)), start)
    replies = [at for at, message in enumerate(view) if isinstance(message, AssistantMessage)]
    unseen_results = replies and replies[-1] + 1 < len(view) and isinstance(view[replies[-1] + 1], ToolResult)
    return min(start, replies[-1]) if unseen_results else start


def _trimmed(cut: Cut, message: Message) -> Message:
    if isinstance(message, AssistantMessage):
        return message.plain().with_arguments(cut.trimmed_arguments)
    if isinstance(message, ToolResult) and tokens.of_message(message) > _WORTH_TRIMMING:
        return cut.shrunk(message, 0)
    return message


def plan(view: Sequence[Message], is_live: IsLive, space: Space, *, summarise: bool = False) -> Cut:
    """Plan the smallest cut that leaves room to go on. With `summarise`, trimming alone is not tried."""
    cut = with_request_fitted(view, is_live, space)
    view = cut.kept
    if cut.files and not summarise and size_of(view) <= space.room:
        return cut
    start = recent_from(view, min(space.keep, size_of(view) // 2))
    if not summarise:
        trial = Cut([], files=dict(cut.files))
        trial.kept = [*(_trimmed(trial, message) for message in view[:start]), *view[start:]]
        if size_of(trial.kept) <= 0.6 * space.room:
            return trial
    cut.passed = view[:start]
    cut.old = [message for message in cut.passed if not is_live(message)]
    cut.kept = [*filter(is_live, view[:start]), *view[start:]]
    live = size_of([message for message in cut.kept if is_live(message)])
    # Beside a request that fills the room, the rest still gets what the window has left.
    rest = min(max(space.room - space.summary - live, space.room // 3), space.limit - space.summary - live)
    cut.squeeze(rest, lambda message: not is_live(message))
    if size_of(cut.kept) + space.summary > space.limit:  # very many calls at once
        cut.passed, cut.old, cut.kept = view, [m for m in view if not is_live(m)], list(filter(is_live, view))
    return cut
