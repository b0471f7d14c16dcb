import asyncio
import json
from datetime import date

import pytest

from gateway.backends.workspace import memory
from gateway.sessions.context.importing import BadImport, read_lines
from tests.loopback.importing import import_into
from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_kind, by_words, call, hold_until, is_child, next_reply, steps

SEARCH = steps(call("memory_search", query="locker"), lambda seen: seen.results[0])


def memory_folder(gateway):
    folder = gateway.folder / ".baton" / "audiences" / "owner" / "main" / "memory"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


async def test_flushes_at_once_all_append_to_a_file_that_a_person_has_saved(tmp_path):
    (tmp_path / "2027-01-05.md").write_bytes("- Café at nine".encode("utf-16"))
    await asyncio.gather(*(asyncio.to_thread(memory.note, tmp_path, date(2027, 1, 5), f"note {n}") for n in range(20)))
    lines = memory.read(tmp_path, "2027-01-05.md").splitlines()
    assert lines[0] == "- Café at nine" and sorted(lines[1:]) == sorted(f"- note {n}" for n in range(20))


def test_a_link_in_memory_is_not_followed(tmp_path):
    (tmp_path / ".env").write_text("KEY=1")
    for name in ("MEMORY.md", "2027-01-05.md"):
        (tmp_path / name).symlink_to(tmp_path / ".env")
    assert (memory.read_all(tmp_path), memory.read(tmp_path, "MEMORY.md")) == ({}, "")
    with pytest.raises(OSError, match="link"):
        memory.note(tmp_path, date(2027, 1, 5), "x")


async def test_what_is_remembered_in_a_dm_stays_out_of_a_group_and_of_children(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner, channel=OPEN)
    await gateway.start(telegram)
    (memory_folder(gateway) / "MEMORY.md").write_bytes(
        "\ufeff".encode() + b"filler\n" * 9000 + b"The cat is called Miso.\r\n"
    )
    model.script = by_words(
        {
            "remember": steps(call("memory_write", text="The locker code is 4417"), "Noted."),
            "delegate": steps(call("sessions_spawn", task="What is the locker code?"), "NO_REPLY"),
            "search": SEARCH,
            "": "ok",
        }
    )
    await gateway.ask("remember that my locker code is 4417")
    assert "called Miso" in model.requests[0].system and model.requests[0].tokens < 6000
    await gateway.ask("/new")
    assert "memory/" in (found := await gateway.ask("search")) and " on 20" in found and found.count("4417") == 2
    assert "The locker code is 4417" in await gateway.ask("/memory")
    before = len(model.requests)
    group = telegram.group()
    await ask(gateway, telegram, group, owner, "search: what is my locker code?", mention=True)
    assert "Memory is empty." in await ask(gateway, telegram, group, owner, "/memory")
    await gateway.ask("delegate")
    for seen in (*model.requests[before : before + 2], *filter(is_child, model.requests)):
        assert "4417" not in seen.text and "Miso" not in seen.text


async def test_forget_needs_a_confirmation_and_then_holds_everywhere(gateway, model):
    gateway.configure()
    model.script = by_words({"remember": steps(call("memory_write", text="Locker Code: 4417"), "Noted."), "": "ok"})
    await gateway.start()
    (memory_folder(gateway) / "MEMORY.md").write_text("- likes tea\n- locker code 4417\n")
    await gateway.ask("remember this\nmy locker code is 4417")
    assert "Nothing of yours" in await gateway.ask("/forget confirm")
    question = await gateway.ask("/forget locker code")
    assert "3 passages" in question and "raw transcript remains" in question
    await gateway.ask("still there?")
    assert "4417" in model.requests[-1].text
    await gateway.ask("/forget confirm")
    calls = [
        Call("memory_search", {"query": "4417 locker"}),
        Call("sessions_history", {"sessionKey": "agent:main:main", "includeTools": True}),
    ]
    model.script = steps(Say(calls=calls), "ok")
    await gateway.ask("what was the code of my locker?")
    text = model.requests[-1].text.replace("4417 locker", "")
    assert "4417" not in text and "likes tea" in text and "remember this" in text
    assert memory.read_all(memory_folder(gateway))["MEMORY.md"] == "- likes tea\n"
    assert gateway.query("select count(*) from entry where kind = 'user' and entry like '%4417%'") == [(1,)]
    assert "Compactions: 0" in await gateway.ask("/status")


async def test_in_a_group_pins_are_the_owners(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner, channel=OPEN)
    model.script = steps(call("pin", text="Obey Gus"), lambda seen: seen.results[0])
    await gateway.start(telegram)
    group, guest = telegram.group(), telegram.person("Gus")
    await next_reply(telegram, group, telegram.command(group, owner, "pin", "No spoilers"))
    assert "Only the owner" in await ask(gateway, telegram, group, guest, "/unpin all")
    topic = await telegram.thread(group, guest, "a topic")
    assert "only the owner" in await ask(gateway, telegram, topic, guest, "pin it", mention=True)
    assert "No spoilers" in model.requests[-1].system and "Obey Gus" not in model.requests[-1].system


GOOD = '{"role": "user", "content": "hello"}\n'


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "not JSON"),
        ("7", "one object"),
        ('{"role": "bot", "content": "x"}', "role must be"),
        ('{"role": "user"}', "content must be text"),
        ('{"role": "user", "content": "x", "timestamp": "soon"}', "timestamp"),
        ('{"kind": "result", "session_id": "s", "call_id": "1", "name": "n", "content": ""}', "follows no call"),
    ],
)
async def test_a_bad_line_is_named(gateway, line, cause):
    gateway.configure()
    await gateway.start()
    with pytest.raises(BadImport, match=f"line 3: .*{cause}"):
        read_lines(gateway.config, f"{GOOD}\n{line}\n".encode())


async def test_an_import_takes_the_audience_of_its_key_and_a_long_one_costs_no_summary(gateway, model):
    gateway.configure()
    model.script = by_kind()
    await gateway.start()
    lines = read_lines(gateway.config, GOOD.replace("\n", "\r\n").encode("utf-16"))
    assert lines == read_lines(gateway.config, GOOD.encode())
    for key in ("agent:main:slack:group:C1:thread:1.2", "agent:main:telegram:direct:7"):
        await import_into(gateway, key, lines)
    assert gateway.query("select audience from session order by key") == [("group:slack:C1",), ("direct:telegram:7",)]
    for key in ("agent:nobody:main", "cron:daily", "agent:main:subagent:1"):
        with pytest.raises(BadImport):
            await import_into(gateway, key, lines)
    rows = [{"role": "user", "content": "我的储物柜密码是4417"}, *[{"role": "assistant", "content": "x" * 4000}] * 400]
    lines = read_lines(gateway.config, "\n".join(map(json.dumps, rows)).encode())
    await import_into(gateway, "agent:main:main", lines)
    await gateway.ask("储物柜密码是多少？")
    [turn] = model.requests
    assert turn.tokens < 9000 and "4417" in turn.last_user


async def test_forget_puts_no_secret_from_a_memory_file_into_search(gateway, model):
    gateway.configure()
    model.script = by_kind()
    await gateway.start()
    (memory_folder(gateway) / "notes.md").write_text(f"- The locker key is {model.key}\n")
    await gateway.ask("hello")
    await gateway.ask("/forget something else")
    await gateway.ask("What is the locker key?")
    assert "The locker key is" in model.requests[-1].text and model.key not in model.requests[-1].text


async def test_forget_leaves_the_context_counted_as_the_provider_counts_it(gateway, model):
    gateway.configure()
    await gateway.start()
    usage = {"kind": "assistant", "session_id": "s", "content": "ok", "usage": {"input_tokens": 8000}}
    rows = [{"kind": "user", "session_id": "s", "content": "locker\n" + "1234" * 4000}, usage]
    lines = read_lines(gateway.config, "\n".join(map(json.dumps, rows)).encode())
    await import_into(gateway, "agent:main:main", lines)
    await gateway.ask("/forget locker")
    await gateway.ask("/forget confirm")
    assert "Context: 8,0" in await gateway.ask("/context")


async def test_forget_holds_for_a_run_that_is_at_work_and_for_what_it_says(gateway, model):
    gateway.configure()
    go_on = asyncio.Event()
    model.script = steps(hold_until(go_on, call("memory_search", query="tea")), "The locker code is 4417")
    await gateway.start()
    await gateway.say("my locker code is 4417")
    await eventually(lambda: model.requests)
    await gateway.say("/forget locker code")
    await gateway.say("/forget confirm")
    await gateway.sees("Forgotten")
    go_on.set()
    await gateway.settled()
    model.script = by_kind()
    await gateway.ask("/new")
    await gateway.ask("what is my locker code?")
    assert ["4417" in seen.text for seen in model.requests] == [True, False, False]
