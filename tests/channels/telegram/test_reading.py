import pytest

from channels.errors import ChatMoved, Refused, TryAgain
from channels.types import Attachment, Button, Command, Edit, Quote
from tests.channels.telegram.conftest import outgoing
from tests.loopback.host import running
from tests.loopback.platform import Person, eventually
from tests.loopback.telegram import ANONYMOUS, NEWS, SERVICE, Telegram
from tests.loopback.telegram_checks import ApiError


async def test_another_bots_token_under_the_same_name_loses_no_message(host):
    for text in ("to the old bot", "to the new bot"):
        async with Telegram() as telegram, running(telegram.adapter("work"), host):
            ada = Person("7", "Ada")
            await telegram.say(telegram.dm(ada), ada, text)
            await host.wait_for(text)
    old, new = host.offered
    assert (old.address, old.message_id) == (new.address, new.message_id)
    assert old.id != new.id


@pytest.mark.parametrize(
    ("text", "command", "mentions_bot", "mentions_others"),
    [
        ("/start", Command("start"), False, False),
        ("/model@{me} a\nb", Command("model", "a\nb"), True, False),
        ("/Model@{ME}", Command("model"), True, False),
        ("@{ME} /status", Command("status"), True, False),
        ("/status@other_bot", None, False, True),
        ("/status@{me}2", None, False, True),
        ("@{me}2 /status", None, False, True),
        ("write to ada@{me}", None, False, False),
    ],
)
async def test_whom_a_message_is_for(telegram, ada, heard, text, command, mentions_bot, mentions_others):
    me = telegram.me["username"]
    await telegram.say(telegram.group(), ada, text.format(me=me, ME=me.upper()))
    [message] = await heard()
    assert (message.command, message.mentions_bot, message.mentions_others) == (command, mentions_bot, mentions_others)


async def test_links_and_mentions_are_read_by_utf16_offsets(telegram, ada, heard):
    entities = [
        {"type": "text_mention", "offset": 5, "length": 5, "user": telegram.me},
        {"type": "bold", "offset": 11, "length": 12},
        {"type": "text_link", "offset": 15, "length": 8, "url": "https://example.com/a"},
        {"type": "text_mention", "offset": 28, "length": 2, "user": {"id": 5, "is_bot": False, "first_name": "Bo"}},
    ]
    telegram.post(telegram.group(), ada, text="🙂🙂 Baton see the page for Bo", entities=entities)
    [message] = await heard()
    assert message.text == "🙂🙂 **see the page (https://example.com/a)** for @Bo"
    assert (message.mentions_bot, message.mentions_others) == (True, True)


async def test_only_a_topic_is_a_thread_and_its_creation_is_no_quote(telegram, ada, heard):
    group = telegram.group()
    await telegram.say(group, ada, "a reply", reply_to=await telegram.say(group, ada, "first"))
    topic = await telegram.thread(group, Person(str(telegram.me["id"]), "Baton", is_bot=True), "Plans")
    await telegram.say(topic, ada, "in the topic")
    _, reply, in_topic = await heard()
    assert (reply.address.thread, reply.quote.text) == (None, "first")
    assert (in_topic.address.thread, in_topic.quote, in_topic.mentions_bot) == (topic.thread, None, False)


async def test_the_chosen_part_of_a_quote_wins(telegram, ada, dm, heard):
    chosen, origin = {"text": "two", "position": 4}, {"type": "channel", "chat": NEWS, "message_id": 1, "date": 1}
    telegram.post(dm, ada, text="why?", reply_to=await telegram.say(dm, ada, "one two three"), quote=chosen)
    telegram.post(dm, ada, text="and here?", external_reply={"origin": origin}, quote=chosen)
    quotes = [(message.quote.name, message.quote.text) for message in await heard() if message.quote]
    assert quotes == [("Ada", "two"), ("News", "two")]


async def test_a_forwarded_command_is_only_text(telegram, ada, dm, heard):
    origin = {"type": "hidden_user", "sender_user_name": "Bo", "date": 1}
    telegram.post(dm, ada, text="/allow K7M2QX9P", forward_origin=origin)
    [message] = await heard()
    assert (message.text, message.command, message.forwarded) == ("", None, (Quote("Bo", "/allow K7M2QX9P"),))


async def test_senders_without_an_account_are_nobody_and_differ_by_chat(telegram, heard):
    for group in (telegram.group(), telegram.group()):
        telegram.post(group, ANONYMOUS, text="admin", sender_chat={"id": int(group.chat), "type": "supergroup"})
        telegram.post(group, SERVICE, text="post", sender_chat=NEWS, is_automatic_forward=True)
    authors = [message.author for message in await heard()]
    assert len({author.id for author in authors if author.id.startswith("anonymous")}) == 4
    assert {(a.name, a.is_bot, a.is_anonymous) for a in authors} == {
        ("Anonymous admin", False, True),
        ("News (channel)", True, False),
    }


async def test_a_file_over_telegrams_own_limit_names_it(telegram, channel, ada, dm, heard):
    await telegram.say(dm, ada, "", attach=("film.bin", bytes(21 * 2**20)))
    with pytest.raises(Refused, match="limit of 20 MB"):
        await channel.download((await heard())[0].attachments[0], 10**9)


async def test_an_update_that_cannot_be_read_holds_up_no_other(telegram, ada, dm, host, heard, caplog):
    telegram.push(message={"text": "no id and no chat"})
    telegram.push(callback_query={"data": 1})
    telegram.post(dm, ada, caption="a new kind of video", video={"shape": "unknown"})
    await telegram.say(dm, ada, "next")
    assert [(m.text, m.attachments) for m in await heard()] == [
        ("a new kind of video", (Attachment("video", "video"),)),
        ("next", ()),
    ]
    assert (caplog.text.count("skipped unreadable update"), host.downs) == (2, [])


async def test_a_press_is_answered(telegram, channel, ada, dm):
    await channel.send(outgoing(dm, buttons=(Button("Stop", "/stop"),)))
    await telegram.press(telegram.shown[0], ada, "Stop")
    await eventually(lambda: not telegram.unanswered_presses)


async def test_a_group_that_becomes_a_supergroup_is_followed(telegram, channel, host, ada, heard):
    old = telegram.group()
    new = telegram.migrate(old, ada)
    assert await heard() == []
    assert set(host.moves) == {(old.chat, new.chat)}
    with pytest.raises(ChatMoved) as moved:
        await channel.send(outgoing(old))
    assert moved.value.new_chat == new.chat


async def test_a_forward_names_its_origin_and_keeps_its_file(telegram, ada, dm, heard):
    origins = {
        "Bo Ek": {"type": "user", "sender_user": {"id": 5, "is_bot": False, "first_name": "Bo", "last_name": "Ek"}},
        "Cy": {"type": "hidden_user", "sender_user_name": "Cy"},
        "Club, signed Chair": {"type": "chat", "sender_chat": {**NEWS, "title": "Club"}, "author_signature": "Chair"},
        "News": {"type": "channel", "chat": NEWS, "message_id": 1},
    }
    for origin in origins.values():
        file = telegram.media("a.txt", b"words", "text/plain")
        telegram.post(dm, ada, caption="see", forward_origin={**origin, "date": 1}, **file)
    found = [(m.text, m.attachments, q.name, q.text, q.attachments[0].name) for m in await heard() for q in m.forwarded]
    assert found == [("", (), name, "see", "a.txt") for name in origins]


async def test_a_reply_brings_what_it_replies_to(telegram, channel, ada, dm, heard):
    origin = {"type": "channel", "chat": NEWS, "message_id": 1, "date": 1}
    file = telegram.media("a.txt", b"words", "text/plain")
    tasks = {"title": "Shop", "tasks": [{"id": 1, "text": "Milk"}, {"id": 2, "text": "Tea"}]}
    poll = {
        "question": "When?",
        "options": [{"persistent_id": "a", "text": "Now"}, {"persistent_id": "b", "text": "Soon"}],
    }

    def reply_to(original, **fields):
        telegram.post(dm, ada, text="?", reply_to=str(telegram.post(dm, ada, **original)["message_id"]), **fields)

    reply_to({**file, "caption": "mine"})
    reply_to({**file, "forward_origin": origin})
    telegram.post(dm, ada, text="?", external_reply={"origin": origin, **file})
    reply_to({"checklist": tasks}, reply_to_checklist_task_id=2)
    reply_to({"poll": poll}, reply_to_poll_option_id="b")
    telegram.post(dm, ada, text="?", reply_to_story={"chat": NEWS, "id": 1})
    quotes = [message.quote for message in await heard() if message.quote]
    assert [(quote.name, quote.text, quote.attachments[0].name) for quote in quotes] == [
        ("Ada", "mine", "a.txt"),
        ("News, forwarded by Ada", "", "a.txt"),
        ("News", "", "a.txt"),
        ("Ada", "Tea", "checklist"),
        ("Ada", "Soon", "poll"),
        ("News", "", "story"),
    ]
    assert quotes[0].author.id == ada.id
    assert [await channel.download(quote.attachments[0], 100) for quote in quotes[:3]] == [b"words"] * 3


async def test_a_file_that_is_unavailable_for_now_can_be_asked_for_again(telegram, channel, ada, dm, heard):
    await telegram.say(dm, ada, "", attach=("a.txt", b"words"))
    [file] = (await heard())[0].attachments
    telegram.errors["getFile"] = [ApiError("Bad Request: wrong file_id or the file is temporarily unavailable")]
    with pytest.raises(TryAgain):
        await channel.download(file, 100)
    assert await channel.download(file, 100) == b"words"


async def test_each_edit_is_a_new_version_with_an_id_of_its_own(telegram, ada, heard):
    group = telegram.group()
    number = await telegram.say(group, ada, "for two", at=1000)
    await telegram.edit(group, ada, number, "for six", edit_date=1005)
    await telegram.edit(group, ada, number, f"@{telegram.me['username']} for six", edit_date=1005)
    first, *edits = await heard()
    assert [(m.text, m.mentions_bot, m.sent_at.timestamp()) for m in edits] == [
        ("for six", False, 1005),
        ("for six", True, 1005),
    ]
    assert {(m.edit, m.message_id) for m in edits} == {(Edit(first.id, first.sent_at), number)}
    assert len({m.id for m in (first, *edits)}) == 3


async def test_what_changes_by_itself_is_no_edit(telegram, ada, dm, heard):
    live = telegram.post(dm, ada, location={"latitude": 1, "longitude": 2, "live_period": 900})["message_id"]
    await telegram.edit(dm, ada, live, location={"latitude": 3, "longitude": 4, "live_period": 900})
    await telegram.edit(dm, ada, live, location={"latitude": 3, "longitude": 4})  # the sharing ends
    tasks = telegram.post(dm, ada, checklist={"title": "Shop", "tasks": [{"id": 1, "text": "Tea"}]})["message_id"]
    await telegram.edit(
        dm, ada, tasks, checklist={"title": "Shop", "tasks": [{"id": 1, "text": "Tea", "completion_date": 9}]}
    )
    linked = telegram.post(dm, ada, text="https://example.com")
    telegram.push(edited_message={**linked, "link_preview_options": {"url": "https://example.com"}})
    assert [message.edit for message in await heard()] == [None] * 3
