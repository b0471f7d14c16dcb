"""Money budgets are ceilings, and nobody takes all the run slots."""

import asyncio

import pytest

from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_words, call, is_child, never, steps

pytestmark = pytest.mark.long

LONG = Say("word " * 19_200, chunk_size=4000)


def dear(model, protocol="openai"):
    return {"fake": model.settings(protocol) | {"price": {"input": 15, "output": 75}}}


async def ten_ask(baton, telegram):
    people = [telegram.person(f"Person {number}") for number in range(10)]
    for person in people:
        await telegram.say(telegram.dm(person), person, "write a lot")
    await baton.arrived(10)
    await baton.settled(120)
    return [telegram.texts(telegram.dm(person)) for person in people]


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
async def test_parallel_runs_can_not_pass_a_budget(baton, model, telegram, owner, protocol):
    telegram.enforce_rates = False
    baton.configure(telegram, owner=owner, channel=OPEN, models=dear(model, protocol), budget={"usdPerDay": 0.25})
    model.script = lambda _: asyncio.sleep(1, LONG)
    await baton.start(telegram)
    told = await ten_ask(baton, telegram)
    [(spent,)] = baton.query("select sum(cost) from model_call")
    assert 0.2 < spent <= 0.25
    assert 5 < sum("used up" in texts[0] for texts in told) < 10


async def test_a_small_budget_answers_everybody_while_it_lasts(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner, channel=OPEN, models=dear(model), budget={"usdPerDay": 0.5})
    model.script = lambda _: asyncio.sleep(0.3, "hello")
    await baton.start(telegram)
    assert await ten_ask(baton, telegram) == [["hello"]] * 10


async def test_an_untouched_budget_is_never_called_used_up(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner, models=dear(model), budget={"usdPerDay": 0.01})
    await baton.start(telegram)
    told = await ask(baton, telegram, telegram.dm(owner), owner, "hi")
    assert "too large" in told and "$0.0100 is left" in told and "used up" not in told and "no room" not in told
    for usd, answer in ((0.10, "hello"), (50, LONG)):
        baton.settings["budget"]["usdPerDay"], model.script = usd, lambda _, answer=answer: answer
        applied = baton.log.count("Applied the new settings")
        baton.save()
        await eventually(lambda applied=applied: baton.log.count("Applied the new settings") > applied)
        await baton.cli("chat", stdin=b"hi")
    assert baton.query("select output_tokens from model_call order by id") == [(2,), (24_000,)]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_no_guest_or_group_takes_all_the_slots(baton, model, telegram, owner, store, request):
    baton.database = request.getfixturevalue("postgres").new_database() if store == "postgres" else None
    telegram.enforce_rates = False
    baton.configure(telegram, owner=owner, channel=OPEN, maxConcurrentRuns=6)

    def fan_out(task):
        return steps(call("agent_spawn", tasks=[{"task": task}] * 3), "NO_REPLY")

    model.script = by_words({"flood": fan_out("middle"), "middle": fan_out("slow"), "slow": never, "": "hello"})
    await baton.start(telegram)
    gus, hal, ida, jo, kim = (telegram.person(name) for name in ("Gus", "Hal", "Ida", "Jo", "Kim"))
    group = telegram.group()

    async def holds(count):
        await eventually(lambda: sum("slow" in seen.last_user for seen in model.requests) == count, 60)

    async def is_answered(person):
        await telegram.say(telegram.dm(person), person, "hi")
        await telegram.wait_for(telegram.dm(person), "hello", 60)

    await telegram.say(group, gus, "flood", mention=True)
    await holds(3)
    await is_answered(ida)
    await telegram.say(group, hal, "flood", mention=True)
    await holds(4)
    await is_answered(jo)
    assert model.open_requests == 4 and all(map(is_child, (s for s in model.requests if "slow" in s.last_user)))
    for person in (ida, jo):
        await telegram.say(telegram.dm(person), person, "slow")
    await holds(6)
    await telegram.say(telegram.dm(kim), kim, "hi")
    await is_answered(owner)
    assert telegram.texts(telegram.dm(kim)) == []
    await telegram.command(telegram.dm(ida), ida, "stop")
    await telegram.wait_for(telegram.dm(kim), "hello", 60)


async def test_calls_that_are_stopped_or_killed_count_and_the_owner_is_answered_beside_one(
    baton, model, telegram, owner
):
    telegram.enforce_rates = False
    baton.configure(telegram, owner=owner, channel=OPEN, models=dear(model), budget={"usdPerDay": 0.5})
    half_written = Say(calls=[Call("write", {"path": "a", "content": "abc " * 900})], chunk_size=1600, stall_after=2)
    model.script = by_words({"write": half_written, "": "hello"})
    await baton.start(telegram)
    gus = telegram.person("Gus")

    async def has_recorded(calls):
        counts = "select count(*) from model_call where output_tokens between 790 and 810"
        await eventually(lambda: baton.query(counts) == [(calls,)], 60)

    await telegram.say(telegram.dm(gus), gus, "write")
    await has_recorded(1)
    await baton.restart()
    await has_recorded(2)
    await telegram.say(telegram.dm(owner), owner, "hi")
    await telegram.wait_for(telegram.dm(owner), "hello", 60)
    await ask(baton, telegram, telegram.dm(gus), gus, "/stop")
    await eventually(lambda: baton.query("select sum(held_cost) from model_call") == [(0,)])
    [(spent,)] = baton.query("select sum(cost) from model_call where role = 'guest'")
    assert spent > 2 * 790 * 75e-6 + 2 * model.requests[0].tokens * 13e-6
