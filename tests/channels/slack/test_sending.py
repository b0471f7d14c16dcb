"""Posts, files, tables, errors and the signs of work. None of it needs a connection."""

import asyncio
import re
from dataclasses import replace
from datetime import UTC, datetime
from xml.sax.saxutils import unescape

import pytest

from channels.errors import Refused, TryAgain
from channels.slack import working
from channels.types import REPEAT_MARK, Address, Button, File, Outgoing
from tests.channels.slack.helpers import calls, outgoing, refuse
from tests.loopback.platform import eventually
from tests.loopback.slack_api import ApiError


async def test_a_file_whose_receipt_was_lost_is_sent_once(slack, ada):
    channel, thread = slack.adapter("slack"), await slack.thread(slack.group(), ada, "root")
    message = Outgoing(Address("slack", thread.chat, thread.thread), "key-1", file=File("a.csv", b"1,2"))
    slack.lose_receipts = 1
    with pytest.raises(TryAgain):
        await channel.send(message)
    first = await channel.send(replace(message, unsure_since=datetime.now(UTC)))
    assert len(slack.messages()) == 1
    second = await channel.send(replace(message, key="key-2", unsure_since=datetime.now(UTC)))
    await channel.delete(message.address, first)
    assert (first != second, [shown.deleted for shown in slack.shown]) == (True, [True, False])


async def test_a_resend_is_marked_if_slack_kept_no_key(slack, ada):
    slack.api.keeps_metadata, channel = False, slack.adapter("slack")
    for since in (None, datetime.now(UTC)):
        await channel.send(outgoing(channel, slack.dm(ada), "hello", unsure_since=since))
    assert slack.texts() == ["hello", f"{REPEAT_MARK}\n\nhello"]


async def test_nothing_is_resent_while_slack_cannot_be_asked(slack, ada):
    channel = slack.adapter("slack")
    refuse(slack, "conversations.history", ApiError("ratelimited", after=7))
    with pytest.raises(TryAgain) as failure:
        await channel.send(outgoing(channel, slack.dm(ada), "hello", unsure_since=datetime.now(UTC)))
    assert (failure.value.after, failure.value.may_have_arrived, slack.shown) == (7, True, [])


async def test_a_burst_must_wait_and_a_strange_channel_is_refused(slack, ada):
    slack.enforce_rates, channel = True, slack.adapter("slack")
    burst = [channel.send(outgoing(channel, slack.dm(ada), "hello", f"key-{number}")) for number in range(10)]
    failure = next(
        result for result in await asyncio.gather(*burst, return_exceptions=True) if type(result) is TryAgain
    )
    assert (failure.after, failure.may_have_arrived) == (1, False)
    with pytest.raises(Refused, match="not_in_channel"):
        await channel.send(outgoing(channel, slack.group(member=False), "hello"))


async def test_the_reaction_is_removed_even_after_instant_work(slack, ada):
    place = slack.dm(ada)
    async with slack.adapter("slack").working(Address("slack", place.chat), await slack.say(place, ada, "hello")):
        assert slack.api.calls == []
    await eventually(lambda: slack.busy_signs and not slack.api.reactions)


@pytest.mark.parametrize(
    ("unknown", "status"),
    [(0, "processing"), (1, "is thinking…"), (2, None)],
)
async def test_a_thread_shows_the_newest_status_that_slack_has(slack, ada, unknown, status):
    slack.api.unknown_methods = {*["agents.sessions.setStatus", "assistant.threads.setStatus"][:unknown]}
    thread = await slack.thread(slack.group(), ada, "root")
    async with slack.adapter("slack").working(Address("slack", thread.chat, thread.thread), thread.thread):
        await eventually(lambda: slack.api.reactions and slack.api.statuses.get((thread.chat, thread.thread)) == status)
    await eventually(lambda: not slack.api.reactions and not slack.api.statuses)


async def test_a_status_is_renewed_before_it_expires(slack, ada, monkeypatch):
    monkeypatch.setattr(working, "STATUS_SECONDS", 0.02)
    thread = await slack.thread(slack.dm(ada), ada, "root")
    async with slack.adapter("slack").working(Address("slack", thread.chat, thread.thread), None):
        await eventually(lambda: len(slack.busy_signs) > 2)
    await eventually(lambda: not slack.api.statuses)


@pytest.mark.parametrize("letter", ["ж", "雨", "🙂", "<"])
@pytest.mark.parametrize("plain", [False, True])
async def test_an_edit_stays_within_its_bytes_and_loses_nothing(slack, ada, letter, plain):
    slack.refuse_formatting, channel, place = plain, slack.adapter("slack"), slack.dm(ada)
    long = outgoing(channel, place, "x" + letter * 3300)
    await channel.edit(await channel.send(outgoing(channel, place, "x")), long)
    assert (slack.refusals, slack.texts()) == ([], [unescape(long.part.plain) if plain else long.part.text])


TABLE = """Stock:

| Item | Notes | Crates |
|---|:-:|--:|
| quince | | 4107 |
| **pear** | ~~soft~~ [list](https://a.test/) <!channel> |

That is all."""


async def test_a_table_is_a_block_between_its_paragraphs(slack, ada):
    channel = slack.adapter("slack")
    await channel.send(outgoing(channel, slack.dm(ada), TABLE, buttons=(Button("More", "/more"),)))
    [post], [shown] = calls(slack, "chat.postMessage"), slack.shown
    assert [block["type"] for block in post["blocks"]] == ["markdown", "table", "markdown", "actions"]
    assert shown.text.splitlines()[1:4] == [
        "Item | Notes | Crates",
        "quince |   | 4107",
        "pear | soft list <!channel> |  ",
    ]
    table = post["blocks"][1]
    assert [column["align"] for column in table["column_settings"]] == ["left", "center", "right"]
    struck, _, link, _ = table["rows"][2][1]["elements"][0]["elements"]
    assert (struck["style"], link["url"], shown.pings) == ({"strike": True}, "https://a.test/", [])


async def test_a_refused_table_arrives_as_text(slack, ada):
    slack.api.takes_tables, channel = False, slack.adapter("slack")
    await channel.send(outgoing(channel, slack.dm(ada), TABLE))
    [shown] = slack.shown
    assert all(cell in shown.text for cell in ("Item", "Notes", "Crates", "quince", "4107", "pear", "~~soft~~"))


@pytest.mark.parametrize(("rows", "columns"), [(99, 2), (100, 2), (450, 3), (60, 20), (3, 21)])
async def test_a_large_table_keeps_its_head_and_every_row(slack, ada, rows, columns):
    channel, head = slack.adapter("slack"), " | ".join(f"h{column}" for column in range(columns))
    body = [" | ".join(f"r{row}c{column}" for column in range(columns)) for row in range(rows)]
    for part in channel.split("\n".join([head, "|".join(["---"] * columns), *body])):
        await channel.send(Outgoing(Address("slack", slack.dm(ada).chat), "key", part))
    assert (re.findall(r"r\d+c\d+", " ".join(slack.texts())), slack.refusals) == (" | ".join(body).split(" | "), [])
    if columns <= 20:
        assert {text.splitlines()[0] for text in slack.texts()} == {head}
        assert [line for text in slack.texts() for line in text.splitlines()[1:]] == body


@pytest.mark.parametrize("how", ["post", "edit", "stream"])
@pytest.mark.parametrize(
    "markdown",
    [
        "![chart](https://a.test/c.png) https://b.test/",
        "![c][1]\n\n[1]: https://a.test/c.png",
        "a|b\n-|-\n![c](https://a.test/c.png)|1",
    ],
)
async def test_nothing_makes_slack_fetch_an_address(slack, ada, how, markdown):
    channel, thread = slack.adapter("slack"), await slack.thread(slack.dm(ada), ada, "root")
    message = outgoing(channel, thread, markdown, preview=True, preview_kind="stream" if how == "stream" else "message")
    ts = await channel.send(outgoing(channel, thread, "One") if how == "edit" else message)
    await channel.edit(ts, message)
    assert (slack.api.fetched, slack.refusals) == ([], [])


@pytest.mark.long
async def test_an_upload_may_take_longer_than_a_call_and_texts_pass_it(slack, ada):
    channel, place = slack.adapter("slack"), slack.dm(ada)
    channel._api.client.timeout, slack.api.upload_seconds = 1, 1.5
    upload = asyncio.create_task(channel.send(Outgoing(Address("slack", place.chat), "key", file=File("a.csv", b"1"))))
    await channel.send(outgoing(channel, place, "meanwhile"))
    await upload
    assert slack.texts() == ["meanwhile", "a.csv"]


@pytest.mark.parametrize("why", ["no threads", "root deleted"])
@pytest.mark.parametrize("file", [None, File("a.csv", b"1")])
async def test_without_its_thread_an_answer_goes_to_the_channel_once(slack, ada, why, file):
    channel, group = slack.adapter("slack"), slack.group(is_non_threadable=why == "no threads")
    message = outgoing(channel, await slack.thread(group, ada, "root"), "hello", file=file)
    if why == "root deleted":
        slack.history[group.chat].clear()
    slack.lose_receipts = 1
    with pytest.raises(TryAgain):
        await channel.send(message)
    await channel.send(replace(message, unsure_since=datetime.now(UTC)))
    assert len(slack.messages(group)) == len(slack.shown) == 1


async def test_where_history_is_refused_a_resend_is_marked_and_not_given_up(slack, ada):
    channel = slack.adapter("slack")
    refuse(slack, "conversations.history", ApiError("no_permission"))
    await channel.send(outgoing(channel, slack.dm(ada), "hello", unsure_since=datetime.now(UTC)))
    assert slack.texts() == [f"{REPEAT_MARK}\n\nhello"]


@pytest.mark.parametrize("code", ["metadata_must_be_sent_from_app", "invalid_metadata_schema", "metadata_too_large"])
async def test_refused_metadata_is_left_out(slack, ada, code):
    def no_metadata(_method, arguments):
        if "metadata" in arguments:
            raise ApiError(code)

    slack.api.intercept, channel = no_metadata, slack.adapter("slack")
    await channel.send(outgoing(channel, slack.dm(ada), "**hello**"))
    assert slack.texts() == ["**hello**"]


NEVER = """access_denied app_access_restricted channel_not_found deprecated_endpoint ekm_access_denied
    enterprise_is_restricted is_archived messages_tab_disabled no_permission not_in_channel restricted_action
    restricted_action_read_only_channel restricted_action_thread_locked restricted_action_thread_only_channel
    slack_connect_file_link_sharing_blocked team_access_not_granted team_not_found"""
LATER = """accesslimited account_inactive invalid_auth message_limit_exceeded org_login_required token_expired
    token_revoked two_factor_setup_required"""
UNSURE = "fatal_error internal_error request_timeout service_unavailable team_added_to_org"


@pytest.mark.parametrize(
    ("codes", "kind", "unsure"), [(NEVER, Refused, None), (LATER, TryAgain, False), (UNSURE, TryAgain, True)]
)
async def test_the_errors_of_a_post_are_sorted_and_named(slack, ada, codes, kind, unsure):
    channel = slack.adapter("slack")
    for code in codes.split():
        refuse(slack, "chat.postMessage", ApiError(code))
        with pytest.raises(kind, match=code) as failure:
            await channel.send(outgoing(channel, slack.dm(ada), "hello"))
        assert getattr(failure.value, "may_have_arrived", None) == unsure


async def test_retry_after_holds_for_the_method_in_every_chat_but_a_posts_only_in_its_own(slack, ada):
    channel, places = slack.adapter("slack"), [slack.group(), slack.group()]
    sent = [await channel.send(outgoing(channel, place, "hello")) for place in places]
    refuse(slack, "chat.delete", ApiError("ratelimited", after=30))
    for place, ts in zip(places, sent, strict=True):
        with pytest.raises(TryAgain) as failure:
            await channel.delete(Address("slack", place.chat), ts)
        assert 20 < failure.value.after <= 30
    refuse(slack, "chat.postMessage", ApiError("ratelimited", after=30), channel=places[0].chat)
    with pytest.raises(TryAgain):
        await channel.send(outgoing(channel, places[0], "again"))
    await channel.send(outgoing(channel, places[1], "again"))
    assert len(calls(slack, "chat.delete")) == 1
