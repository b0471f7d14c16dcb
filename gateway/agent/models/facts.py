"""Context windows, prices and image support, from the table that ships inside litellm."""

import re
from dataclasses import replace

from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.entries import Usage
from gateway.agent.models.price_table import Row, family_of, row_of
from gateway.agent.models.protocol import ModelFacts, Price
from gateway.config import ModelSettings

UNKNOWN = ModelFacts(context_window=None, price=None)
OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")
_MILLION = 1_000_000
_ABOVE = re.compile(r"(\w+)_above_(\d+)k_tokens")


def look_up(endpoint: Endpoint) -> ModelFacts:
    """Look a model up in litellm's table. It reads a file, so call it in a thread."""
    row = row_of(endpoint.provider, endpoint.model)
    takes_images = row.get("supports_vision")
    flags = family_of(endpoint.model) | row | {"responses_only": row.get("mode") == "responses"}
    return ModelFacts(
        context_window=_count(row.get("max_input_tokens")),
        max_output=_count(row.get("max_output_tokens")),
        price=_price(row),
        takes_images=takes_images if isinstance(takes_images, bool) else None,
        price_per_second=row.get("input_cost_per_second") if row.get("mode") == "audio_transcription" else None,
        price_per_character=row.get("input_cost_per_character") if row.get("mode") == "audio_speech" else None,
        flags=frozenset(name for name, value in flags.items() if value is True),
    )


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and value > 0 else None


def _price(row: Row) -> Price | None:
    """The row's rates. It gives those of long prompts either as a list of ranges or in the names of its fields."""
    tiers: dict[int, Row] = {0: {}}
    tiers |= {int(tier["range"][0]): tier for tier in row.get("tiered_pricing", ()) if "range" in tier}
    for name, cost in row.items():
        if above := _ABOVE.fullmatch(name):
            tiers.setdefault(int(above[2]) * 1000, {})[above[1]] = cost
    if (usual := _rates(row | tiers.pop(0))) is None:
        return None
    return replace(usual, above=tuple((size, _rates(row | tiers[size]) or usual) for size in sorted(tiers)))


def _rates(row: Row) -> Price | None:
    input_cost, output_cost = row.get("input_cost_per_token"), row.get("output_cost_per_token")
    if input_cost is None or output_cost is None:
        return None
    cache_read = row.get("cache_read_input_token_cost") or input_cost
    cache_write = row.get("cache_creation_input_token_cost") or input_cost
    reasoning = row.get("output_cost_per_reasoning_token")
    return Price(
        input=_per_million(input_cost),
        output=_per_million(output_cost),
        cache_read=_per_million(cache_read),
        cache_write=_per_million(cache_write),
        reasoning=_per_million(reasoning) if reasoning and reasoning != output_cost else None,
    )


def _per_million(cost: float) -> float:
    return round(cost * _MILLION, 9)


def with_settings(listed: ModelFacts, settings: ModelSettings | None, endpoint: Endpoint) -> ModelFacts:
    """Override the table's facts with what the model's alias states."""
    if usual := (profile := endpoint.profile()).usual_window:
        told = _count(endpoint.params.get(profile.window_field or ""))
        listed = replace(listed, context_window=told or min(listed.context_window or usual, usual))
    if settings is None:
        return listed
    if stated := settings.price:
        read, write = (0.1, 1.25) if profile.cache_markers else (1, 1)
        price = Price(stated.input, stated.output, stated.input * read, stated.input * write)
        listed = replace(listed, price=price, price_per_second=None, price_per_character=None)
    stated_limits = filter(None, (_count(endpoint.params.get(name)) for name in OUTPUT_LIMITS))
    thinking = endpoint.params.get("thinking")
    return replace(
        listed,
        context_window=settings.context_window or listed.context_window,
        max_output=min(stated_limits, default=listed.max_output),
        min_output=(isinstance(thinking, dict) and _count(thinking.get("budget_tokens"))) or 0,
    )


def priced(usage: Usage, price: Price | None) -> Usage:
    """Add the cost at this price, unless the provider has said what the call cost."""
    if price is None or usage.cost is not None:
        return usage
    price = price.at(usage.input_tokens)
    uncached = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    reasoning = min(usage.reasoning_tokens, usage.output_tokens)
    cost = (
        uncached * price.input
        + usage.cached_tokens * price.cache_read
        + usage.cache_write_tokens * price.cache_write
        + (usage.output_tokens - reasoning) * price.output
        + reasoning * (price.reasoning or price.output)
    )
    return usage.model_copy(update={"cost": cost / _MILLION})
