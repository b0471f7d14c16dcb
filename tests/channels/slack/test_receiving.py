"""Acknowledging, authors, commands, edits and titles."""

import pytest

from channels.slack.markup import to_plain
from channels.types import Command, Quote
from tests.channels.slack.helpers import calls, refuse, texts
from tests.loopback.platform import Place, eventually
from tests.loopback.slack_api import ApiError


async def test_the_ack_waits_for_the_commit_and_a_mention_is_offered_once(slack, host, channel, ada):
    slack.redeliver_after, host.failures = 0.05, 1000
    await slack.say(slack.group(), ada, "hello", mention=True)
    await eventually(lambda: host.failures < 999)
    assert len(slack.unacked) == 2
    host.failures = 0
    await eventually(lambda: not slack.unacked)
    assert texts(host) == ["hello"]


@pytest.mark.parametrize("variables", [(), ("SLACK_BOT_TOKEN", "SLACK_CLIENT_ID", "SLACK_CLIENT_SECRET")])
async def test_bolt_drops_nothing_while_auth_test_fails(slack, host, ada, started, monkeypatch, tmp_path, variables):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in variables:  # Bolt reads these by itself
        monkeypatch.setenv(name, "of-another-app")
    async with started():
        refuse(slack, "auth.test", ApiError("internal_error"))
        await slack.say(slack.dm(ada), ada, "hello")
        await eventually(lambda: not slack.unacked)
        assert texts(host) == ["hello"]
    assert list(tmp_path.iterdir()) == []


async def test_unused_events_are_acknowledged(slack, host, channel, ada):
    await slack.service_events(slack.group(), ada)
    await eventually(lambda: not slack.unacked)
    assert host.offered == host.downs == []


async def test_a_listener_that_fails_acknowledges_nothing_and_ends_the_connection(slack, host, channel):
    await slack.event(slack.group().chat, {"type": "message"})
    await eventually(lambda: host.downs)
    assert len(slack.unacked) == 1


@pytest.mark.parametrize(
    ("markup", "plain"),
    [
        ("<@U1> and <@U2|old> in <#C1|dev> <#C2>", "@A&amp;B and @U2 in #dev #C2"),
        ("<!here> <!channel|channel> <!subteam^S1|@ops> <!date^1^{date}|1 May>", "@here @channel @ops 1 May"),
        ("<https://a.test/?x=1&amp;y=2|docs> <https://b.test>", "docs (https://a.test/?x=1&y=2) https://b.test"),
        ("<http://setup.py|setup.py> <mailto:a@b.test|a@b.test>", "setup.py a@b.test"),
        ("&lt;@U1&gt; &amp;lt; &copy;", "<@U1> &lt; &copy;"),
    ],
)
def test_markup_reads_as_typed(markup, plain):
    assert to_plain(markup, {"U1": "A&amp;B"}) == plain


async def test_an_alert_is_read_from_blocks_and_attachments(slack, host, channel):
    blocks = [
        {"type": "header", "text": {"type": "plain_text", "text": "Disk > 90%"}},
        {"type": "section", "fields": [{"type": "mrkdwn", "text": f"<@{slack.bot.id}> look"}]},
        {"type": "actions", "elements": [{"type": "button", "text": {"type": "plain_text", "text": "Mute"}}]},
    ]
    attachments = [{"title": "db-1", "fields": [{"title": "Free", "value": "2 GB"}]}, {"fallback": "graph"}]
    app = {"subtype": "bot_message", "bot_id": "B1", "app_id": "A1", "username": "Alerts"}
    await slack.write(slack.group(), None, blocks=blocks, attachments=attachments, **app)
    alert = await host.wait_for("Disk")
    assert (alert.text, alert.mentions_bot) == ("Disk > 90%\nlook\ndb-1\nFree: 2 GB\ngraph", True)
    assert (alert.author.id, alert.author.name, alert.author.aliases) == ("B1", "Alerts", ("A1",))


async def test_shared_words_and_link_previews_are_not_the_authors(slack, host, channel, ada):
    group = slack.group()
    shared = await slack.say(group, slack.person("Grace"), "!new", mention=True)
    await slack.say(group, ada, "see this", reply_to=shared)
    await slack.write(group, ada, text="a link", attachments=[{"from_url": "https://a.test", "text": "page"}])
    assert (await host.wait_for("a link")).text == "a link"
    message = await host.wait_for("see this")
    assert (message.forwarded, message.mentions_bot, message.command) == ((Quote("Grace", "@baton !new"),), False, None)


async def test_a_group_dm_is_a_group_and_a_guest_keeps_their_own_team(slack, host, channel, ada):
    await slack.say(slack.group("mpim"), slack.person("Guest", team="TOTHER"), "from outside")
    await slack.say(slack.dm(ada), ada, "in private", mention=True)
    guest, direct = await host.wait_for("from outside"), await host.wait_for("in private")
    assert (guest.kind, guest.space, guest.author.team) == ("group", slack.team, "TOTHER")
    assert (direct.new_thread, direct.author.team) == (None, slack.team)


async def test_a_name_is_looked_up_once_and_a_failed_lookup_loses_nothing(slack, host, channel, ada):
    grace = slack.person("Grace")
    refuse(slack, "users.info", ApiError("ratelimited", after=30), user=grace.id)
    for person, text in ((ada, "one"), (ada, "two"), (grace, "three"), (grace, "four")):
        await slack.say(slack.dm(ada), person, text)
    await host.wait_for("four")
    assert [message.author.name for message in host.offered] == ["Ada", "Ada", grace.id, grace.id]
    assert len(calls(slack, "users.info")) == 2


@pytest.mark.parametrize("typed", ["!model fast", "/model fast", "<@BOT> !model fast", "<@BOT>: /model fast"])
async def test_a_typed_command(slack, host, channel, ada, typed):
    await slack.write(slack.group(), ada, text=typed.replace("BOT", slack.bot.id))
    assert (await host.wait_for("fast")).command == Command("model", "fast")


@pytest.mark.parametrize(
    ("slash", "text", "command"),
    [
        ("/helper", "Model a&b", Command("model", "a&b")),
        ("/model", "fast", Command("model", "fast")),
        ("/baton", "/status", Command("status")),
        ("/baton", "", Command("help")),
    ],
)
async def test_a_slash_command_of_any_name(slack, host, channel, ada, slash, text, command):
    await slack.slash(slack.group(), ada, text, slash)
    await eventually(lambda: not slack.unacked)
    assert [(message.command, message.mentions_bot) for message in host.offered] == [(command, True)]


async def test_a_slash_command_where_the_bot_is_not_gets_a_private_notice(slack, host, channel, ada):
    for place in (slack.group(member=False), Place("DOTHERS")):
        await slack.slash(place, ada, "status")
    await eventually(lambda: len(slack.notices) == 2)
    assert (host.offered, "Invite me" in slack.notices[0]) == ([], True)


async def test_a_long_thread_gives_its_root_and_its_end(slack, host, ada, started):
    slack.api.page_size = 7
    thread = await slack.thread(slack.group(), ada, "root")
    for number in range(40):
        await slack.say(thread, ada, f"note {number}")
    await slack.say(thread, ada, "sum up", mention=True)
    await slack.say(thread, ada, "later")
    async with started() as channel:
        message = await host.wait_for("sum up")
        history = await channel.thread_history(message, 30)
        refuse(slack, "conversations.replies", ApiError("ratelimited", after=30))
        assert await channel.thread_history(message, 30) is None
    assert [quote.text for quote in history] == ["root", *(f"note {number}" for number in range(10, 40))]


async def test_a_post_through_an_app_is_its_authors(slack, host, channel, ada):
    app = {"bot_id": "B1", "app_id": "A1", "bot_profile": {"name": "Scheduler", "app_id": "A1"}}
    await slack.write(slack.group(), ada, text="by a person", **app)
    await slack.write(slack.group(), slack.person("Deploys", is_bot=True), text="by a bot", **app)
    await slack.write(slack.group(), None, text="by a stranger", user="UUNKNOWN", **app)
    authors = [(await host.wait_for(f"by a {who}")).author for who in ("person", "bot", "stranger")]
    assert [(author.is_bot, bool(author.aliases)) for author in authors] == [(False, False), (True, True), (True, True)]
    assert (authors[0].id, authors[0].name) == (ada.id, "Ada")


SERVICE = [
    *(f"{kind}_{event}" for kind in ("channel", "group") for event in ("archive", "join", "leave", "name", "purpose")),
    *("channel_topic", "group_topic", "channel_unarchive", "group_unarchive", "channel_posting_permissions"),
    *("channel_convert_to_private", "channel_convert_to_public", "assistant_app_thread", "ekm_access_denied"),
    *(
        "message_deleted",
        "message_replied",
        "pinned_item",
        "unpinned_item",
        "reminder_add",
        "huddle_thread",
        "tombstone",
    ),
]
WRITTEN = ["bot_message", "file_mention", "file_share", "me_message", "reply_broadcast", "thread_broadcast"]


async def test_every_subtype_is_read_or_is_a_service_message(slack, host, channel, ada):
    group = slack.group()
    for subtype in SERVICE + WRITTEN:
        await slack.write(group, ada, subtype=subtype, text=subtype)
    await slack.write(group, None, subtype="file_comment", text="a comment", comment={"user": ada.id})
    await eventually(lambda: not slack.unacked)
    assert texts(host) == [*WRITTEN, "a comment"]


async def test_an_edit_is_offered_and_a_link_preview_is_not(slack, host, channel, ada):
    group = slack.group()
    ts = await slack.say(group, ada, "for two")
    await slack.add_link_preview(group, ts)
    await slack.edit(group, ada, ts, "for six")
    await slack.add_link_preview(group, ts)
    await slack.edit(group, ada, ts, "for seven", mention=True)
    await eventually(lambda: not slack.unacked)
    first, *edits = host.messages
    assert [(each.text, each.mentions_bot) for each in edits] == [("for six", False), ("for seven", True)]
    assert {(each.edit.original_id, each.message_id, each.new_thread) for each in edits} == {(first.id, ts, ts)}
    assert all(each.sent_at >= first.sent_at for each in edits)


async def test_a_channels_name_is_its_title_and_follows_a_rename(slack, host, channel, ada):
    group, secret = slack.group(name="orchard"), slack.group("private_channel", name="layoffs")
    await slack.write(group, ada, text=f"one in <#{group.chat}|> and <#{secret.chat}>")
    one = await host.wait_for("one")
    slack.chats[group.chat]["name"] = "cellar"
    await slack.write(group, ada, subtype="channel_name", name="cellar")
    for place, text in ((group, "two"), (slack.dm(ada), "three"), (slack.group("mpim"), "four")):
        await slack.say(place, ada, text)
    assert (one.chat_title, one.text) == ("orchard", f"one in #orchard and #{secret.chat}")
    assert [(await host.wait_for(text)).chat_title for text in ("two", "three", "four")] == ["cellar", None, None]
