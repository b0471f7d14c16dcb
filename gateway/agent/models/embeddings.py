"""What comes back from an embedding model, and what that costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gateway.agent.models import tokens
from gateway.agent.models.entries import Usage
from gateway.agent.models.facts import priced
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.protocol import ModelFacts


@dataclass(frozen=True)
class Embeddings:
    vectors: list[list[float]]
    """One for each text, in order."""
    usage: Usage


def embeddings_of(answer: Any, texts: Sequence[str], facts: ModelFacts) -> Embeddings:
    """Read an answer in OpenAI's shape."""
    try:
        vectors = [item["embedding"] for item in sorted(answer["data"], key=lambda item: item.get("index") or 0)]
        is_whole = len(vectors) == len(texts) and len(set(map(len, vectors))) == 1 and bool(vectors[0])
        is_whole = is_whole and all(math.isfinite(sum(vector)) for vector in vectors)
    except (AttributeError, LookupError, TypeError):
        is_whole = False
    if not is_whole:
        raise CallFailed(None, "its answer is not one embedding for each text")
    reported = answer["usage"] if isinstance(answer.get("usage"), dict) else {}
    count = reported.get("prompt_tokens") or reported.get("total_tokens")
    is_counted = isinstance(count, int) and count > 0
    return Embeddings(vectors, priced(Usage(input_tokens=count), facts.price) if is_counted else estimate(texts, facts))


def estimate(texts: Sequence[str], facts: ModelFacts) -> Usage:
    return priced(Usage(input_tokens=sum(map(tokens.of_text, texts)), estimated=True), facts.price)
