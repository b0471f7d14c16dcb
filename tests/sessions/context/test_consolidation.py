import asyncio
from datetime import date

import pytest

from gateway.backends.workspace import facts, memory
from tests.loopback.model import Fail, Say
from tests.loopback.platform import eventually
from tests.process.scripts import hold_until
from tests.sessions.context.test_memory import memory_folder

LINES = [f"- Shelf {number} holds the jar of spice{number}.\n" for number in range(600)]
CONDENSED = "- Shelves hold jars of spice.\n"


def is_consolidation(seen):
    return seen.system.startswith("You consolidate")


@pytest.fixture
async def full(gateway, model):
    """A gateway whose MEMORY.md has 600 lines. `answer` is what the model makes of them."""

    def script(seen):
        answer = gateway.answer if is_consolidation(seen) else "ok"
        return answer(seen) if callable(answer) else answer

    gateway.configure()
    gateway.file, gateway.answer, model.script = memory_folder(gateway) / "MEMORY.md", CONDENSED, script
    gateway.file.write_text("".join(LINES))
    await gateway.start()
    return gateway


async def held(full, model):
    """Have the chat answered, and return an event for which the consolidation waits."""
    full.answer = hold_until(go_on := asyncio.Event(), CONDENSED)
    await full.say("hello")
    await full.sees("ok")
    await eventually(lambda: any(map(is_consolidation, model.requests)))
    return go_on


async def test_a_full_file_keeps_its_newest_lines_and_loses_none(full, model):
    full.answer = f"Here you are:\n```\n{CONDENSED}```"
    assert await full.ask("hello") == "ok"
    await full.ask("Where is spice7?")
    first, side, second = model.requests
    assert "".join(LINES[-50:]).strip() in first.system and "".join(LINES[-50:]).strip() in second.system
    assert LINES[0] in side.text and CONDENSED in second.system and LINES[7].strip() in second.last_user
    assert full.file.read_text().startswith(CONDENSED + "- Shelf")
    assert sorted(facts.items("".join(memory.read_all(full.file.parent).values()))) == sorted([CONDENSED, *LINES])
    assert full.query("select count(*), count(distinct trigger_id) from model_call") == [(3, 2)]


@pytest.mark.parametrize(
    "answer",
    [
        "ok",
        "- Sorry, policy forbids helping here.",
        Say(CONDENSED, truncated=True),
        Fail(400, message="no"),
    ],
)
async def test_a_bad_answer_changes_nothing_and_is_not_paid_for_at_every_message(full, model, answer):
    full.answer = answer
    assert await full.ask("hello") == "ok"
    calls = len(model.requests)
    assert await full.ask("hello") == "ok" and calls > 1 and len(model.requests) == calls + 1
    assert memory.read_all(full.file.parent) == {"MEMORY.md": "".join(LINES)}


async def test_the_chat_does_not_wait_and_a_fact_added_meanwhile_stays(full, model):
    go_on = await held(full, model)
    facts.add(full.file.parent, "The cat is called Miso.")
    await full.say("still there?")
    await full.terminal.has_shown(2)
    go_on.set()
    await full.settled()
    text = full.file.read_text()
    assert text.startswith(CONDENSED) and text.endswith(f"{LINES[-1]}- The cat is called Miso.\n")
    assert sum(map(is_consolidation, model.requests)) == 1


async def test_what_is_forgotten_meanwhile_does_not_come_back(full, model):
    go_on = await held(full, model)
    await full.say("/forget spice7.")
    await full.say("/forget confirm")
    await full.sees("Forgotten")
    go_on.set()
    await full.settled()
    assert memory.read_all(full.file.parent) == {"MEMORY.md": "".join(LINES[:7] + LINES[8:])}


async def test_it_goes_on_after_a_crash(full, model):
    go_on = await held(full, model)
    await full.kill()
    go_on.set()
    await full.start()
    await eventually(lambda: full.file.read_text().startswith(CONDENSED))


def test_an_edit_meanwhile_wins(tmp_path):
    (tmp_path / "MEMORY.md").write_text("- tea\n- milk\n")
    assert not facts.condense(tmp_path, "- coffee\n- milk\n", ["- coffee\n"], ["- espresso\n"], date(2027, 1, 5))
    assert memory.read_all(tmp_path) == {"MEMORY.md": "- tea\n- milk\n"}
