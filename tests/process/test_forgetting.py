"""/forget, `baton erase` and `baton prune` leave nothing that an agent can bring back."""

import asyncio
import os
import re
from pathlib import Path

import pytest

from tests.backends.media.samples import pdf, picture
from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_kind, call, hold_until, is_child, next_reply, said, steps, words

pytestmark = pytest.mark.long

SECRET = "The locker code is QX4417"


def scripted(turns, **side_calls):
    """The first word of a message picks the turn."""

    def turn(seen):
        chosen = turns.get("child" if is_child(seen) else re.sub(r"@\w+", "", said(seen)).split()[0], "ok")
        return chosen(seen) if callable(chosen) else chosen

    return by_kind(turn=turn, **side_calls)


def files(baton):
    return {path: path.read_bytes() for path in (baton.folder / ".baton/audiences").rglob("*") if path.is_file()}


def attachments(baton):
    return sorted(path.name.partition("-")[0] for path in files(baton) if path.parent.name == "attachments")


def looking(*keys):
    calls = [
        Call("grep", {"pattern": ".", "path": "scratch"}),
        Call("grep", {"pattern": "."}),
        Call("memory_search", {"query": "locker quokka"}),
        Call("sessions_list", {"messageLimit": 50}),
        Call("cron", {"action": "list"}),
        *(Call("sessions_history", {"sessionKey": key, "includeTools": True, "limit": 200}) for key in keys),
    ]
    return steps(Say(calls=calls), "looked")


async def test_forget_reaches_files_handoffs_jobs_and_worlds(baton, model, slack):
    slack.enforce_rates = False
    olive, bob = slack.person("Olive"), slack.person("Bob")
    dm, world = slack.dm(olive), "agent:main:world:home"
    baton.configure(slack, owner=olive, channel=OPEN, worlds=[{"id": "home", "agentId": "main"}])
    keep = [
        Call("write", {"path": "notes.md", "content": f"milk\n{SECRET}\n"}),
        Call("cron", {"action": "add", "every": "1d", "text": SECRET}),
        Call("sessions_send", {"sessionKey": world, "message": SECRET}),
        Call("sessions_spawn", {"task": "dig"}),
    ]
    turns = {
        "keep": steps(Say(calls=keep), "kept"),
        "child": steps(call("write", path="scratch/found.txt", content=SECRET), SECRET),
        "read": SECRET,
        "look": looking("agent:main:main", world),
    }
    model.script = scripted(turns, writer=f"Buy milk.\n{SECRET}\nSee notes.md")
    await baton.start(slack)
    await ask(baton, slack, dm, olive, "cat", attach=("cat.png", picture(color="blue")))
    documents = [
        ("plain.txt", f"tea\r\n{SECRET}\r\n".encode()),
        ("wide.txt", f"coffee\n{SECRET.upper()}".encode("utf-16")),
        ("paper.pdf", pdf(SECRET)),
        ("other.pdf", pdf("Nothing here")),
    ]
    await ask(baton, slack, dm, olive, "here", attach=documents)
    await ask(baton, slack, dm, olive, "read this", attach=("note.png", picture()))
    await ask(baton, slack, slack.dm(bob), bob, "mine", attach=("bob.txt", b"Bob's locker code is 1"))
    for text in ("keep", "/handoff", "/forget locker code"):
        await ask(baton, slack, dm, olive, text)
    assert "deleted 2 files" in await ask(baton, slack, dm, olive, "/forget confirm")

    assert attachments(baton) == ["bob", "cat", "other", "plain", "wide"]
    left = files(baton).values()
    assert b"tea\r\n[forgotten]\n" in left and b"Bob's locker code is 1" in left and b"milk\n[forgotten]\n" in left
    [(path, text, copies)] = baton.query("select path, text, files from handoff")
    assert "QX4417" not in f"{left}{text}{copies}{Path(path).read_text()}" and "milk" in copies
    await ask(baton, slack, dm, olive, "look")
    assert "QX4417" not in model.requests[-1].text and "coffee" in str(model.requests[-1].results)
    assert len(model.requests[-1].images) == 1
    for text in ("/pickup", "go on"):
        await ask(baton, slack, dm, olive, text)
    assert "QX4417" not in model.requests[-1].text and "Buy milk" in model.requests[-1].text
    await ask(baton, slack, dm, olive, "/handback")

    # A child that is at work writes it down and reports it afterwards.
    go_on = asyncio.Event()
    turns["keep"] = steps(call("sessions_spawn", task="dig"), "started")
    turns["child"] = steps(
        hold_until(go_on, call("write", path="late.txt", content="safe word ZZ99")), "safe word ZZ99"
    )
    await next_reply(slack, dm, slack.say(dm, olive, "keep"))
    await eventually(lambda: model.open_requests)
    await next_reply(slack, dm, slack.command(dm, olive, "forget", "safe word"))
    assert "Forgotten" in await next_reply(slack, dm, slack.command(dm, olive, "forget", "confirm"))
    since = len(model.requests)
    go_on.set()
    await baton.settled()
    await ask(baton, slack, dm, olive, "look")
    assert not any("ZZ99" in seen.text for seen in model.requests[since:])
    assert "ZZ99" not in str(files(baton))


async def test_forget_reaches_the_titles_of_chats(gateway, model, telegram, owner):
    dm, group = telegram.dm(owner), telegram.group()
    telegram._chats[group.chat]["title"] = "Project Falcon"
    model.script = scripted({"list": steps(call("message", to="project"), "listed")})
    gateway.configure(telegram, owner=owner, channel=OPEN)
    await gateway.start(telegram)
    await ask(gateway, telegram, group, owner, "hello", mention=True)
    assert "Falcon" in model.requests[-1].text
    for text in ("/forget falcon", "/forget confirm"):
        await ask(gateway, telegram, group, owner, text)
    await ask(gateway, telegram, group, owner, "again", mention=True)
    assert "Falcon" not in model.requests[-1].text
    await ask(gateway, telegram, dm, owner, "list")
    assert group.chat in (listed := model.requests[-1].results[-1]) and "Falcon" not in listed


async def test_forget_answers_a_script_and_context_tells_of_memory_that_is_left_out(baton):
    baton.configure()
    (memory := baton.folder / ".baton/audiences/owner/main/memory/MEMORY.md").parent.mkdir(parents=True)
    memory.write_text(f"- first\n- padding {words(3000)}\n- last\n")
    shown = await baton.piped("/context", "/forget padding", "/forget confirm", "/context")
    before, _, after = shown.partition("Forgotten")
    assert "MEMORY.md has" in before and "Context:" in after and "MEMORY.md" not in after


async def test_erase_in_a_group_takes_their_files_and_what_retells_them(baton, model, slack):
    slack.enforce_rates = False
    olive, ada, bob, cyd = map(slack.person, ("Olive", "Adalind", "Bob", "Cydney"))
    group, go_on = slack.group(), asyncio.Event()
    baton.configure(slack, owner=olive, channel=OPEN, compaction={"keepRecentTokens": 100})
    thread = await slack.thread(group, bob, "wombat root")
    key = f"agent:main:slack:group:{group.chat}:thread:{thread.thread}"
    turns = {
        "keep": steps(
            call("memory_write", text="Somebody owns a quokka"), call("sessions_spawn", task="x"), "A quokka!"
        ),
        "child": steps(call("write", path="scratch/found.txt", content="quokka"), "quokka found"),
        "who": "Adalind has a quokka.\nBob has a wombat.",
        "open": steps(lambda seen: call("read", path=re.search(r"scratch/\S+/ada-\S+", seen.text)[0]), "Quokka"),
        "look": looking(key),
        "slow": steps(hold_until(go_on, call("memory_search", query="tea")), "done"),
    }
    model.script = scripted(turns, summary="One of them keeps a quokka.", writer="Feed the quokka.")
    await baton.start(slack)
    await ask(
        baton, slack, thread, bob, "wombat question", mention=True, attach=("bob.txt", b"wombat file for Adalind")
    )
    sent = [("ada.txt", b"quokka file"), ("photo.png", picture()), ("long.pdf", pdf(*[f"quokka {words(900)}"] * 12))]
    await ask(baton, slack, thread, ada, "keep my quokka", mention=True, attach=sent)
    await ask(baton, slack, group, cyd, "my numbat is called Fred")
    await ask(baton, slack, thread, bob, "open her file", mention=True)
    await ask(baton, slack, thread, bob, "who has what?", mention=True)
    await ask(baton, slack, thread, bob, f"filler {words(600)}", mention=True)
    for text in ("!compact", "!handoff"):
        await ask(baton, slack, thread, olive, text, mention=True)
    assert baton.query("select 1 from entry where entry like '%keeps a quokka%'") and baton.query(
        "select 1 from handoff"
    )
    await slack.say(thread, bob, "slow", mention=True)
    await eventually(lambda: model.open_requests)

    await baton.cli("erase", f"slack:{ada.id}", "--yes")
    await baton.cli("erase", f"slack:{cyd.id}", "--yes")
    since = len(model.requests)
    go_on.set()
    await baton.settled()
    assert slack.texts(thread)[-1] == "done"
    assert b"wombat file for Adalind" in files(baton).values()
    assert attachments(baton) == ["bob"] and "quokka" not in str(files(baton))
    assert baton.query("select 1 from handoff union all select 1 from chatter where text like '%numbat%'") == []
    await ask(baton, slack, thread, bob, "look", mention=True)
    assert not any("quokka" in seen.text.lower().replace("locker quokka", "") for seen in model.requests[since:])
    assert all(part in model.requests[-1].text for part in ("wombat question", "wombat file", "Bob has a wombat"))


async def test_prune_removes_old_attachments_of_a_chat_in_use(baton, telegram, owner):
    telegram.enforce_rates = False
    baton.configure(telegram, owner=owner)
    await baton.start(telegram)
    for name in ("old.txt", "new.txt"):
        await ask(baton, telegram, telegram.dm(owner), owner, "here", attach=name)
    [old] = (path for path in files(baton) if path.name.startswith("old-"))
    os.utime(old, (0, old.stat().st_mtime - 100 * 86400))
    assert old.name in await baton.cli("prune", "--older-than", "90d", "--yes")
    assert attachments(baton) == ["new"]


@pytest.mark.parametrize("how", ["forget", "forget while at work", "erase"])
async def test_nothing_is_left_in_commands_or_their_tmp(baton, model, telegram, owner, bubblewrap, how):
    telegram.enforce_rates = False
    group, ada, go_on = telegram.group(), telegram.person("Ada"), asyncio.Event()
    baton.configure(telegram, owner=owner, channel=OPEN, defaults={"tools": {"ownerOnly": ["browser"]}})
    keep = call("exec", command=f"echo {SECRET} | tee /tmp/kept", background=True)
    look = steps(call("exec", command="cat /tmp/kept"), call("process", action="list"), "ok")

    def is_kept():
        return any("kept" in files for _, _, files in os.walk(baton.folder / ".baton"))

    model.script = scripted({"keep": steps(keep, "ok"), "slow": hold_until(go_on, "ok"), "look": look})
    await baton.start(telegram)
    await ask(baton, telegram, group, ada, SECRET, mention=True)
    await ask(baton, telegram, group, owner, "keep", mention=True)
    await eventually(is_kept)
    if how == "erase":
        await baton.cli("erase", f"telegram:{ada.id}", "--yes")
    else:
        await ask(baton, telegram, group, owner, "/forget locker code")
        if how == "forget while at work":
            await telegram.say(group, owner, "slow", mention=True)
            await eventually(lambda: model.open_requests)
        await telegram.command(group, owner, "forget", "confirm")
        await telegram.wait_for(group, "Forgotten")
        go_on.set()
    await eventually(lambda: not is_kept())
    await ask(baton, telegram, group, owner, "look", mention=True)
    assert "QX4417" not in model.requests[-1].text and model.requests[-1].results[-1] == "No background commands."


async def test_erase_spares_the_lines_of_a_namesake(baton, model, telegram, owner):
    telegram.enforce_rates = False
    erased, spared, group = telegram.person("Alex"), telegram.person("Alex"), telegram.group()
    baton.configure(telegram, owner=owner, channel=OPEN)
    model.script = lambda _: "ok"
    await baton.start(telegram)
    await ask(baton, telegram, group, spared, "a quoted\nwombat")
    await ask(baton, telegram, group, erased, "a quoted quokka")
    await ask(baton, telegram, group, owner, "hi", mention=True)
    await ask(baton, telegram, group, erased, "a waiting quokka")
    await ask(baton, telegram, group, spared, "a waiting wombat")
    await baton.cli("erase", f"telegram:{erased.id}", "--yes")
    await ask(baton, telegram, group, owner, "hi", mention=True)
    assert [model.requests[-1].text.count(word) for word in ("quokka", "wombat")] == [0, 2]
