"""What people do on Telegram, from the update to the model's request and back, through the real process."""

import asyncio
import io

import pytest
from PIL import Image

from tests.loopback.model import Say
from tests.loopback.platform import eventually
from tests.loopback.telegram import ANONYMOUS
from tests.loopback.telegram_checks import ApiError
from tests.process.scripts import OPEN, ask, by_words, call, echo, hold_until, steps

pytestmark = pytest.mark.long

SLOW = Say("A slow answer that takes a while to write. " * 3 + "The end.", chunk_size=10, chunk_delay=0.2)
TABLE = "![chart](https://example.com/a.png)\n\n| Item | Crates |\n|---|---|\n| quince | 4107 |"


@pytest.fixture
def start(baton, telegram, owner):
    async def start(channel=OPEN, **settings):
        telegram.enforce_rates = False
        baton.configure(telegram, owner=owner, channel=channel, **settings)
        await baton.start(telegram)

    return start


@pytest.fixture
def settled(baton, telegram):
    async def settled():
        await eventually(lambda: not telegram.updates)
        await baton.settled()

    return settled


async def test_what_people_send_reaches_the_model_with_no_complaint(start, settled, baton, model, telegram, owner):
    model.script = lambda _: "ok"
    await start()
    dm, group, ada = telegram.dm(owner), telegram.group(), telegram.person("Ada")
    sticker = {"file_id": "s", "file_unique_id": "s", "is_animated": True, "is_video": False, "emoji": "🦀"}
    link = {"type": "paragraph", "text": ["See ", {"type": "url", "text": "this", "url": "https://example.com/x"}]}
    table = {"type": "table", "cells": [[{"text": "Notes"}, {"text": "Crates"}], [{}, {"text": "4107"}]]}
    struck = [{"type": "strikethrough", "offset": 12, "length": 6}]
    telegram.errors["getFile"] = [ApiError("Bad Request: wrong file_id or the file is temporarily unavailable")]
    cases = [
        ({"location": {"latitude": 52.52, "longitude": 13.405, "live_period": 900}}, ["52.52, 13.405"]),
        ({"sticker": sticker}, ["🦀"]),
        ({"rich_message": {"blocks": [link, table]}}, ["https://example.com/x", "| Notes | Crates |", "|  | 4107 |"]),
        ({"text": "Book it for Monday Friday", "entities": struck}, ["~~Monday~~ Friday"]),
        (telegram.media("note.txt", b"a medlar", "text/plain"), ["a medlar"]),
    ]
    sent = []
    for fields, expected in cases:
        sent.append(telegram.post(dm, owner, **fields)["message_id"])
        await settled()
        assert [words for words in expected if words not in model.requests[-1].last_user] == []
    await telegram.edit(dm, owner, sent[0], location={"latitude": 53, "longitude": 13, "live_period": 900})
    await settled()
    assert telegram.texts(dm) == ["ok"] * len(cases) == ["ok"] * len(model.requests)

    hers = await telegram.say(group, ada, "", attach=("list.txt", b"damsons"))
    assert await ask(baton, telegram, group, owner, "what is in it?", mention=True, reply_to=hers) == "ok"
    assert "damsons" in model.requests[-1].last_user


async def test_parts_and_edits_make_one_request(start, settled, model, telegram, owner):
    await start()
    piece, ada = "start " + "word " * 810, telegram.person("Ada")
    origin = {"type": "hidden_user", "sender_user_name": "Bo", "date": 1}

    async def album(place, _):
        for name in ("medlar", "damson"):
            media = telegram.media(f"{name}.txt", f"ripe {name}".encode(), "text/plain")
            telegram.post(place, ada, forward_origin=origin, media_group_id="7", **media)

    cases = [
        (telegram.dm(owner), owner, piece, lambda place, _: telegram.say(place, owner, "the rest"), "the rest"),
        (telegram.group(), ada, piece, lambda place, _: telegram.say(place, ada, "the rest"), "the rest"),
        (telegram.dm(ada), ada, "start: true?", lambda place, _: telegram.forward(place, ada, "Pigs fly"), "Pigs fly"),
        (telegram.group(), ada, "start: true?", album, "ripe damson"),
        (
            telegram.group(),
            ada,
            "start for two",
            lambda at, id: telegram.edit(at, ada, id, "start for six", True),
            "six",
        ),
    ]
    for place, person, first, follow, rest in cases:
        waiting = hold_until(asyncio.Event(), "never")
        model.script = lambda seen, rest=rest, waiting=waiting: "both" if rest in seen.text else waiting(seen)
        number = await telegram.say(place, person, first, mention=not place.direct)
        await eventually(lambda: model.open_requests)
        await follow(place, number)
        await telegram.wait_for(place, "both")
        await settled()
        assert telegram.texts(place) == ["both"] and "start" in model.requests[-1].text


async def test_conversations_that_telegram_keeps_apart_stay_apart(start, settled, baton, model, telegram, owner):
    await start()
    dm, group, ada = telegram.dm(owner), telegram.group(), telegram.person("Ada")
    pairs = [
        ([await telegram.thread(dm, owner, name) for name in ("Taxes", "Holiday")], owner),
        (
            [await telegram.thread(forum, ada, name) for forum in [telegram.group()] for name in ("Taxes", "Holiday")],
            ada,
        ),
        ([telegram.channel_post(group, name) for name in ("Taxes", "Holiday")], ada),
    ]
    await settled()
    for (one, other), person in pairs:
        assert await ask(baton, telegram, one, person, "quince", mention=True) == "echo: quince"
        assert await ask(baton, telegram, other, person, "hello", mention=True) == "echo: hello"
        turns = " ".join(message.text for message in model.requests[-1].messages)
        assert [word in turns for word in ("Holiday", "Taxes", "quince")] == [True, False, False]

    await baton.restart()
    await telegram.say(one, ada, "and then?", reply_to=telegram.messages(one)[0].id)
    await telegram.wait_for(one, "echo: and then?")
    assert "echo: quince" in model.requests[-1].text and "echo: hello" not in model.requests[-1].text

    await ask(baton, telegram, group, ada, "medlar", mention=True)
    assert await ask(baton, telegram, group, ada, "more", reply_to=telegram.messages(group)[0].id) == "echo: more"
    assert model.requests[-1].messages[0].text.endswith("medlar")
    assert telegram.refusals == []


async def test_an_anonymous_admin_cannot_open_a_group_and_is_told_once(start, settled, model, telegram):
    await start({})
    group = telegram.group()
    for _ in range(2):
        telegram.post(group, ANONYMOUS, text="/allow", sender_chat={"id": int(group.chat), "type": "supergroup"})
        await settled()
    await telegram.say(group, telegram.person("Ada"), "hello", mention=True)
    await settled()
    [notice] = telegram.texts(group)
    assert "who" in notice and model.requests == []


@pytest.mark.parametrize("old_server", [False, True])
async def test_answers_look_at_home(start, settled, baton, model, telegram, owner, tmp_path, old_server):
    if old_server:
        telegram.lacking |= {"sendMessageDraft", "sendRichMessage", "setMessageReaction"}
    (workspace := tmp_path / "work").mkdir()
    for name, size in {"chart.png": (80, 60), "page.png": (400, 12_000)}.items():
        Image.new("L", size).save(stream := io.BytesIO(), "PNG")
        (workspace / name).write_bytes(stream.getvalue())
    files = steps(call("send_file", path="chart.png"), call("send_file", path="page.png"), "Sent.")
    model.script = by_words({"slow": SLOW, "table": TABLE, "files": files, "": echo})
    await start(agents=[{"id": "main", "workspace": "work"}])
    dm, group, ada = telegram.dm(owner), telegram.group(), telegram.person("Ada")

    await telegram.say(dm, owner, "slow")
    slow = await telegram.say(group, ada, "slow", mention=True)
    other = await telegram.say(group, owner, "mine", mention=True)
    telegram.remove(group, await telegram.say(group, telegram.person("Bo"), "deleted", mention=True))
    await settled()
    await eventually(lambda: all(shown.deleted for shown in telegram.silent) and not telegram.reactions)
    [answer] = telegram.messages(dm)
    assert answer.versions == [SLOW.text]
    assert (bool(telegram.drafts), any(shown.chat == dm.chat for shown in telegram.silent)) == (
        not old_server,
        old_server,
    )
    replies = {
        shown.text: str(telegram.sent[shown.chat, shown.id].get("reply_to_message", {}).get("message_id"))
        for shown in telegram.messages(group)
    }
    assert replies == {SLOW.text: slow, "echo: mine": other, "echo: deleted": "None"}

    assert "4107" in await ask(baton, telegram, dm, owner, "table")
    assert telegram.tables == ([] if old_server else [[["Item", "Crates"], ["quince", "4107"]]])
    await ask(baton, telegram, dm, owner, "files")
    shown_as = {
        shown.file: telegram.sent[shown.chat, shown.id].keys() & {"photo", "document"}
        for shown in telegram.shown
        if shown.file
    }
    assert shown_as == {
        (name, (workspace / name).read_bytes()): {kind}
        for name, kind in [("chart.png", "photo"), ("page.png", "document")]
    }
    assert (telegram.fetched, telegram.refusals) == ([], []) and "refused the token" not in baton.log


async def test_a_pause_at_connect_time_is_kept_and_a_refusal_is_explained(start, settled, baton, telegram, owner):
    telegram.errors["getMe"] = [ApiError("Too Many Requests: retry after 3", 429, retry_after=3)]
    await start()
    refused, taken = telegram.called_at["getMe"][:2]
    assert taken - refused >= 3
    telegram.errors["sendMessage"] = [ApiError("Bad Request: TOPIC_CLOSED")]
    topic = await telegram.thread(telegram.group(), owner, "Plans")
    await telegram.say(topic, owner, "hello", mention=True)
    await settled()
    assert "topic_closed" in (await baton.cli("why", f"telegram:{topic.chat}")).lower()
    assert telegram.calls["sendMessage"] == 1
