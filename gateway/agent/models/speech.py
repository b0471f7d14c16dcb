"""What goes to a transcription or speech model, what comes back, and what that costs."""

from dataclasses import dataclass, field
from typing import Any

from gateway.agent.models import tokens
from gateway.agent.models.entries import Usage
from gateway.agent.models.facts import priced
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.protocol import ModelFacts
from gateway.util.text import well_formed

MAX_SPOKEN_CHARS = 4096
MAX_SPOKEN_TOKENS = 1800
"""OpenAI takes 4,096 characters, and its newer speech models 2,000 tokens."""

# Estimates, for what neither the platform nor the server says.
_BYTES_A_SECOND = 4000
_HEARD_TOKENS_A_SECOND = 10
_WRITTEN_TOKENS_A_SECOND = 3
_SPOKEN_TOKENS_A_SECOND = 25


@dataclass(frozen=True)
class Recording:
    name: str
    """The file's name, from whose extension servers tell the format."""
    content: bytes = field(repr=False)
    media_type: str
    seconds: float | None = None


@dataclass(frozen=True)
class Transcript:
    text: str
    usage: Usage


def transcript_of(answer: object, recording: Recording, facts: ModelFacts) -> Transcript:
    if not isinstance(answer, dict) or not isinstance(answer.get("text"), str):
        raise CallFailed(None, "its answer is not a transcript")
    reported = answer["usage"] if isinstance(answer.get("usage"), dict) else {}
    usage = usage_of(recording, facts, {"seconds": answer.get("duration"), **reported})
    return Transcript(well_formed(answer["text"]).strip(), usage)


def usage_of_speaking(text: str, facts: ModelFacts) -> Usage:
    """Estimate what speaking a text uses. The answer is only audio, and reports nothing."""
    size = tokens.of_text(text)
    if facts.price_per_character is not None:
        return Usage(input_tokens=size, cost=len(text) * facts.price_per_character, estimated=True)
    spoken = round(size / _WRITTEN_TOKENS_A_SECOND * _SPOKEN_TOKENS_A_SECOND)
    return priced(Usage(input_tokens=size, output_tokens=spoken, estimated=True), facts.price)


def usage_of(recording: Recording, facts: ModelFacts, reported: dict[str, Any] | None = None) -> Usage:
    counts = {name: count for name, count in (reported or {}).items() if isinstance(count, int | float) and count > 0}
    seconds = counts.get("seconds") or recording.seconds or len(recording.content) / _BYTES_A_SECOND
    usage = Usage(
        input_tokens=round(counts.get("input_tokens", seconds * _HEARD_TOKENS_A_SECOND)),
        output_tokens=round(counts.get("output_tokens", seconds * _WRITTEN_TOKENS_A_SECOND)),
        estimated="input_tokens" not in counts,
    )
    if facts.price_per_second is None:
        return priced(usage, facts.price)
    return usage.model_copy(update={"cost": seconds * facts.price_per_second})
