"""What the protocols have in common."""

import json
from typing import Any, Protocol

from gateway.agent.models.entries import Image, Usage
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.profiles import Json

CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}
_TICKS_PER_USD = 10**10


class StreamDecoder(Protocol):
    def add(self, event: Json) -> None:
        """Add one of a stream's events to the reply. Raises `CallFailed` for an error that it reports."""


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def words_of(error: object) -> str:
    return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)


def failure_in_stream(error: object) -> CallFailed:
    codes = [error.get(name) for name in ("code", "status_code", "status")] if isinstance(error, dict) else []
    return CallFailed(next((code for code in codes if isinstance(code, int) and code < 600), None), words_of(error))


def openai_usage(counts: Json, read: str, written: str) -> Usage:
    """Read OpenAI's token counts, whose two protocols have their own words for the input and the output."""
    inputs, outputs = (counts.get(f"{name}_tokens_details") or {} for name in (read, written))
    input_tokens, output_tokens = counts[f"{read}_tokens"], counts.get(f"{written}_tokens") or 0
    return Usage(
        input_tokens=input_tokens,
        # Some providers count reasoning only in the total.
        output_tokens=max(output_tokens, (counts.get("total_tokens") or 0) - input_tokens),
        reasoning_tokens=outputs.get("reasoning_tokens") or 0,
        cached_tokens=_first(inputs.get("cached_tokens"), counts, "prompt_cache_hit_tokens", "cached_tokens"),
        cache_write_tokens=_first(inputs.get("cache_write_tokens"), counts, "cache_creation_input_tokens"),
        cost=reported_cost(counts),
    )


def _first(value: Any, counts: Json, *other_names: str) -> Any:
    return next(filter(None, [value, *map(counts.get, other_names)]), 0)


def reported_cost(counts: Json) -> float | None:
    """What the provider says that the call cost, in USD."""
    if isinstance(ticks := counts.get("cost_in_usd_ticks"), int):
        return ticks / _TICKS_PER_USD
    if isinstance(cost := counts.get("cost", counts.get("estimated_cost")), dict):
        cost = cost.get("total_cost")
    if not isinstance(cost, int | float) or cost < 0:
        return None
    # With the user's own key for the maker, a reseller's figure is only its fee.
    upstream = counts.get("is_byok") and (counts.get("cost_details") or {}).get("upstream_inference_cost")
    return float(cost + (upstream or 0))
