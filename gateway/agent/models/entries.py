"""The typed entries that a transcript is made of. They are stored as JSON, so every earlier form must still load.

A field that has its default is not stored, so no default may change.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

Outcome = Literal["ok", "silent", "error", "timeout", "cancelled", "limit", "failed", "blocked"]
"""How a run ended. The last two are a child's own word."""
Cut = Literal["limit", "filter", "abort"]
"""What ended a reply early: the output limit, a content filter, or anything else at the provider."""

REASONING_CONTENT = {"type": "reasoning_content"}
"""Marks thinking that came in the chat completions field of that name."""
_TEXT_KEYS: dict[object, str] = {"thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}
"""Where each type of thinking block holds its text."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class ToolSchema(_Frozen):
    name: str
    description: str
    parameters: dict[str, Any]

    @cached_property
    def as_json(self) -> str:
        return self.model_dump_json()


class Text(_Frozen):
    type: Literal["text"] = "text"
    text: str
    commentary: bool = False
    """The provider marked it as a remark on the work, and no part of the answer."""
    provider_fields: dict[str, Any] = {}


class Thinking(_Frozen):
    type: Literal["thinking"] = "thinking"
    text: str = ""
    provider_fields: dict[str, Any] = {}
    """The rest of the provider's block, such as a signature or encrypted content."""
    bound_to: str = ""
    """A digest of all that came before it, for a model that takes it back only while that is unchanged."""

    @classmethod
    def of_block(cls, block: dict[str, Any]) -> Self:
        rest = dict(block)
        return cls(text=rest.pop(_TEXT_KEYS.get(rest.get("type"), ""), None) or "", provider_fields=rest)

    @property
    def block(self) -> dict[str, Any]:
        key = _TEXT_KEYS.get(self.provider_fields.get("type"))
        return self.provider_fields | ({key: self.text} if key else {})


class ProviderPart(_Frozen):
    """Something that only its provider understands, such as a search that it ran itself."""

    type: Literal["provider"] = "provider"
    block: dict[str, Any]


class ToolCall(_Frozen):
    type: Literal["call"] = "call"
    id: str
    """Not empty, and unique within its reply."""
    name: str
    arguments: str
    """As the model wrote them, which may not be valid JSON."""
    provider_fields: dict[str, Any] = {}
    """What the provider wants back with the call, such as a thought signature."""
    problem: str = ""
    """Why it is handed back to the model and not run, if it is."""


Part = Text | Thinking | ToolCall | ProviderPart


class Usage(_Frozen):
    input_tokens: int = 0
    """All of the prompt, cached tokens included."""
    output_tokens: int = 0
    reasoning_tokens: int = 0
    """The part of the output that was thinking, where the provider says."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    """In USD; None where the price is not known."""
    estimated: bool = False
    """The server reported no counts."""


class Header(_Frozen):
    """The model, system prompt and tools of every request until the next header."""

    kind: Literal["header"] = "header"
    model: str
    system: str
    tools: tuple[ToolSchema, ...] = ()


class Image(_Frozen):
    media_type: str
    data: str
    """In base64."""


class UserMessage(_Frozen):
    kind: Literal["user"] = "user"
    content: str
    name: str | None = None
    sent_at: datetime | None = None
    preface: str = ""
    """Text put before the content: time, sender and quoted data. It is stored, so that later requests repeat it."""
    note: bool = False
    """Added by the gateway, and asks for no answer."""
    attached: str = ""
    """Where its attachments are saved, and what they say."""
    images: tuple[Image, ...] = ()
    tag: str = ""
    """Names what a note holds, so that it is not added again while it is in view."""

    @property
    def prompt_text(self) -> str:
        return "\n".join(filter(None, [self.preface, self.attached, self.content]))


class AssistantMessage(_Frozen):
    """A model's turn: its parts, in the order that they came."""

    kind: Literal["assistant"] = "assistant"
    parts: tuple[Annotated[Part, Field(discriminator="type")], ...] = ()
    model: str = ""
    """The model that answered, which may be a fallback."""
    origin: str = ""
    """The protocol, model and server that made it. Only they are sent its thinking and provider's fields."""
    drops_thinking: bool = False
    """Its provider refused the thinking of earlier turns, which is left out from here on."""
    usage: Usage = Usage()
    name: str | None = None
    """Who spoke, in an imported conversation."""
    cut: Cut | None = None
    in_answer: bool = False
    """The reply has tool calls, and its text is part of the answer rather than a remark on them."""

    @classmethod
    def of(cls, text: str = "", calls: Sequence[ToolCall] = (), **fields: Any) -> Self:
        return cls(parts=(*([Text(text=text)] if text else ()), *calls), **fields)

    @property
    def content(self) -> str:
        """What it says, without thinking or commentary."""
        text, gap = "", ""
        for part in self.parts:
            if type(part) is Text and not part.commentary:
                text, gap = text + gap + part.text, ""
            elif text:
                gap = "" if text.endswith("\n") else "\n\n"
        return text

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple([part for part in self.parts if type(part) is ToolCall])

    @property
    def reasoning(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Thinking) and part.text)

    def with_parts(self, parts: Iterable[Part]) -> Self:
        return self.model_copy(update={"parts": tuple(parts)})

    def with_text(self, text: str) -> Self:
        """Replace `content`. The new text stands where the old began, or else before the calls."""
        if text == self.content:
            return self
        said = [at for at, part in enumerate(self.parts) if isinstance(part, Text) and not part.commentary]
        calls = [at for at, part in enumerate(self.parts) if isinstance(part, ToolCall)]
        parts, first = [part for at, part in enumerate(self.parts) if at not in said], [*said, *calls, None][0]
        if text:
            old = self.parts[said[0]] if said else Text(text="")
            parts.insert(len(parts) if first is None else first, old.model_copy(update={"text": text}))
        return self.with_parts(parts)

    def with_arguments(self, change: Callable[[str], str]) -> Self:
        """Pass each call's arguments through a function."""
        return self.with_parts(
            part.model_copy(update={"arguments": change(part.arguments)}) if isinstance(part, ToolCall) else part
            for part in self.parts
        )

    def plain(self) -> Self:
        """Keep only `content` and the calls."""
        return self.with_parts(self.of(self.content, self.calls).parts)

    @model_validator(mode="before")
    @classmethod
    def _from_separate_fields(cls, fields: Any) -> Any:
        """Read the form of earlier releases' stores and exports, which had a field for each kind of part."""
        if not isinstance(fields, dict) or "parts" in fields:
            return fields
        reasoning = fields.get("reasoning")
        parts: list[Any] = [Thinking(text=reasoning, provider_fields=REASONING_CONTENT)] if reasoning else []
        parts += map(Thinking.of_block, fields.get("thinking_blocks") or ())
        parts += [Text(text=fields["content"])] if fields.get("content") else []
        parts += map(ToolCall.model_validate, fields.get("calls") or ())
        return {"cut": "limit" if fields.get("truncated") else None, **fields, "parts": parts}


class ToolResult(_Frozen):
    kind: Literal["result"] = "result"
    call_id: str
    name: str
    content: str
    is_error: bool = False
    files_read: tuple[str, ...] = ()
    files_written: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    tools_loaded: tuple[str, ...] = ()
    """Tools whose schemas are to be offered from here on."""
    compact_for: str = ""
    """A purpose that the context is to be condensed toward, before the next model call."""


Message = UserMessage | AssistantMessage | ToolResult


class Compaction(_Frozen):
    """Replaces every entry before it. It copies all that the model still sees, so nothing earlier is loaded."""

    kind: Literal["compaction"] = "compaction"
    how: Literal["summary", "digest", "trim", "handoff", "forget", "undo", "history"] = "summary"
    """`history` opens a session with the earlier messages that an API request has brought."""
    summary: str = ""
    kept: tuple[Message, ...] = ()
    """The messages that the model still sees. The first one holds the summary."""
    files_read: tuple[str, ...] = ()
    files_written: tuple[str, ...] = ()
    scale: float = 1
    """The ratio of the provider's token count to our estimate."""
    tokens: int = 0
    """The size of the context after it."""


class Flush(_Frozen):
    """Records that memory was flushed, so that it is not flushed again before the next compaction."""

    kind: Literal["flush"] = "flush"


class Undo(_Frozen):
    """Records which messages /undo or /retry took back. A compaction without them follows it."""

    kind: Literal["undo"] = "undo"
    entry_ids: tuple[int, ...] = ()


Entry = Header | Message | Compaction | Flush | Undo
ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])


def content_of(stored: str) -> str:
    """The text of a message that is stored as JSON."""
    entry = ENTRY.validate_json(stored)
    return entry.content if isinstance(entry, Message) else ""
