"""Context windows, prices and image support, from the table that ships inside litellm."""

import json
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.entries import Usage
from gateway.agent.models.protocol import ModelFacts, Price
from gateway.config import ModelSettings

UNKNOWN = ModelFacts(context_window=None, price=None)
OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")
_MILLION = 1_000_000


def look_up(endpoint: Endpoint) -> ModelFacts:
    """Look a model up in litellm's table. It reads megabytes, so call it in a thread."""
    path = distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
    # The hook keeps rows small, and lets the event loop run while the file is parsed.
    table = json.loads(Path(str(path)).read_bytes(), object_hook=_shrink)
    row = table.get(endpoint.litellm_name) or table.get(endpoint.model)
    return row if isinstance(row, ModelFacts) else UNKNOWN


def _shrink(row: dict[str, Any]) -> ModelFacts | dict[str, Any]:
    if "litellm_provider" not in row:
        return row
    takes_images = row.get("supports_vision")
    return ModelFacts(
        context_window=_count(row.get("max_input_tokens")),
        max_output=_count(row.get("max_output_tokens")),
        price=_price(row),
        takes_images=takes_images if isinstance(takes_images, bool) else None,
        price_per_second=row.get("input_cost_per_second") if row.get("mode") == "audio_transcription" else None,
    )


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and value > 0 else None


def _price(row: dict[str, Any]) -> Price | None:
    input_cost, output_cost = row.get("input_cost_per_token"), row.get("output_cost_per_token")
    if input_cost is None or output_cost is None:
        return None
    cache_read = row.get("cache_read_input_token_cost") or input_cost
    cache_write = row.get("cache_creation_input_token_cost") or input_cost
    return Price(*(round(cost * _MILLION, 9) for cost in (input_cost, output_cost, cache_read, cache_write)))


def with_settings(listed: ModelFacts, settings: ModelSettings | None, endpoint: Endpoint) -> ModelFacts:
    """Override the table's facts with what the model's alias states."""
    if settings is None:
        return listed
    if stated := settings.price:
        read, write = (0.1, 1.25) if endpoint.uses_cache_markers else (1, 1)
        price = Price(stated.input, stated.output, stated.input * read, stated.input * write)
        listed = replace(listed, price=price, price_per_second=None)
    stated_limits = filter(None, (_count(endpoint.params.get(name)) for name in OUTPUT_LIMITS))
    thinking = endpoint.params.get("thinking")
    return replace(
        listed,
        context_window=settings.context_window or listed.context_window,
        max_output=min(stated_limits, default=listed.max_output),
        min_output=(isinstance(thinking, dict) and _count(thinking.get("budget_tokens"))) or 0,
    )


def priced(usage: Usage, price: Price | None) -> Usage:
    if price is None:
        return usage
    uncached = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    cost = (
        uncached * price.input
        + usage.cached_tokens * price.cache_read
        + usage.cache_write_tokens * price.cache_write
        + usage.output_tokens * price.output
    )
    return usage.model_copy(update={"cost": cost / _MILLION})
