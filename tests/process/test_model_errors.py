"""Providers' limits, outages and prices, through a whole gateway."""

import asyncio
import random

import pytest

from tests.loopback.model import Fail
from tests.process.scripts import ask, by_kind, requests_of, said

pytestmark = pytest.mark.long

SENTENCE = "The keeper pointed at the hill, and the traveller walked on toward it. "


@pytest.mark.parametrize("params", [{}, {"max_tokens": 32_000}])
async def test_a_plans_cap_on_one_request_becomes_the_window(gateway, model, params):
    gateway.configure(models={"fake": model.settings() | {"params": params}})
    refused, answer = [], by_kind(turn="fine")

    def capped(seen):
        if (size := seen.tokens + (seen.limit or 0)) <= 8000:
            return answer(seen)
        refused.append(size)
        return Fail(413, message=f"Request too large on tokens per minute (TPM): Limit 8000, Requested {size}")

    model.script = capped
    await gateway.start()
    assert [await gateway.ask(SENTENCE * 60) for _ in range(14)] == ["fine"] * 14
    assert len(refused) == 1 and "8,000" in await gateway.ask("/status")


async def test_a_failing_model_is_rested_until_its_settings_change(gateway, model):
    aliases = {"fake": model.settings(), "spare": model.settings(name="spare")}
    gateway.configure(models=aliases, defaults={"fallbacks": ["spare"]})
    model.script = lambda seen: Fail(429, message="Try again in 7m12s.") if seen.model == "fake" else seen.model
    await gateway.start()
    assert [await gateway.ask("hi") for _ in range(3)] == ["spare"] * 3
    assert [seen.model for seen in model.requests] == ["fake"] + ["spare"] * 3
    gateway.configure(models=aliases | {"fake": model.settings(name="mended")}, defaults={"fallbacks": ["spare"]})
    await asyncio.sleep(2)  # the time within which the manual says that a change applies
    assert await gateway.ask("hi") == "mended"


async def test_pasted_numbers_are_too_large_for_a_window_that_as_much_english_fits(gateway, model):
    gateway.configure(models={"fake": model.settings() | {"contextWindow": 20_000}})
    model.script = by_kind(turn="fine")
    await gateway.start()
    rng = random.Random(1)
    table = "\n".join(",".join(f"{rng.uniform(0, 999):.2f}" for _ in range(8)) for _ in range(680))
    for text, goes_whole in ((table, False), (SENTENCE * 520 + "The end.", True)):
        await gateway.ask("/new")
        assert await gateway.ask(text) == "fine"
        assert (text in requests_of(model, "turn")[-1].last_user) == goes_whole


async def test_a_pasted_openrouter_key_and_a_budget_are_enough(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner, budget={"usdPerDay": 5})
    del baton.settings["models"], baton.settings["agents"]
    baton.save()
    (baton.folder / ".env").write_text(f"OPENROUTER_API_KEY={model.key}\u200b\nOPENROUTER_API_BASE={model.url}/v1\n")
    model.script = lambda seen: f"{said(seen)} {model.key}"
    await baton.start(telegram)
    assert await ask(baton, telegram, telegram.dm(owner), owner, "hi") == "hi [secret]"
    [(cost, read, written)] = baton.query("select cost, input_tokens, output_tokens from model_call")
    assert cost == pytest.approx((2 * read + 10 * written) / 1e6)
