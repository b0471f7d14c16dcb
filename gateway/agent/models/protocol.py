"""The interface between the agent loop and a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from gateway.agent.models.entries import AssistantMessage, Message, ToolSchema, Usage

OnText = Callable[[str], None]
"""Called with all of the answer's text so far, so a retry simply starts it again."""

FailureKind = Literal["no_key", "auth", "overflow", "rate_limit", "unavailable", "rejected", "bad_call"]
"""`auth` includes a lack of credit. `bad_call` means that the server works, but this answer is unusable."""


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema] = ()
    max_output_tokens: int | None = None
    thinking: str | None = None
    """A level of thinking. None leaves it to the provider."""
    known_tokens: int | None = None
    """The request's size in tokens, if earlier calls tell it better than an estimate."""
    on_output: Callable[[int], None] | None = None
    """Called with the tokens written so far, tool calls and thinking included."""
    silence_limit: float | None = None
    """A shorter limit on silence, in seconds, which the retry policy sets while a fallback is waiting."""


@dataclass(frozen=True)
class Price:
    """USD per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    reasoning: float | None = None
    """For the output tokens that are reasoning, where they have a rate of their own."""
    above: tuple[tuple[int, "Price"], ...] = ()
    """Rates for the whole of a call whose prompt has more than so many tokens, in rising order."""

    def at(self, prompt_tokens: int) -> "Price":
        """The rates for a call with a prompt of this size."""
        return next((price for size, price in reversed(self.above) if prompt_tokens > size), self)


@dataclass(frozen=True)
class ModelFacts:
    context_window: int | None
    price: Price | None
    takes_images: bool | None = None
    """Whether it takes images. None until the table or the server has said."""
    price_per_second: float | None = None
    """USD for a second of audio, for a transcription model that is billed so."""
    price_per_character: float | None = None
    """USD for a character of text, for a speech model that is billed so."""
    max_output: int | None = None
    """The most tokens that it writes when a request names no limit."""
    min_output: int = 0
    """The lowest output limit that the provider accepts, given the thinking budget that the alias asks for."""
    flags: frozenset[str] = frozenset()
    """The fields that are true in the table, such as `supports_reasoning`, and `responses_only`."""


@dataclass(eq=False)
class ModelError(Exception):
    """A failed call. Its text is fit for a chat: what happened and what to do, with no traceback and no secret."""

    kind: FailureKind
    advice: str
    retry_after: float | None = None
    usage: Usage | None = None
    """The likely bill for a stream that broke off."""
    request_cap: int | None = None
    """The most tokens that the account's plan allows in one request, its output limit included."""

    def __str__(self) -> str:
        return self.advice

    @property
    def is_transient(self) -> bool:
        return self.kind in ("rate_limit", "unavailable")


class Model(Protocol):
    @property
    def name(self) -> str:
        """As agents.yaml names it: an alias or a litellm model name."""

    @property
    def facts(self) -> ModelFacts: ...

    async def complete(self, request: Request, on_text: OnText) -> AssistantMessage:
        """Make one attempt. Raises only `ModelError`."""
