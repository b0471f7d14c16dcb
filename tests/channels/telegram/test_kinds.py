"""Every kind of message, entity and block in Bot API 10.2."""

import pytest
from telegram.constants import MessageAttachmentType, MessageEntityType

from tests.channels.telegram.conftest import FILE, SIZED
from tests.loopback.telegram import NEWS

PLACE = {"latitude": 52.52, "longitude": 13.405}
CLIP = {**SIZED, "duration": 3}
BO = {"id": 5, "is_bot": False, "first_name": "Bo"}
VCARD = "BEGIN:VCARD\r\nVERSION:3.0\r\nPHOTO;ENCODING=b:AAAA\r\n BBBB\r\nEMAIL:bo@example.com\r\nEND:VCARD"
OPTIONS = [{"text": "Oslo", "voter_count": 2}, {"text": "Rome", "voter_count": 0, "media": {"photo": [SIZED]}}]
TASKS = [{"id": 1, "text": "Milk", "completion_date": 9}, {"id": 2, "text": "Tea", "completion_date": 0}]
PHOTO = "photo.jpg", "image", ""


def sticker(kind="regular", **fields):
    return {"sticker": {**SIZED, "type": kind, "is_animated": False, "is_video": False, "emoji": "🎉", **fields}}


KINDS = [
    ({"photo": [SIZED]}, PHOTO),
    ({"live_photo": {**CLIP, "photo": [SIZED]}, "photo": [SIZED]}, PHOTO),
    ({"animation": {**CLIP, "file_name": "a.mp4"}, "document": FILE}, ("a.mp4", "video", "")),
    ({"video": CLIP}, ("video.mp4", "video", "")),
    ({"video_note": {**FILE, "length": 1, "duration": 3}}, ("video note.mp4", "video", "")),
    ({"voice": {**FILE, "duration": 3}}, ("voice.ogg", "audio", "")),
    ({"audio": {**FILE, "duration": 3, "performer": "Bo", "title": "Rain"}}, ("audio.mp3", "audio", "Bo – Rain")),
    ({"document": {**FILE, "file_name": "a.pdf"}}, ("a.pdf", "file", "")),
    *((sticker(kind), ("sticker.webp", "image", "🎉")) for kind in ("regular", "mask", "custom_emoji")),
    (sticker(is_animated=True), ("sticker", "other", "🎉")),
    (sticker(is_video=True), ("sticker", "other", "🎉")),
    (sticker(is_video=True, emoji=None), ("sticker", "other", "no emoji")),
    ({"location": PLACE}, ("location", "other", "52.52, 13.405")),
    ({"location": {"latitude": 0, "longitude": 0}}, ("location", "other", "0, 0")),
    (
        {"location": {**PLACE, "horizontal_accuracy": 20.0, "live_period": 900}},
        ("location", "other", "52.52, 13.405, within 20 m, live (its later moves are not shown)"),
    ),
    (
        {"venue": {"location": PLACE, "title": "Kiln", "address": "1 Quay"}, "location": PLACE},
        ("venue", "other", "Kiln, 1 Quay, 52.52, 13.405"),
    ),
    (
        {"contact": {"phone_number": "+15550100", "first_name": "Bo", "last_name": "Ek", "vcard": VCARD}},
        ("contact", "other", "Bo Ek, +15550100\nEMAIL:bo@example.com"),
    ),
    (
        {"poll": {"question": "Where?", "options": OPTIONS, "type": "regular", "allows_multiple_answers": True}},
        ("poll", "other", "Where? (several answers allowed)\n- Oslo, votes: 2\n- Rome"),
        PHOTO,
    ),
    (
        {"poll": {"question": "Where?", "options": OPTIONS[:1], "type": "quiz", "correct_option_ids": [0]}},
        ("poll", "other", "Where? (quiz)\n- Oslo, votes: 2, correct"),
    ),
    ({"checklist": {"title": "Shop", "tasks": TASKS}}, ("checklist", "other", "Shop\n- [x] Milk\n- [ ] Tea")),
    ({"dice": {"emoji": "🎲", "value": 4}}, ("dice", "other", "🎲 shows 4")),
    ({"game": {"title": "Go", "description": "Stones", "photo": [SIZED]}}, ("game", "other", "Go\nStones")),
    (
        {"story": {"chat": NEWS, "id": 1}},
        ("story", "other", "by News. Telegram does not show a story's content to bots"),
    ),
    (
        {"paid_media": {"star_count": 5, "paid_media": [{"type": "preview"}, {"type": "photo", "photo": [SIZED]}]}},
        ("paid media", "other", "costs 5 Stars to see"),
        PHOTO,
    ),
    (
        {"invoice": {"title": "Tea", "description": "Green", "currency": "EUR", "total_amount": 450}},
        ("invoice", "other", "Tea\nGreen\n450 in the smallest unit of EUR"),
    ),
    (
        {"giveaway": {"chats": [NEWS], "winner_count": 3, "prize_star_count": 500}},
        ("giveaway", "other", "winners: 3, 500 Stars"),
    ),
    (
        {"giveaway_winners": {"chat": NEWS, "winner_count": 1, "winners": [BO]}},
        ("giveaway winners", "other", "winners: 1, Bo"),
    ),
    ({"hologram": {"of": "a later version"}}, ("hologram", "other", "")),
    ({"dice": {"shape": "of a later version"}}, ("dice", "other", "")),
]


async def test_every_kind_of_message_is_read_also_when_forwarded_or_replied_to(telegram, ada, dm, heard):
    origin = {"type": "hidden_user", "sender_user_name": "Bo", "date": 1}
    for fields, *_ in KINDS:
        number = telegram.post(dm, ada, **fields)["message_id"]
        telegram.post(dm, ada, forward_origin=origin, **fields)
        telegram.post(dm, ada, text="this?", reply_to=str(number))
    messages = await heard()
    for holders in (messages[::3], [m.forwarded[0] for m in messages[1::3]], [m.quote for m in messages[2::3]]):
        found = [[(each.name, each.kind, each.text) for each in holder.attachments] for holder in holders]
        assert found == [expected for _, *expected in KINDS]


def test_no_kind_or_entity_that_the_sdk_lists_is_left_out_here():
    of_services = {"passport_data", "successful_payment"}
    assert set(MessageAttachmentType) - of_services <= {field for fields, *_ in KINDS for field in fields}
    assert set(MessageEntityType) == {entity["type"] for entity, _ in ENTITIES}


async def test_service_events_are_no_messages(telegram, ada, heard):
    for event in [
        {"new_chat_members": [BO], "new_chat_member": BO, "new_chat_participant": BO},
        {"left_chat_member": BO, "left_chat_participant": BO},
        {"video_chat_started": {}, "voice_chat_started": {}},
        {"boost_added": {"boost_count": 1}},
        {"checklist_tasks_done": {"marked_as_done_task_ids": [1]}},
        {"poll_option_added": {"option_text": "Rome"}},
        {"community_chat_added": {"community": {}}},
        {"message_auto_delete_timer_changed": {"message_auto_delete_time": 1}},
    ]:
        telegram.post(telegram.group(), ada, **event)
    assert await heard() == []


AS_WRITTEN = ("hashtag", "cashtag", "bot_command", "url", "email", "phone_number", "custom_emoji")
ENTITIES = [
    *(({"type": kind}, "🙂 Monday Friday") for kind in AS_WRITTEN),
    ({"type": "strikethrough"}, "🙂 ~~Monday~~ Friday"),
    ({"type": "bold"}, "🙂 **Monday** Friday"),
    ({"type": "italic"}, "🙂 *Monday* Friday"),
    ({"type": "underline"}, "🙂 <u>Monday</u> Friday"),
    ({"type": "spoiler"}, "🙂 ||Monday|| Friday"),
    ({"type": "code"}, "🙂 `Monday` Friday"),
    ({"type": "pre", "language": "sh"}, "🙂 \n```sh\nMonday\n```\n Friday"),
    ({"type": "blockquote"}, "🙂 \n> Monday\n Friday"),
    ({"type": "expandable_blockquote"}, "🙂 \n> Monday\n Friday"),
    ({"type": "text_link", "url": "https://example.com/a"}, "🙂 Monday (https://example.com/a) Friday"),
    ({"type": "mention"}, "🙂 @Monday Friday"),
    ({"type": "text_mention", "user": BO}, "🙂 @Monday Friday"),
    ({"type": "date_time", "unix_time": 4 * 86400}, "🙂 Monday (1970-01-05 00:00 UTC) Friday"),
]


async def test_every_entity_keeps_its_meaning_in_texts_captions_and_quotes(telegram, ada, dm, heard):
    for entity, _ in ENTITIES:
        words, entities = "🙂 Monday Friday", [{**entity, "offset": 3, "length": 6}]
        number = str(telegram.post(dm, ada, text=words, entities=entities)["message_id"])
        quote = {"text": words, "entities": entities, "position": 0}
        telegram.post(dm, ada, photo=[SIZED], caption=words, caption_entities=entities, reply_to=number, quote=quote)
    messages, expected = await heard(), [text for _, text in ENTITIES]
    assert [m.text for m in messages[::2]] == [m.text for m in messages[1::2]] == expected
    assert [m.quote.text for m in messages[1::2]] == expected


@pytest.mark.parametrize(
    ("text", "spans", "expected"),
    [
        ("one two three", {"bold": "one two ", "strikethrough": "two"}, "**one ~~two~~** three"),
        ("one two", {"bold": "one", "strikethrough": "one"}, "**~~one~~** two"),
        ("so\none\ntwo\nend", {"bold": "one", "blockquote": "one\ntwo"}, "so\n> **one**\n> two\nend"),
        ("a `b` c", {"code": "`b`"}, "a `` `b` `` c"),
        ("/allow K7M2QX9P", {"code": "/allow K7M2QX9P"}, "/allow K7M2QX9P"),
        ("/pin one two", {"bold": "/pin", "strikethrough": "one"}, "/pin ~~one~~ two"),
        ("@{me} hello", {"bold": "@{me}", "mention": "@{me}"}, "hello"),
    ],
)
async def test_entities_nest_and_leave_commands_whole(telegram, ada, dm, heard, text, spans, expected):
    text, spans = text.format(me=(me := telegram.me["username"])), {k: v.format(me=me) for k, v in spans.items()}
    entities = [{"type": kind, "offset": text.index(span), "length": len(span)} for kind, span in spans.items()]
    telegram.post(dm, ada, text=text, entities=entities)
    [message] = await heard()
    assert (message.text, bool(message.command)) == (expected, text.startswith("/"))


def paragraph(*text):
    return {"type": "paragraph", "text": list(text)}


def cell(text=None, **more):
    return {"align": "left", "valign": "top", **({"text": text} if text else {}), **more}


CELLS = [
    [cell("Item", is_header=True), cell("Notes"), cell("Crates")],
    [cell("quince", rowspan=2), cell(), cell("4107")],
    [cell("a|b"), cell("12")],
    [cell("Total", colspan=2), cell({"type": "bold", "text": "4119"})],
]
ITEMS = [
    {
        "label": "1.",
        "blocks": [paragraph("one"), {"type": "list", "items": [{"label": "•", "blocks": [paragraph("in")]}]}],
    },
    {"label": "2.", "blocks": [paragraph("two")], "has_checkbox": True, "is_checked": True},
]
CAPTION = {"text": "Dawn", "credit": "Bo"}
BLOCKS = [
    (
        paragraph("See ", {"type": "url", "text": "this", "url": "https://example.com"}),
        "See this (https://example.com)",
    ),
    (paragraph({"type": "strikethrough", "text": ["a ", {"type": "marked", "text": "b"}]}), "~~a ==b==~~"),
    (
        paragraph("x", {"type": "subscript", "text": "1"}, {"type": "superscript", "text": "2"}),
        "x<sub>1</sub><sup>2</sup>",
    ),
    (paragraph({"type": "custom_emoji", "custom_emoji_id": "1", "alternative_text": "🎉"}), "🎉"),
    (paragraph({"type": "mathematical_expression", "expression": "x^2"}), "$x^2$"),
    (paragraph({"type": "email_address", "text": "mail", "email_address": "bo@example.com"}), "mail (bo@example.com)"),
    (paragraph({"type": "phone_number", "text": "call", "phone_number": "+15550100"}), "call (+15550100)"),
    (paragraph({"type": "mention", "text": "@bo", "username": "bo"}, {"type": "anchor", "name": "top"}), "@bo"),
    *(
        (paragraph({"type": kind, "text": "word"}), "word")
        for kind in (
            "bank_card_number",
            "hashtag",
            "cashtag",
            "bot_command",
            "anchor_link",
            "reference",
            "reference_link",
        )
    ),
    ({"type": "heading", "text": "Stock", "size": 2}, "## Stock"),
    ({"type": "pre", "text": "ls", "language": "sh"}, "```sh\nls\n```"),
    ({"type": "footer", "text": "Small print"}, "Small print"),
    ({"type": "divider"}, "---"),
    ({"type": "mathematical_expression", "expression": "x^2"}, "$$x^2$$"),
    ({"type": "list", "items": ITEMS}, "1. one\n  • in\n2. [x] two"),
    ({"type": "blockquote", "blocks": [paragraph("a"), paragraph("b")], "credit": "Bo"}, "> a\n> \n> b\n— Bo"),
    ({"type": "pullquote", "text": "a"}, "> a"),
    ({"type": "details", "summary": "More", "blocks": [paragraph("a"), {"type": "anchor", "name": "x"}]}, "More\na"),
    (
        {"type": "table", "cells": CELLS, "caption": "Stock"},
        "| Item | Notes | Crates |\n| --- | --- | --- |\n| quince |  | 4107 |\n| quince | a\\|b | 12 |\n"
        "| Total | Total | **4119** |\nStock",
    ),
    (
        {"type": "table", "cells": [[cell("x" * 41, colspan=2, rowspan=2)], []]},
        f"| {'x' * 41} | ″ |\n| --- | --- |\n| ″ | ″ |",
    ),
    ({"type": "map", "location": PLACE, "zoom": 13}, "[map]", "location"),
    ({"type": "photo", "photo": [SIZED], "caption": CAPTION}, "[photo]\nDawn\n— Bo", "photo.jpg"),
    ({"type": "voice_note", "voice_note": CLIP}, "[voice note]", "voice.ogg"),
    ({"type": "audio", "audio": CLIP}, "[audio]", "audio.mp3"),
    ({"type": "collage", "blocks": [{"type": "video", "video": CLIP}]}, "[video]", "video.mp4"),
    ({"type": "slideshow", "blocks": [{"type": "animation", "animation": CLIP}]}, "[animation]", "animation.mp4"),
    ({"type": "of_a_later_version", "text": "words"}, "words"),
]


async def test_every_block_of_a_rich_message_is_read(telegram, ada, dm, heard):
    for block, *_ in BLOCKS:
        telegram.post(dm, ada, rich_message={"blocks": [block]})
    found = [[message.text, *(each.name for each in message.attachments)] for message in await heard()]
    assert found == [expected for _, *expected in BLOCKS]


async def test_a_rich_message_can_mention_the_bot(telegram, ada, heard):
    mention = {"type": "mention", "text": f"@{telegram.me['username']}", "username": telegram.me["username"]}
    telegram.post(telegram.group(), ada, rich_message={"blocks": [paragraph(mention, " one"), paragraph("two")]})
    [message] = await heard()
    assert (message.text, message.mentions_bot) == ("one\n\ntwo", True)


async def test_a_link_in_a_button_is_read(telegram, ada, dm, heard):
    buttons = [{"text": "Tickets", "url": "https://example.com/t"}, {"text": "Like", "callback_data": "1"}]
    telegram.post(dm, ada, text="On Sunday", reply_markup={"inline_keyboard": [buttons]})
    assert (await heard())[0].text == "On Sunday\nTickets (https://example.com/t)"
