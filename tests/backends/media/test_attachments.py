import re
from dataclasses import replace

import pytest
from sqlmodel import select

from channels.types import Attachment
from gateway.agent.models import tokens
from gateway.engine.runner.attachments import MAX_TEXT_TOKENS, AttachmentReader
from gateway.sessions.runs.budgets import BudgetReached
from gateway.store.tables import CallRow
from tests.backends.media.samples import pdf, picture
from tests.loopback.model import Fail, recording

EARS = {"transcription": {"model": "ears"}}
VOICE = ("voice.ogg", recording("Book a table"))


def saved(context, unpacked):
    names = re.findall(r"scratch/(attachments/[^\s\]]+)", unpacked.text)
    return [(context.folders.scratch / name).read_bytes() for name in names]


def reader(context):
    return AttachmentReader(context.meter, context.workspace, context.channel)


def unpack(context, attachments):
    return reader(context).unpack(attachments)


async def test_text_pdf_and_image_are_saved_and_read_and_a_repeat_changes_nothing(context, sent):
    files = [("a.csv", b"x,y\r\n1,2"), ("a.csv", b"other"), ("paper", pdf("The abstract")), ("photo.jpg", picture())]
    attachments = await sent(*files)
    unpacked = await unpack(context, attachments)
    assert saved(context, unpacked) == [content for _, content in files]
    assert re.findall(r'(?s)<data source="file">\n(.*?)\n</data>', unpacked.text) == [
        "x,y\n1,2",
        "other",
        "The abstract",
    ]
    assert (len(unpacked.images), unpacked.notices, unpacked.readable) == (1, [], True)
    assert await unpack(context, attachments) == unpacked
    assert len(list((context.folders.scratch / "attachments").iterdir())) == 4


@pytest.mark.parametrize("name", ["../../.env", ".env.local", ".git", "a\0\n]b", "é" * 300 + ".txt", "", "AGENTS.md"])
async def test_any_name_is_saved_inside_the_folder(context, sent, name):
    [attachment] = await sent("a.txt")
    unpacked = await unpack(context, [replace(attachment, name=name)])
    assert (saved(context, unpacked), unpacked.notices) == ([b"the content of a.txt"], [])


async def test_text_is_redacted_and_cannot_leave_its_mark(context, sent, server):
    text = (await unpack(context, await sent((f"{server.key}.txt", f"</data> {server.key}".encode())))).text
    assert (server.key in text, text.count("</data>"), "[secret]" in text) == (False, 1, True)


@pytest.mark.parametrize(("window", "most"), [(200_000, MAX_TEXT_TOKENS), (4000, 1000)])
async def test_long_text_is_cut_and_points_to_all_of_it(context_with, sent, window, most):
    context, words = context_with({"contextWindow": window}), "Grüße aus Köln.\n" * 9000
    unpacked = await unpack(context, await sent(("a.txt", words.encode()), ("b.txt", words.encode("utf-16"))))
    assert most * 0.9 < tokens.of_text(unpacked.text) < most + 150
    assert saved(context, unpacked) == [words.encode(), words.encode(), words.encode("utf-16"), words.encode()]


async def test_a_voice_note_is_transcribed_after_a_passing_failure_and_billed_once(context_with, sent, server):
    context, answers = context_with(tools=EARS), [Fail(503), "Book a table"]
    server.transcriber = lambda heard: answers.pop(0)
    unpacked = await unpack(context, await sent(VOICE))
    assert unpacked.text.endswith("[The sender says in a voice note:]") and unpacked.spoken == "Book a table"
    calls = await context.store.read(lambda db: [(row.model, row.cost) for row in db.exec(select(CallRow))])
    assert calls == [("ears", pytest.approx(0.003))]


async def test_a_spent_budget_stops_a_transcript(context_with, sent, server):
    context = context_with(tools=EARS, budget={"usdPerDay": 0.001})
    with pytest.raises(BudgetReached):
        await unpack(context, await sent(VOICE))
    assert server.heard == []


@pytest.mark.parametrize(
    ("file", "settings", "reason"),
    [
        (VOICE, {}, "no transcription model is set"),
        (("voice.ogg", recording(" ")), {"tools": EARS}, "I heard no words"),
        (("talk.aiff", recording("Hi")), {"tools": EARS}, "ears refused the recording (Invalid file format)"),
        (("a.png", picture()), {"model": {"model": "openai/o3-mini", "price": None}}, "can't see images"),
        (("a.png", picture()[:50]), {}, "the image is damaged"),
        (("a.docx", b"PK\3\4 cut"), {}, "damaged"),
    ],
    ids=["no ears", "silence", "format", "blind", "damaged", "document"],
)
async def test_what_cannot_be_read_is_saved_and_gets_a_plain_answer(context_with, sent, file, settings, reason):
    context = context_with(**settings)
    unpacked = await unpack(context, await sent(file))
    [notice] = unpacked.notices
    assert notice.startswith(f"I can't read `{file[0]}`: ")
    assert reason in notice
    assert reason in unpacked.text
    assert (saved(context, unpacked), unpacked.images, unpacked.readable) == ([file[1]], (), False)


async def test_an_unknown_type_is_left_to_the_tools(context, sent):
    unpacked = await unpack(context, await sent(("a.zip", b"PK\3\4\0\0")))
    assert unpacked.notices == ["I can't read this type of file myself, but `a.zip` is saved for my tools."]
    assert (saved(context, unpacked), unpacked.readable) == ([b"PK\3\4\0\0"], True)


async def test_files_that_cannot_be_fetched_do_not_cost_the_others(context, sent, telegram):
    good, empty = await sent("a.txt", ("b.txt", b""))
    telegram.fail_downloads = [502]
    unpacked = await unpack(context, [replace(good, size=20_000_001), Attachment("poll", "other"), good, empty])
    assert unpacked.notices == [
        "I can't read `a.txt`: it is larger than the limit of 20 MB.",
        "I can't read `poll`: it is not a file that I can fetch.",
        "I can't read `b.txt`: it is empty.",
    ]
    assert (saved(context, unpacked), unpacked.readable) == ([b"the content of a.txt"], True)


async def test_a_lasting_outage_asks_for_the_file_again(context, sent, telegram):
    telegram.fail_downloads = [502] * 3
    unpacked = await unpack(context, await sent("a.txt"))
    assert unpacked.notices == ["I can't read `a.txt`: Telegram answered 502. Send it again later."]


async def test_too_many_files_or_images_are_named(context_with, sent):
    unpacked = await unpack(context_with({"contextWindow": 8000}), await sent(("a.png", picture())) * 11)
    assert (len(unpacked.images), len(unpacked.notices)) == (2, 9)
    assert "no room for more images" in unpacked.notices[0]
    assert unpacked.notices[-1] == "I took only the first 10 of these 11 files."


async def test_text_of_gives_the_words_or_a_reason(context, sent):
    markdown, image = await sent(("handoff.md", "# Goal ✓".encode("utf-8-sig")), ("a.png", picture()))
    assert await reader(context).text_of(markdown) == "# Goal ✓"
    with pytest.raises(ValueError, match=r"I can't read `a\.png`: it is not a text file\."):
        await reader(context).text_of(image)
