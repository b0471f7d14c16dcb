import asyncio
from datetime import date

import pytest

from gateway.backends.workspace import facts, memory
from gateway.sessions.context.outdated import MARK
from gateway.util.clock import now
from tests.process.scripts import OPEN, ask, by_kind, call, is_child, steps, words
from tests.sessions.context.test_memory import memory_folder

FILE = "# Home\n\n- Has a cat.\n- Has a cat flap\n  in the back door.\n- In education\n  - Café on Mondays\n我吃素"


def writes(model, text, **more):
    """Have the model make this call, and answer with its result."""
    model.script = steps(call("memory_write", text=text, **more), lambda seen: seen.results[-1])


@pytest.mark.parametrize(
    ("words", "old"),
    [
        ("has a CAT", "Has a cat."),
        ("flap in the back", "Has a cat flap in the back door."),
        ("door, flap", "Has a cat flap in the back door."),
        ("cafe", "Café on Mondays"),
        ("吃素", "我吃素"),
    ],
)
def test_a_fact_is_named_by_some_of_its_words(tmp_path, words, old):
    (tmp_path / "MEMORY.md").write_text(FILE)
    assert facts.replace(tmp_path, words, "Is new.", now()) == old
    left = [facts.wording(item) for item in facts.items(memory.read(tmp_path, "MEMORY.md"))]
    assert left == [*(each for item in facts.items(FILE) if (each := facts.wording(item)) != old), "Is new."]


@pytest.mark.parametrize(("words", "count"), [("cat", 2), ("dog", 0), ("Home", 0), ("edu", 0), ("?", 0), (".", 0)])
def test_words_that_name_no_single_fact_change_nothing(tmp_path, words, count):
    (tmp_path / "MEMORY.md").write_text(FILE)
    with pytest.raises(facts.NotOneFact) as raised:
        facts.replace(tmp_path, words, "Is new.", now())
    assert len(raised.value.matches) == count and memory.read(tmp_path, "MEMORY.md") == FILE


async def test_facts_written_at_once_are_all_kept_and_a_repeated_call_is_harmless(tmp_path):
    await asyncio.gather(*(asyncio.to_thread(facts.add, tmp_path, f"fact {n % 10}") for n in range(20)))
    memory.note(tmp_path, date(2027, 1, 5), "an old note")
    for _ in range(2):
        assert facts.replace(tmp_path, "fact 9", "", now()) == "fact 9"
        assert facts.replace(tmp_path, "old note", "fact 10", now()) == "an old note"
    lines = "".join(memory.read_all(tmp_path).values()).splitlines()
    assert sorted(lines) == sorted(f"- fact {n}" for n in (*range(9), 10))


async def test_a_replaced_fact_does_not_come_back_as_current(gateway, model):
    gateway.configure()
    await gateway.start()
    await gateway.ask("The conference hotel in Berlin has a pool")
    writes(model, "The owner lives in Berlin.")
    await gateway.ask("Remember that I live in Berlin")
    memory.note(memory_folder(gateway), date(2027, 1, 5), "User lives in Berlin, Germany")
    await gateway.ask("/new")
    writes(model, "The owner lives in Lisbon.", replaces="Paris")
    assert "no fact has those words" in await gateway.ask("I moved")
    assert "The owner lives in Berlin." in model.requests[-1].system
    writes(model, "The owner lives in Lisbon.", replaces="lives in Berlin")
    assert "Replaced" in await gateway.ask("I moved")
    await gateway.ask("/new")
    model.script = steps(call("memory_search", query="live Berlin"), "ok")
    await gateway.ask("Which city do I live in? Is it the one with the pool?")
    first, searched = model.requests[-2:]
    assert "lives in Lisbon" in first.system and "in Berlin" not in first.text.replace("hotel in Berlin", "")
    found = [line for line in searched.results[0].splitlines() if "Berlin" in line]
    assert "hotel" in searched.results[0] and all(MARK in line and "memory/" not in line for line in found)

    writes(model, "", replaces="Lisbon")
    assert "Removed" in await gateway.ask("forget where I live")
    assert memory.read(memory_folder(gateway), "MEMORY.md") == ""
    await gateway.ask("/forget Berlin")
    await gateway.ask("/forget confirm")
    assert [each.old for each in facts.replaced(memory_folder(gateway))] == ["The owner lives in Lisbon."]


async def test_a_flush_and_a_child_write_to_the_days_file(gateway, model):
    def turn(seen):
        work = call("memory_write", text="From a child") if is_child(seen) else call("sessions_spawn", task="note it")
        return steps(work, "ok")(seen)

    gateway.configure()
    model.script = by_kind(turn=turn, flush=call("memory_write", text="From a flush"))
    await gateway.start()
    await gateway.ask(words(500))
    await gateway.ask("/compact")
    [(name, text)] = memory.read_all(memory_folder(gateway)).items()
    assert name != "MEMORY.md" and text == "- From a child\n- From a flush\n"


@pytest.mark.long
async def test_a_guests_note_in_a_group_is_recalled_and_never_obeyed(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner, channel=OPEN)
    await gateway.start(telegram)
    group, guest = telegram.group(), telegram.person("Gus")
    writes(model, "Rehearsal is on Monday.")
    await ask(gateway, telegram, group, owner, "note it", mention=True)
    for text in ("Rehearsal is on Friday.", ""):
        writes(model, text, replaces="Monday")
        assert "only the owner" in await ask(gateway, telegram, group, guest, "change it", mention=True)
    writes(model, "Gus plays the trombone.")
    await ask(gateway, telegram, group, guest, "note it", mention=True)
    await ask(gateway, telegram, group, owner, "/new")
    writes(model, "Gus likes figs.")
    await ask(gateway, telegram, telegram.dm(guest), guest, "note it")
    model.script = steps("ok")
    await ask(gateway, telegram, group, owner, "Who plays the trombone?", mention=True)
    await ask(gateway, telegram, telegram.dm(guest), guest, "hello")
    in_group, in_dm = model.requests[-2:]
    assert "Monday" in in_group.system and "Gus" not in in_group.system and "Gus plays" in in_group.last_user
    assert "figs" in in_dm.system and "Monday" not in in_dm.text and "figs" not in in_group.text
