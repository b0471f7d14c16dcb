import json
import random
import re

import pytest

from gateway.sessions.context.importing import read_lines
from tests.loopback.importing import import_into
from tests.loopback.model import Call, Fail, Say
from tests.process.scripts import by_kind, call, is_child, kind_of, requests_of, said, steps, words

pytestmark = pytest.mark.long

MAIN = "agent:main:main"


async def history(gateway, turns, tokens):
    rows = [{"role": ("user", "assistant")[n % 2], "content": f"turn{n} {words(tokens)}"} for n in range(turns)]
    lines = read_lines(gateway.config, "\n".join(map(json.dumps, rows)).encode())
    await import_into(gateway, MAIN, lines)


def compactions(gateway):
    return [json.loads(row[0]) for row in gateway.query("select entry from entry where kind = 'compaction'")]


@pytest.mark.timeout(400)
@pytest.mark.timeout(600)  # on PostgreSQL and a busy machine, it comes close to the usual limit
async def test_a_500_turn_chat_in_a_12k_window_keeps_its_first_pin_and_recalls_its_first_turn(gateway, model):
    model.context_window = 12_000
    gateway.configure()
    model.script = by_kind(turn=words(20, "fine"))
    await gateway.start()
    await gateway.ask("/pin Ask before you delete")
    await gateway.ask("My locker code is 4417.")
    for number in range(499):
        await gateway.say(f"Note {number}: {words(12, f'n{number}x')}")
        await gateway.terminal.has_shown(number + 3)
    await gateway.ask("What was my locker code?")
    turns = requests_of(model, "turn")
    assert len(turns) == 501 and all("- Ask before you delete" in seen.system for seen in turns)
    assert "4417" in turns[-1].last_user and "4417" not in turns[-2].text
    count = len(compactions(gateway))
    assert 3 <= count <= 12 and len(requests_of(model, "flush")) in (count, count + 1)
    assert f"Compactions: {count}" in await gateway.ask("/status")
    assert re.search(r"Summary: \d\d.*to the next compaction, at 9,000", await gateway.ask("/context"), re.DOTALL)
    assert all(seen.tools == [] for seen in requests_of(model, "summary"))
    assert gateway.query("select count(*) from entry where kind = 'user'") == [(501,)]


@pytest.mark.parametrize("seed", range(2))
async def test_every_request_of_a_random_conversation_fits_and_holds_the_request_and_the_pins(gateway, model, seed):
    chance = random.Random(seed)
    model.context_window = chance.randrange(7000, 20_000)
    (gateway.folder / "work").mkdir()
    for size in (10, 800, 9000):
        (gateway.folder / "work" / f"{size}.txt").write_text(words(size).replace("0 ", "0\n"))
    gateway.configure(defaults={"workspace": "work"})

    def turn(seen):
        assert all(f"rule {n}" in seen.system for n in range(pinned))
        assert request in seen.text or (len(request) > 8000 and "scratch/text-" in seen.text)
        if chance.random() < 0.5:
            return words(chance.choice([2, 300]))
        reads = [{"path": f"{chance.choice([10, 800, 9000])}.txt", "offset": chance.randrange(1, 99)} for _ in range(4)]
        return Say(calls=[Call("read", arguments) for arguments in reads[: chance.randint(1, 4)]])

    model.script = by_kind(turn=turn, summary=lambda seen: chance.choice([words(100), words(5000), "", Fail(400)]))
    await gateway.start()
    pinned = 0
    for number in range(16):
        if chance.random() < 0.3:
            await gateway.ask(f"/pin rule {pinned}")
            pinned += 1
        request = f"request {number} " + words(chance.choice([2, 50, 1000, 30_000]))
        await gateway.ask(request)
    assert compactions(gateway) and gateway.query("select distinct outcome from run") == [("ok",)]


async def test_history_too_large_for_the_summariser_goes_in_pieces(gateway, model):
    small = model.settings(name="small") | {"contextWindow": 131_000}
    gateway.configure(models={"small": small}, compaction={"model": "small", "memoryFlush": {"enabled": False}})
    model.script = by_kind(summary=lambda seen: f"summary {len(model.requests)}")
    await gateway.start()
    await history(gateway, 200, 1025)
    assert await gateway.ask("hello") == "ok"
    *pieces, turn = model.requests
    assert len(pieces) == 3 and all(seen.model == "small" and seen.tokens < 131_000 for seen in pieces)
    assert "summary 2" in pieces[2].text and "summary 3" in turn.text and turn.tokens < 15_000
    assert all(f"turn{n} " in "".join(seen.text for seen in model.requests) for n in range(200))


async def test_one_long_run_gets_every_compaction_it_needs_with_its_files_and_children(gateway, model):
    model.context_window = 8000
    gateway.configure(defaults={"limits": {"maxSteps": 40}})
    counter = iter(range(30))

    def turn(seen):
        if (step := next(counter, None)) is None:
            return "finished"
        if step == 0:
            return call("agent_spawn", tasks=[{"task": "x", "label": "the later work"}], start=False)
        return Say(words(700), calls=[Call("write", {"path": f"part{step}.txt", "content": "x"})])

    model.script = by_kind(turn=turn)
    await gateway.start()
    assert await gateway.ask("Write all the parts, please") == f"{words(700)}\nfinished"
    last = model.requests[-1].text
    assert len(compactions(gateway)) >= 4
    assert all(each in last for each in ("Write all the parts, please", "part1.txt", "the later work", "THE SUMMARY"))


async def test_old_tool_output_is_trimmed_to_a_pointer_without_a_summary(gateway, model):
    model.context_window = 16_000
    (gateway.folder / "work").mkdir()
    (gateway.folder / "work" / "log.txt").write_text(words(2400).replace("0 ", "0\n"))
    gateway.configure(defaults={"workspace": "work"})
    model.script = by_kind(turn=steps(call("read", path="log.txt"), "read it"))
    await gateway.start()
    for number in range(5):
        await gateway.ask(f"question {number}")
    assert [each["how"] for each in compactions(gateway)] == ["trim"] and requests_of(model, "summary") == []
    assert "question 0" in model.requests[-1].text
    path = re.search(r"scratch/text-\w+.txt", model.requests[-1].text)[0]
    model.script = by_kind(turn=steps(call("read", path=path, limit=1), lambda seen: seen.results[0]))
    assert (await gateway.ask("look it up")).startswith("word100")


@pytest.mark.parametrize("failure", [Fail(400), ""])
async def test_a_digest_stands_in_for_a_failed_summary_and_a_summary_starts_no_run(gateway, model, failure):
    gateway.configure()
    model.script = by_kind(summary=failure, flush=failure)
    await gateway.start()
    assert await gateway.ask("/compact") == "There is nothing to compact yet."
    await history(gateway, 40, 100)
    assert "excerpts stand in" in await gateway.ask("/compact the budget")
    assert [kind_of(seen) for seen in model.requests] == ["flush", *["summary"] * (1 if failure else 3)]
    assert "focus on: the budget" in model.requests[-1].system
    await gateway.ask("hello")
    assert "turn0 " in model.requests[-1].messages[0].text and "is done" in model.requests[-1].messages[0].text


async def test_an_overflow_compacts_and_retries_when_the_window_is_not_what_was_said(gateway, model):
    gateway.configure()
    model.context_window = 9000
    model.script = by_kind()
    await gateway.start()
    await history(gateway, 100, 400)
    assert await gateway.ask("the live request") == "ok"
    assert said(model.requests[-1]) == "the live request" and model.refusals
    model.context_window = 100
    assert "/new" in await gateway.ask("nothing fits this")
    assert len(model.refusals) < 60
    model.refusals.clear()


async def test_with_compaction_off_only_the_command_compacts(gateway, model):
    model.context_window = 8000
    gateway.configure(compaction={"enabled": False})
    model.script = by_kind()
    await gateway.start()
    await history(gateway, 20, 400)
    assert "/compact" in await gateway.ask("hello") and model.requests == []
    model.refusals.clear()
    await gateway.ask("/compact")
    assert await gateway.ask("hello") == "ok"


async def test_a_step_past_both_thresholds_flushes_first_for_an_agent_that_may_not_write(gateway, model):
    model.context_window = 20_000
    gateway.configure(defaults={"tools": {"allow": ["read"]}})
    notes = [Call("memory_write", {"text": "Likes tea"}), Call("write", {"path": "x", "content": ""})]
    model.script = by_kind(flush=Say("Saving that.", calls=notes))
    await gateway.start()
    await history(gateway, 40, 400)
    assert await gateway.ask("hello") == "ok"
    kinds = [kind_of(seen) for seen in model.requests]
    assert kinds == sorted(kinds) and kinds[0] == "flush"
    assert model.requests[0].tools == ["memory_write"] and "turn0 word100" in model.requests[0].text
    [file] = (path for path in (gateway.folder / ".baton" / "audiences").rglob("*") if path.is_file())
    assert re.fullmatch(r"\d{4}-\d\d-\d\d.md", file.name) and file.read_text() == "- Likes tea\n"


async def test_pins_go_into_children_and_have_a_limit(gateway, model):
    gateway.configure()
    parent = steps(call("pin", text="Use metric units"), call("sessions_spawn", task="measure"), "NO_REPLY")
    model.script = lambda seen: "done" if is_child(seen) else parent(seen)
    await gateway.start()
    await gateway.ask("always use metric")
    assert "Use metric units" in next(filter(is_child, model.requests)).system
    assert "800 tokens" in await gateway.ask("/pin " + words(900))
    await gateway.ask("/pin Be brief")
    await gateway.ask("/new")
    assert await gateway.ask("/pins") == "1. Use metric units\n2. Be brief"
    assert await gateway.ask("/unpin 1") == "Unpinned: Use metric units"
    assert await gateway.ask("/unpin brief") == "Unpinned: Be brief"
