"""A money budget with the model that each provider's key selects."""

import pytest

from gateway.config.environment import DEFAULT_MODELS

pytestmark = pytest.mark.long


@pytest.mark.parametrize("key", [key for key in DEFAULT_MODELS if key != "GEMINI_API_KEY"])
async def test_the_limit_of_a_budget_leaves_room_for_the_prompt(gateway, model, key):
    alias = {"model": DEFAULT_MODELS[key], "apiBase": f"{model.url}/v1", "apiKey": model.key, "contextWindow": 60_000}
    gateway.configure(models={"fake": alias}, budget={"usdPerDay": 0.5})
    model.script = lambda seen: "fine"
    await gateway.start()
    assert await gateway.ask("hi") == "fine"
    [seen], [(cost,)] = model.requests, gateway.query("select cost from model_call")
    assert cost > 0 and seen.tokens + (seen.limit or 0) <= 60_000
