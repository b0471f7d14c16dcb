"""What goes to a transcription model, what comes back, and what that costs."""

from dataclasses import dataclass, field
from typing import Any

from gateway.agent.models.entries import Usage
from gateway.agent.models.facts import priced
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.protocol import ModelFacts
from gateway.util.text import well_formed

# Estimates, for what neither the platform nor the server says.
_BYTES_A_SECOND = 4000
_HEARD_TOKENS_A_SECOND = 10
_WRITTEN_TOKENS_A_SECOND = 3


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
