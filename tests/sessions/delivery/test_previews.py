"""Previews and uploads: the answer notifies, waits for neither, and is all that stays."""

import asyncio
from contextlib import closing

import pytest

from channels.types import Address, File
from gateway.sessions.delivery.preview import Preview
from gateway.sessions.delivery.sender import OutboxSender
from gateway.store import outbox
from gateway.store.database import Store
from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.loopback.slack_api import ApiError
from tests.process.scripts import OPEN, by_words, call, echo, hold_until, is_child, never, steps

pytestmark = pytest.mark.long

WORDS = "one word after another " * 6 + "and the end."
SLOWLY = Say(WORDS, chunk_size=15, chunk_delay=0.25)
ENDLESS = Say("on and on " * 500, chunk_size=15, chunk_delay=0.25)


def hold(server, method):
    """Keep a method's requests waiting. Returns an event that lets them go, and the list of those that came."""
    release, came, serve = asyncio.Event(), [], getattr(server, method)

    async def held(arguments):
        came.append(arguments)
        await release.wait()
        return await serve(arguments)

    setattr(server, method, held)
    return release, came


def shown_in(platform, place):
    return [each for each in platform.shown if each.chat == place.chat]


def texts_in(platform, place):
    return [each.text for each in shown_in(platform, place) if not each.deleted]


async def start(gateway, *platforms, **settings):
    gateway.configure(*platforms, channel=OPEN, owner=["telegram:1"], maxConcurrentRuns=50, **settings)
    await gateway.start(*platforms)


async def ask_anew(platform, text, *, direct=False):
    person = platform.person("Pat")
    place = platform.dm(person) if direct else platform.group()
    await platform.say(place, person, text, mention=not direct)
    return place, person


async def test_the_answer_is_a_new_message_or_a_finished_stream(gateway, model, platforms):
    telegram, slack, _ = platforms
    model.script = lambda _: SLOWLY
    await start(gateway, *platforms)
    chats = {(each, direct): (await ask_anew(each, "go", direct=direct))[0] for each in platforms for direct in (0, 1)}
    await gateway.arrived(6)
    await gateway.settled()
    for (platform, _), place in chats.items():
        assert texts_in(platform, place) == [WORDS] and platform.refusals == []
    [stream] = shown_in(slack, chats.pop((slack, 0)))
    assert len(stream.versions) > 1 and slack.api.streams == {}
    [after_drafts] = shown_in(telegram, chats.pop((telegram, 1)))
    assert telegram.drafts and after_drafts.versions == [WORDS]
    for (platform, _), place in chats.items():
        preview, answer = shown_in(platform, place)
        assert preview.deleted and answer.versions == [WORDS]
    assert [each.deleted for each in telegram.silent] == [True]


async def test_no_preview_outlasts_a_stop_or_silence(gateway, model, platforms):
    previewed = asyncio.Event()
    hush = steps(Say("Let me look at it first", [Call("list")]), hold_until(previewed, "NO_REPLY"))
    model.script = by_words({"hush": hush, "": ENDLESS})
    await start(gateway, *platforms)
    chats = [(each, words, *await ask_anew(each, words)) for each in platforms for words in ("hush", "go on")]
    await eventually(lambda: all(shown_in(platform, place) for platform, _, place, _ in chats))
    previewed.set()
    for platform, words, place, person in chats:
        if words != "hush":
            await platform.command(place, person, "stop")
    await gateway.arrived(9)
    await gateway.settled()
    assert [each.texts() for each in platforms] == [["Stopped."]] * 3


@pytest.mark.parametrize(
    ("method", "direct"),
    [
        ("_chat_update", True),
        ("_chat_delete", True),
        ("_chat_startStream", False),
        ("_chat_appendStream", False),
    ],
)
async def test_an_answer_waits_for_no_request_about_its_preview(gateway, model, slack, method, direct):
    release, came = hold(slack.api, method)
    model.script = lambda _: Say(WORDS, chunk_size=15, chunk_delay=0.35)
    await start(gateway, slack)
    place, person = await ask_anew(slack, "go", direct=direct)
    await eventually(lambda: came and WORDS in texts_in(slack, place))
    model.script = echo
    await slack.say(place, person, "more", mention=not direct)
    await eventually(lambda: any(text.startswith("echo") for text in texts_in(slack, place)))
    release.set()
    await gateway.settled()
    assert len(texts_in(slack, place)) == 2 and texts_in(slack, place)[0] == WORDS and slack.api.streams == {}


async def test_previews_are_skipped_where_the_allowance_could_not_end_them(gateway, model, slack):
    model.script = lambda _: SLOWLY
    await start(gateway, slack)
    for _ in range(25):
        await ask_anew(slack, "go")
    await gateway.arrived(25)
    await gateway.settled()
    assert slack.texts() == [WORDS] * 25 and slack.refusals == []
    assert 0 < sum(method == "chat.startStream" for method, _ in slack.api.calls) <= 10


@pytest.mark.parametrize("fault", ["lost start", "lost end", "no room to end"])
async def test_a_stream_that_meets_a_fault_leaves_one_answer(gateway, model, slack, fault):
    def intercept(method, _arguments):
        if method == ("chat.startStream" if fault == "lost start" else "chat.stopStream"):
            slack.api.intercept = None
            if fault == "no room to end":
                raise ApiError("ratelimited", after=1)
            slack.lose_receipts = 1

    slack.api.intercept, model.script = intercept, lambda _: SLOWLY
    await start(gateway, slack)
    await ask_anew(slack, "go")
    await gateway.arrived(1)
    await gateway.settled()
    assert (slack.texts(), slack.api.streams, slack.api.intercept) == ([WORDS], {}, None)


async def test_a_progress_message_that_ends_while_it_is_first_sent_shows_once(tmp_path, slack):
    (release, came), address = hold(slack.api, "_chat_postMessage"), Address("slack", slack.group().chat)
    with closing(Store(tmp_path)) as store:
        sender = OutboxSender(store, {"slack": slack.adapter("slack")}, str)
        await store.write(outbox.open_draft, "progress:1", address)
        showing = asyncio.create_task(Preview(sender, "progress:1", address).show("Working"))
        await eventually(lambda: came)
        await store.write(outbox.post, "progress:1", address, "Worked")
        await asyncio.sleep(0.3)
        release.set()
        await asyncio.gather(showing, sender.close(20))
    assert [each.versions for each in slack.shown] == [["Working", "Worked"]]


async def test_a_call_that_gives_way_takes_its_preview_with_it(gateway, model, slack):
    may_answer = asyncio.Event()
    model.script = by_words({"corrected": hold_until(may_answer, "Done."), "": ENDLESS})
    await start(gateway, slack)
    asked = await slack.say(dm := slack.dm(pat := slack.person("Pat")), pat, "go")
    preview = await slack.wait_for(dm, "on and on")
    await slack.edit(dm, pat, asked, "corrected")
    await eventually(lambda: preview.deleted)
    may_answer.set()
    await gateway.settled()
    assert slack.texts() == ["Done."]


async def test_each_answer_and_late_result_replies_to_its_own_question(gateway, model, telegram):
    child_may_end = asyncio.Event()
    asked = by_words({"delegate": steps(call("sessions_spawn", task="dig"), "On it."), "": echo})
    model.script = lambda seen: hold_until(child_may_end, "Dug it up.")(seen) if is_child(seen) else asked(seen)
    telegram.enforce_rates = False
    await start(gateway, telegram)
    group, ann, bob = telegram.group(), telegram.person("Ann"), telegram.person("Bob")
    anns, bobs = [await telegram.say(group, *each, mention=True) for each in ((ann, "delegate"), (bob, "hello"))]
    await telegram.say(dm := telegram.dm(ann), ann, "in private")
    await telegram.wait_for(group, "echo")
    child_may_end.set()
    await telegram.wait_for(group, "Dug it up.")

    def replied_to(place):
        replies = (telegram.sent[each.chat, each.id].get("reply_to_message") for each in telegram.messages(place))
        return [reply and str(reply["message_id"]) for reply in replies]

    assert (replied_to(group), replied_to(dm)) == ([anns, bobs, anns], [None])


async def test_texts_pass_a_slow_upload_in_their_order(gateway, model, slack):
    release, came = hold(slack.api, "_files_completeUploadExternal")
    slack.enforce_rates, model.script = False, never
    await start(gateway, slack)
    address = Address("slack", slack.group().chat)
    for name in ("a.bin", "first", "b.bin", "second"):
        file = File(name, b"bytes") if "." in name else None
        await gateway.store.write(outbox.post, name, address, "" if file else name, file=file)
    await eventually(lambda: slack.texts() == ["first", "second"])
    release.set()
    await gateway.settled()
    assert [each.file[0] for each in slack.messages()[2:]] == ["a.bin", "b.bin"] and len(came) == 2


async def test_why_names_a_file_that_was_given_up(gateway, model, slack):
    def intercept(method, _arguments):
        if method == "files.getUploadURLExternal":
            raise ApiError("file_uploads_disabled")

    model.script = steps(call("write", path="a.txt", content="x"), call("send_file", path="a.txt"), "There.")
    slack.api.intercept = intercept
    await start(gateway, slack)
    await ask_anew(slack, "send it", direct=True)
    await gateway.arrived(1)
    await gateway.settled()
    why = await gateway.cli("why")
    assert slack.texts() == ["There."] and "given up" in why and "file_uploads_disabled" in why
