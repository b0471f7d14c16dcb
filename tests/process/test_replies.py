"""What a chat is sent of a run's words: all of them, in order, once, and no flood."""

import asyncio

import pytest

from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_words, call, echo, hold_until, never, steps
from tests.process.test_job_outages import hook_for, post

pytestmark = pytest.mark.long

PLAN = "Here is your plan: run on Monday, and swim on Friday."
SAVE = Call("write", {"path": "plan.md", "content": "run, swim"})


def lines(characters):
    return "\n\n".join(f"line {number:05} " + "x" * 87 for number in range(characters // 100))


async def test_text_beside_a_call_arrives_once_across_a_kill(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner)
    model.script = steps(Say("Let me look.", [Call("list")]), Say(PLAN, [SAVE]), never)
    await baton.start(telegram)
    await telegram.say(dm := telegram.dm(owner), owner, "plan my week")
    await telegram.wait_for(dm, PLAN)
    await baton.settled(outbox_only=True)
    await eventually(lambda: len(model.requests) == 3)
    await baton.kill()
    model.script = lambda _: "Saved."
    await baton.start(telegram)
    await baton.settled()
    assert telegram.texts() == [PLAN, "Saved."]
    model.script = steps(Say(PLAN, [SAVE]), "Saved.")
    assert (await baton.cli("chat", "-m", "again")).split() == [*PLAN.split(), "Saved."]


async def test_a_file_stands_before_the_answer_that_follows_it(baton, model, platforms):
    baton.configure(*platforms, channel=OPEN, owner=["telegram:1"])
    await baton.start(*platforms)
    for platform in platforms:
        previewed = asyncio.Event()
        remark = Say("Let me look for it now", [Call("list")])
        model.script = steps(
            remark, hold_until(previewed, Say(calls=[SAVE])), call("send_file", path="plan.md"), "There."
        )
        await platform.say(dm := platform.dm(pat := platform.person("Pat")), pat, "send it")
        await eventually(lambda: platform.messages(dm) or getattr(platform, "drafts", ()))  # noqa: B023
        previewed.set()
        await baton.settled()
        assert [each.file[0] if each.file else each.text for each in platform.messages(dm)] == ["plan.md", "There."]


async def test_a_long_reply_ends_in_a_file(baton, model, platforms):
    huge = lines(200_000)
    model.script = by_words({"huge": f"{huge} {model.key}", "long": lines(10_000)})
    baton.configure(*platforms, channel=OPEN, owner=["telegram:1"])
    await baton.start(*platforms)
    chats = []
    for platform in platforms:
        for words in ("huge", "long"):
            await platform.say(dm := platform.dm(pat := platform.person(words)), pat, words)
            chats.append((platform, dm, words))
    await baton.arrived(6)
    await baton.settled(90)
    for platform, dm, words in chats:
        shown = platform.messages(dm)
        if words == "huge":
            assert len(shown) == 10 and shown[-1].file == ("full-reply.md", f"{huge} [secret]".encode())
        else:
            assert "".join(each.text for each in shown).count("line") == 100 and not any(each.file for each in shown)


async def test_stop_drops_the_parts_that_wait(baton, model, telegram, owner):
    model.script = lambda _: lines(38_000)
    baton.configure(telegram, owner=owner, channel=OPEN | {"streaming": False})
    await baton.start(telegram)
    group, ann, bob = telegram.group(), telegram.person("Ann"), telegram.person("Bob")
    await telegram.say(group, ann, "write", mention=True)
    await telegram.wait_for(group, "line 00000")
    await telegram.command(group, bob, "stop")
    await baton.arrived(2)
    assert baton.query("select 1 from outbox where dropped") == []
    await telegram.command(group, ann, "stop")
    await baton.settled()
    assert len(telegram.texts()) < 10 and telegram.texts()[-1] == "Stopped, and left out the rest of my reply."


@pytest.mark.parametrize("source", ["job", "hook"])
async def test_stop_drops_a_reply_that_a_job_or_hook_has_begun(baton, model, telegram, owner, source):
    dm = telegram.dm(ada := telegram.person("Ada"))
    baton.configure(telegram, owner=owner, channel=OPEN | {"streaming": False}, **hook_for(dm))
    schedule = steps(call("cron", action="add", at="1s", message="Report"), "ok")
    model.script = by_words({"schedule it": schedule, "": lines(38_000)})
    await baton.start(telegram)
    await (telegram.say(dm, ada, "schedule it") if source == "job" else post(baton, "build"))
    await telegram.wait_for(dm, "line 00000")
    await ask(baton, telegram, dm, ada, "/stop")
    assert len(telegram.texts()) < 10 and telegram.texts()[-1] == "Stopped, and left out the rest of my reply."


@pytest.mark.parametrize("jump", [-2 * 3600, 60 * 3600], ids=["set back", "slept"])
async def test_a_waiting_reply_outlasts_a_jump_of_the_clock(baton, model, telegram, owner, jump):
    def attempts():
        return baton.query("select coalesce(sum(attempts), 0) from outbox")[0][0]

    model.script = echo
    baton.configure(telegram, owner=owner, channel={"streaming": False})
    baton.set_clock(0)
    await baton.start(telegram)
    telegram.fail_sends_with = 502
    await telegram.say(dm := telegram.dm(owner), owner, "hello")
    await eventually(attempts)
    before = attempts()
    baton.set_clock(jump)
    await eventually(lambda: attempts() > before + 1)
    await baton.stop()
    baton.set_clock(2 * jump)
    telegram.fail_sends_with = None
    await baton.start(telegram)
    await baton.settled()
    assert await ask(baton, telegram, dm, owner, "again") == "echo: again"
    assert telegram.texts() == ["echo: hello", "echo: again"]


async def test_a_lease_from_before_the_clock_was_set_back_does_not_hold_up_replies(baton, telegram, owner, postgres):
    baton.database = postgres.new_database()
    baton.configure(telegram, owner=owner)
    await baton.cli("outbox", "list")
    baton.query("insert into lease values ('leader', 'gone', now() + interval '2 hours')")
    await baton.start(telegram)
    assert await ask(baton, telegram, telegram.dm(owner), owner, "hello") == "echo: hello"
