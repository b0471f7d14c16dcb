"""Previews in threads, which end as the answer."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from channels.errors import MessageGone, Refused, TryAgain, Unsupported
from channels.types import Address, Button, Question
from tests.channels.slack.helpers import calls, outgoing, refuse
from tests.loopback.slack_api import ApiError


class Stream:
    def __init__(self, slack, place, ada):
        self.channel, self.place = slack.adapter("slack"), place
        self.question = Question("id", ada.id, "group")
        self.address, self.ts = Address("slack", place.chat, place.thread), None

    def message(self, text, key="preview", **fields):
        return outgoing(self.channel, self.place, text, key, preview_kind="stream", question=self.question, **fields)

    async def show(self, text):
        if self.ts:
            await self.channel.edit(self.ts, self.message(text, preview=True))
        else:
            self.ts = await self.channel.send(self.message(text, preview=True))

    async def finish(self, text, **fields):
        await self.channel.edit(self.ts, self.message(text, "answer", **fields))

    @property
    def kind(self):
        return self.channel.preview_style(self.address, self.question).kind


@pytest.fixture
async def stream(slack, ada):
    return Stream(slack, await slack.thread(slack.group(), ada, "root"), ada)


async def test_a_stream_needs_a_thread_and_in_a_channel_a_person(slack, ada, stream):
    assert (stream.kind, Stream(slack, slack.dm(ada), ada).kind) == ("stream", "message")
    stream.question = None
    assert stream.kind == "message"


@pytest.mark.parametrize(
    "answer",
    [
        "Some **bold words**, *emphasis*, ~~struck~~, `code` and [a link](https://a.test/x_y). Then snake_case & <b>.",
        "# Plan\n\n1. First\n2. Second\n   - inner\n\n> Quoted\n\n```python\nprint('a', x[0])\n\nexit()\n```\n\nDone!",
        "**注意：**明天下雨。 It costs $5, and Settings $\\rightarrow$ Privacy.",
    ],
)
async def test_a_stream_grows_into_the_answer_wherever_its_frames_are_cut(slack, stream, answer):
    for end in range(1, len(answer)):
        await stream.show(answer[:end])
    await stream.finish(answer, buttons=(Button("More", "/more"),))
    [shown] = slack.shown
    assert (shown.text, list(shown.buttons)) == (stream.message(answer).part.text, ["More"])
    assert (len(shown.versions) > 10, slack.api.streams, slack.refusals) == (True, {}, [])


async def test_the_reader_is_named_with_their_own_workspace(slack, ada):
    guest = slack.person("Guest", team="TOTHER")
    await Stream(slack, await slack.thread(slack.group(), ada, "root"), guest).show("One")
    [start] = calls(slack, "chat.startStream")
    assert (start["recipient_user_id"], start["recipient_team_id"]) == (guest.id, "TOTHER")


@pytest.mark.parametrize("answer", ["Something else", "One\n\na|b\n-|-\n1|2"])
async def test_an_answer_that_cannot_be_appended_is_refused_and_the_stream_removed(slack, stream, answer):
    await stream.show("One")
    await stream.show(answer)
    with pytest.raises(Refused):
        await stream.finish(answer)
    await stream.channel.delete(stream.address, stream.ts)
    assert (slack.messages(), slack.api.streams) == ([], {})


async def test_a_stream_left_open_by_a_restart_is_stopped_and_removed(slack, stream):
    await stream.show("One")
    stream.channel = slack.adapter("slack")
    await stream.channel.delete(stream.address, stream.ts)
    assert (slack.messages(), slack.api.streams) == ([], {})


@pytest.mark.parametrize("restart", [False, True])
async def test_a_finish_whose_receipt_was_lost_is_found_by_the_answers_key(slack, stream, restart):
    await stream.show("One")
    slack.lose_receipts = 1
    with pytest.raises(TryAgain):
        await stream.finish("One two")
    stream.channel = slack.adapter("slack") if restart else stream.channel
    found = await stream.channel.send(stream.message("One two", "answer", unsure_since=datetime.now(UTC)))
    assert (found, slack.texts()) == (stream.ts, ["One two"])


async def test_after_an_append_of_unknown_fate_no_word_is_doubled(slack, stream):
    await stream.show("One")
    refuse(slack, "chat.appendStream", ApiError("fatal_error"))
    with pytest.raises(TryAgain):
        await stream.show("One two")
    with pytest.raises(Refused):
        await stream.finish("One two three")


async def test_a_start_whose_receipt_was_lost_is_found_and_no_answer_is_taken_for_it(slack, stream):
    slack.api.keeps_metadata = False
    await stream.channel.send(outgoing(stream.channel, stream.place, "An earlier answer"))
    search = stream.message("…", preview=True, unsure_since=datetime.now(UTC))
    with pytest.raises(MessageGone):
        await stream.channel.send(search)
    slack.lose_receipts = 1
    with pytest.raises(TryAgain):
        await stream.show("One")
    await stream.channel.delete(stream.address, await stream.channel.send(search))
    assert (slack.texts(), slack.api.streams) == (["An earlier answer"], {})


@pytest.mark.parametrize(
    ("code", "elsewhere"),
    [
        ("unknown_method", "message"),
        ("missing_scope", "message"),
        ("channel_type_not_supported", "stream"),
        ("restricted_action_non_threadable_channel", "stream"),
    ],
)
async def test_where_slack_has_no_streams_the_preview_is_a_message(slack, stream, code, elsewhere):
    refuse(slack, "chat.startStream", ApiError(code))
    with pytest.raises(Unsupported):
        await stream.show("One")
    assert stream.kind == "message"
    stream.address = replace(stream.address, chat="COTHER")
    assert stream.kind == elsewhere
