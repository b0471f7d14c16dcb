"""Turns a request's entries into turns that its model accepts, whatever the protocol.

A turn's form depends on itself and on what came before it, so each request is a prefix of the next.
"""

import hashlib
import json
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from gateway.agent.models.binding import Binding
from gateway.agent.models.entries import (
    AssistantMessage,
    Image,
    Message,
    Part,
    Text,
    ToolCall,
    ToolResult,
    ToolSchema,
    UserMessage,
)
from gateway.agent.models.images import LEFT_OUT
from gateway.agent.models.profiles import Profile
from gateway.agent.models.protocol import Request

RESULT_IMAGES = "[The images of the tool results above, in order. Nobody wrote this message.]"
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(slots=True)
class Turn:
    """A user's or a tool's text and images, or the assistant's parts. None is empty."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: Sequence[Image] = ()
    parts: Sequence[Part] = ()
    call_id: str = ""
    is_error: bool = False


@dataclass(frozen=True)
class Prompt:
    model: str
    system: str
    turns: Sequence[Turn]
    tools: Sequence[ToolSchema]
    max_output_tokens: int | None
    binding: Binding | None
    """What the reply's thinking will be bound to."""

    def cached_ends(self) -> set[int]:
        """The turns to mark for the cache: the last, and the last request's last. A lookup goes back 20 blocks."""
        before_replies = [at - 1 for at, turn in enumerate(self.turns) if turn.role == "assistant"]
        return {*before_replies[-1:], len(self.turns) - 1}


def prompt_of(request: Request, model: str, profile: Profile, own: Container[str], shown: Container[Image]) -> Prompt:
    """Replies keep their thinking if their origin is in `own`. An image that is not `shown` becomes a placeholder."""
    entries = list(_in_order(request.messages))
    binding = Binding(request, shown) if profile.binds_thinking else None
    first_valid = 0
    for at, entry in enumerate(entries):
        is_stale = binding is not None and not binding.add(entry)
        # Thinking may be left out from the start, but a gap in the middle is refused.
        if isinstance(entry, AssistantMessage) and (is_stale or entry.drops_thinking) and _is_own(entry, own):
            first_valid = at + is_stale

    turns, ids = list[Turn](), _CallIds(profile.call_id)
    for at, entry in enumerate(entries):
        if isinstance(entry, AssistantMessage):
            is_own = at >= first_valid and _is_own(entry, own)
            turns.append(Turn("assistant", parts=list(_parts(entry, ids, is_own=is_own))))
        else:
            turns.append(_turn(entry, ids, shown))
    if not turns or turns[0].role != "user":
        turns.insert(0, Turn("user", "(start of the conversation)"))
    if profile.api != "messages":
        turns = list(_with_images_moved(turns))
    if profile.alternates:
        turns = _alternating(turns)
    system = request.system if request.system.strip() else ""
    return Prompt(model, system, turns, request.tools, request.max_output_tokens, binding)


def _is_own(reply: AssistantMessage, own: Container[str]) -> bool:
    return (reply.origin or reply.model) in own  # plain text has no origin, nor has any reply of an earlier release


def _in_order(entries: Iterable[Message]) -> Iterator[Message]:
    """Leave out empty replies, and put results in the order of their calls. They are stored as they end."""
    places: dict[str, int] = {}
    for entry_type, run in groupby(entries, type):
        if entry_type is ToolResult:
            results = [entry for entry in run if isinstance(entry, ToolResult)]
            yield from sorted(results, key=lambda result: places.get(result.call_id, 0))
            continue
        for entry in run:
            if isinstance(entry, AssistantMessage):
                places = {call.id: at for at, call in enumerate(entry.calls)}
                if not (places or entry.content.strip()):
                    continue
            yield entry


class _CallIds:
    """Gives each call an id that is valid and new. Some servers reuse ids in each reply, and others refuse a repeat."""

    def __init__(self, pattern: str) -> None:
        self._pattern, self._taken = re.compile(pattern), set[str]()
        self.sent: dict[str, str] = {}

    def take(self, call_id: str) -> str:
        candidate, attempt = call_id, 0
        while candidate in self._taken or not self._pattern.fullmatch(candidate):
            attempt += 1
            candidate = hashlib.sha256(f"{call_id!a}{attempt}".encode()).hexdigest()[:9]
        self._taken.add(candidate)
        self.sent[call_id] = candidate
        return candidate


def _parts(reply: AssistantMessage, ids: _CallIds, *, is_own: bool) -> Iterator[Part]:
    for part in reply.parts:
        if isinstance(part, ToolCall):
            name = part.name if _TOOL_NAME.fullmatch(part.name) else re.sub(r"[^\w-]", "_", part.name, flags=re.ASCII)
            yield ToolCall(
                id=ids.take(part.id),
                name=name[:64] or "unnamed",
                arguments=_json_object(part.arguments),
                provider_fields=part.provider_fields if is_own else {},
            )
        elif isinstance(part, Text):
            if part.text.strip():
                yield part if is_own or not part.provider_fields else Text(text=part.text, commentary=part.commentary)
        elif is_own:
            yield part


def _json_object(arguments: str) -> str:
    try:
        parsed = json.loads(arguments)
        # Python reads NaN and half a surrogate pair, which servers refuse.
        json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        parsed = None
    return arguments if isinstance(parsed, dict) else json.dumps({"invalid_arguments": arguments})


def _turn(entry: UserMessage | ToolResult, ids: _CallIds, shown: Container[Image]) -> Turn:
    if isinstance(entry, UserMessage):
        turn, placeholder = Turn("user", entry.prompt_text), "(empty message)"
    else:
        turn = Turn("tool", entry.content, call_id=ids.sent.get(entry.call_id, entry.call_id), is_error=entry.is_error)
        placeholder = "(failed)" if entry.is_error else "(no output)"
    if not turn.text.strip():
        turn.text = placeholder
    if entry.images:
        turn.text = "\n".join([turn.text, *(LEFT_OUT for image in entry.images if image not in shown)])
        turn.images = [image for image in entry.images if image in shown]
    return turn


def _with_images_moved(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Move tool results' images into a user's turn after them, since OpenAI's results hold only text."""
    for role, run in groupby(turns, lambda turn: turn.role):
        moved: list[Image] = []
        for turn in run:
            if role == "tool" and turn.images:
                moved += turn.images
                turn = replace(turn, images=())
            yield turn
        if moved:
            yield Turn("user", RESULT_IMAGES, moved)


def _alternating(turns: Sequence[Turn]) -> list[Turn]:
    joined = [turns[0]]
    for turn in turns[1:]:
        last = joined[-1]
        if last.role == turn.role == "user":
            joined[-1] = Turn("user", f"{last.text}\n\n{turn.text}", [*last.images, *turn.images])
        elif last.role == turn.role == "assistant":
            joined[-1] = Turn("assistant", parts=[*last.parts, *turn.parts])
        elif (last.role, turn.role) == ("tool", "user"):
            joined += [Turn("assistant", parts=[Text(text="(interrupted)")]), turn]
        else:
            joined.append(turn)
    return joined
