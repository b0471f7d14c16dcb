from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.loopback.model import Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_words, call, is_child, steps

# Only output costs anything: a reply of 4,000 characters costs $1.
PRICE = {"input": 0, "output": 1000}
DOLLAR = "x" * 4000


def priced(model):
    return {"fake": model.settings() | {"price": PRICE}}


async def test_parallel_runs_share_a_daily_budget_that_survives_a_restart(gateway, model):
    gateway.configure(models=priced(model), budget={"usdPerDay": 3.5}, timezone="Pacific/Kiritimati")
    model.script = by_words(
        {"go": steps(call("agent_spawn", tasks=[{"task": "spend"}] * 6), "NO_REPLY"), "spend": DOLLAR}
    )
    await gateway.start()
    await gateway.ask("go")
    [(spent,)] = gateway.query("select sum(cost) from model_call")
    assert 3.4 < spent <= 3.5 and sum(map(is_child, model.requests)) == 4
    await gateway.restart()
    notices = [await gateway.ask("spend") for _ in range(2)]
    tomorrow = datetime.now(ZoneInfo("Pacific/Kiritimati")).date() + timedelta(days=1)
    assert all(words in notices[1] for words in ("budget.usdPerDay", "midnight (Pacific/Kiritimati)", str(tomorrow)))
    gateway.query("update model_call set day = '2000-01-01'")
    assert await gateway.ask("spend") == DOLLAR


@pytest.mark.parametrize(
    ("settings", "setting", "second_guest_answered", "owner_answered"),
    [
        ({"budget": {"perGuestUsdPerDay": 1.2}}, "perGuestUsdPerDay", True, True),
        ({"budget": {"guestsUsdPerDay": 1.2}}, "guestsUsdPerDay", False, True),
        ({"defaults": {"limits": {"usdPerDay": 1.2}}}, "limits.usdPerDay", False, False),
    ],
)
async def test_each_budget_stops_its_own_and_the_owner_is_warned_once(
    gateway, model, telegram, owner, settings, setting, second_guest_answered, owner_answered
):
    gateway.configure(telegram, owner=owner, channel=OPEN, models=priced(model), **settings)
    model.script = by_words({"spend": DOLLAR, "": "hello"})
    await gateway.start(telegram)
    ada, bob = telegram.person("Ada"), telegram.person("Bob")
    owners_dm = telegram.dm(owner)
    await ask(gateway, telegram, telegram.dm(ada), ada, "spend")
    [warning] = telegram.texts(owners_dm)
    assert "83%" in warning and setting in warning
    *_, refusal = [await ask(gateway, telegram, telegram.dm(ada), ada, "spend") for _ in range(3)]
    assert setting in refusal
    assert (await ask(gateway, telegram, telegram.dm(bob), bob, "hi") == "hello") == second_guest_answered
    assert (await gateway.ask("hi") == "hello") == owner_answered
    assert sum("83%" in text for text in telegram.texts()) == 1


async def test_tokens_per_trigger_count_every_descendant_and_start_anew_with_a_message(gateway, model):
    gateway.configure(agents=[{"id": "main", "limits": {"tokensPerTrigger": 20_000}}, {"id": "worker"}])
    model.script = by_words(
        {
            "go": steps(call("sessions_spawn", task="dig", agentId="worker"), "NO_REPLY"),
            "dig": lambda seen: call("read", path=f"{len(seen.results)}.txt"),
            "": "hello",
        }
    )
    await gateway.start()
    assert "limits.tokensPerTrigger" in await gateway.ask("go")
    [(spent,)] = gateway.query("select sum(input_tokens + output_tokens) from model_call")
    assert 15_000 < spent <= 20_000
    assert await gateway.ask("hi") == "hello"


async def test_a_money_budget_needs_a_price(gateway, model):
    unpriced = {key: value for key, value in model.settings().items() if key != "price"}
    gateway.configure(models={"mystery": unpriced}, budget={"usdPerDay": 5})
    await gateway.start()
    await gateway.ask("/model mystery")
    assert "no known price" in await gateway.ask("hello") and model.requests == []
    gateway.configure(models={"fake": unpriced}, budget={"usdPerDay": 5})
    complaint = await gateway.cli("check", status=1)
    assert all(words in complaint for words in ("agents.yaml:", "budget.usdPerDay", "'fake' has no known price"))


async def test_a_budget_learns_the_highest_limit_that_a_server_takes(gateway, model):
    gateway.configure(budget={"usdPerDay": 100})
    model.max_output = 8192
    await gateway.start()
    assert [await gateway.ask(text) for text in ("one", "two")] == ["echo: one", "echo: two"]
    assert ([seen.limit for seen in model.requests], len(model.refusals)) == ([8192, 8192], 2)
    model.refusals.clear()


async def test_a_stopped_answer_counts_with_what_it_had_written(gateway, model):
    gateway.configure(models=priced(model), budget={"usdPerDay": 100})
    model.script = lambda _: Say("x " * 4000, chunk_size=4000, stall_after=1)
    await gateway.start()
    await gateway.say("go")
    await eventually(lambda: gateway.query("select id from outbox where state = 'draft'"))
    await gateway.ask("/stop")
    await eventually(lambda: gateway.query("select cost, held_cost from model_call") == [(1, 0)])


@pytest.mark.long
async def test_a_prompt_that_may_reach_the_long_context_rate_is_set_aside_at_it(gateway, model):
    listed = {name: value for name, value in model.settings(name="gpt-5.4").items() if name != "price"}
    alias = listed | {"contextWindow": 1_000_000}
    gateway.configure(models={"fake": alias}, budget={"usdPerDay": 1}, defaults={"compaction": {"enabled": False}})
    await gateway.start()
    assert "needs about $1.4" in await gateway.ask("abc " * 235_000)  # at the usual rate it would be $0.71
    assert not model.requests
