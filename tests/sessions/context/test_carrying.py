"""What has to get through a compaction, however it goes."""

import pytest

from gateway.agent.models.entries import AssistantMessage, Header, Usage, UserMessage
from gateway.agent.sizes import measure
from tests.loopback.model import Call, Fail, Say
from tests.process.scripts import OPEN, ask, by_kind, requests_of, words
from tests.sessions.context.test_compaction import compactions, history


async def with_a_summary_of(gateway, model, tokens):
    model.script = by_kind(summary=f"FIRST {words(tokens)} LAST", turn=words(300))
    await gateway.start()
    await gateway.ask("hello")
    await gateway.ask("/compact")


async def test_a_failed_summary_keeps_all_of_the_one_before_and_the_next_reads_all_of_the_digest(gateway, model):
    model.context_window = 16_000
    gateway.configure(defaults={"tools": {"allow": []}})
    await with_a_summary_of(gateway, model, 1900)
    model.script = by_kind(summary=Fail(400))
    await history(gateway, 60, 50)
    assert "excerpts stand in" in await gateway.ask("/compact")
    model.script = by_kind()
    await gateway.ask("and?")
    assert "LAST" in model.requests[-1].text
    digest = compactions(gateway)[-1]["summary"]
    await gateway.ask("/compact")
    assert all(line.strip() in model.requests[-1].text for line in digest.split(" word"))


async def test_a_summary_too_large_for_a_new_model_is_read_whole_and_written_shorter(gateway, model):
    small = model.settings(name="small") | {"contextWindow": 4000}
    gateway.configure(models={"small": small}, defaults={"tools": {"allow": []}})
    await with_a_summary_of(gateway, model, 1900)
    await gateway.ask("/model small")
    model.script, before = by_kind(), len(model.requests)
    assert await gateway.ask(words(2400, "long")) == "ok"
    *summaries, turn = model.requests[before:]
    assert turn.tokens < 4000 and words(2400, "long") in turn.text
    assert "LAST" in "".join(seen.text for seen in summaries)


async def test_the_summariser_of_a_long_run_knows_the_request(gateway, model):
    model.context_window = 8000
    gateway.configure(defaults={"tools": {"allow": ["write"]}})
    steps = (Say(words(900), calls=[Call("write", {"path": f"{n}.txt", "content": "x"})]) for n in range(8))
    model.script = by_kind(turn=lambda seen: next(steps, "finished"))
    await gateway.start()
    await gateway.ask("Write the chapters about otters")
    assert "chapters about otters" in requests_of(model, "summary")[0].text


async def test_the_summariser_reads_what_the_group_said_but_not_what_was_recalled(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner, channel=OPEN)
    model.script = by_kind(turn=words(300))
    await gateway.start(telegram)
    group = telegram.group()
    await ask(gateway, telegram, group, owner, "The regatta costs 4417 crowns", mention=True)
    await ask(gateway, telegram, group, owner, "/new")
    await ask(gateway, telegram, group, telegram.person("Gus"), "Let us meet at the lighthouse")
    await ask(gateway, telegram, group, owner, "Book that for the regatta crowns", mention=True)
    assert "4417" in model.requests[-1].text
    await ask(gateway, telegram, group, owner, "/compact")
    assert "lighthouse" in model.requests[-1].text and "4417" not in model.requests[-1].text


async def test_a_history_that_costs_more_than_one_trigger_may_spend_is_not_paid_for_again_and_again(gateway, model):
    model.context_window = 8000
    gateway.configure(defaults={"limits": {"tokensPerTrigger": 15_000}, "tools": {"allow": []}})
    model.script = by_kind()
    await gateway.start()
    await history(gateway, 60, 500)
    assert [await gateway.ask("hello") for _ in range(3)][-1] == "ok"


def test_a_few_tokens_that_the_provider_adds_do_not_multiply_a_long_message():
    entries = [
        Header(model="m", system=words(200)),
        UserMessage(content="hi"),
        AssistantMessage(content="hi", usage=Usage(input_tokens=600)),
        UserMessage(content=words(80_000)),
    ]
    assert measure(entries).total < 100_000


@pytest.mark.parametrize(("stated", "sent"), [(500, 500), (5000, 2000)])
async def test_side_calls_never_raise_the_output_limit_of_an_alias(gateway, model, stated, sent):
    gateway.configure(models={"fake": model.settings() | {"contextWindow": 8000, "params": {"max_tokens": stated}}})
    await with_a_summary_of(gateway, model, 10)
    assert [seen.body["max_tokens"] for seen in model.requests] == [stated, sent, sent]
