"""The typed entries that a transcript is made of. They are stored as JSON, so fields are only ever added."""

from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

Outcome = Literal["ok", "silent", "error", "timeout", "cancelled", "limit"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class ToolSchema(_Frozen):
    name: str
    description: str
    parameters: dict[str, Any]

    @cached_property
    def as_json(self) -> str:
        return self.model_dump_json()


class ToolCall(_Frozen):
    id: str
    """Not empty, and unique within its reply."""
    name: str
    arguments: str
    """As the model wrote them, which may not be valid JSON."""
    provider_fields: dict[str, Any] = {}
    """What the provider wants back with the call, such as a thought signature."""


class Usage(_Frozen):
    input_tokens: int = 0
    """All of the prompt, cached tokens included."""
    output_tokens: int = 0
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
    kind: Literal["assistant"] = "assistant"
    content: str = ""
    calls: tuple[ToolCall, ...] = ()
    thinking_blocks: tuple[dict[str, Any], ...] = ()
    reasoning: str = ""
    """Thinking that came as plain text, as from OpenAI-protocol servers."""
    model: str = ""
    """The model that answered, which may be a fallback."""
    usage: Usage = Usage()
    name: str | None = None
    """Who spoke, in an imported conversation."""
    truncated: bool = False
    """The model ran out of output tokens."""
    in_answer: bool = False
    """The reply has tool calls, and its text is part of the answer rather than a remark on them."""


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
    how: Literal["summary", "digest", "trim", "handoff", "forget"] = "summary"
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


Entry = Header | Message | Compaction | Flush
ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])
