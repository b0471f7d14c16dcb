"""What is particular to Slack. The rest is in test_contract.py."""

import asyncio
import logging
import re
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from channels.errors import ChannelDown, Refused, TryAgain
from channels.slack import connection, cursors, intake
from channels.slack.api import OPTIONAL_SCOPES, REQUIRED_SCOPES
from channels.slack.channel import SlackChannel
from channels.slack.markup import to_plain
from channels.types import REPEAT_MARK, Address, Command, File, Outgoing, Quote
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import Place, eventually
from tests.loopback.slack import Slack
from tests.loopback.slack_api import SCOPES, ApiError


@pytest.fixture
async def slack():
    async with Slack() as slack:
        slack.enforce_rates = False
        yield slack


@pytest.fixture
def host():
    return RecordingHost()


@pytest.fixture
def ada(slack):
    return slack.person("Ada")


@pytest.fixture
async def channel(slack, host):
    async with running(slack.adapter("slack"), host) as channel:
        yield channel


@pytest.fixture
def started(slack, host):
    """Start a new adapter on a host whose first start was an hour ago."""
    host.state["since"] = f"{time.time() - 3600:.6f}"
    return lambda: running(slack.adapter("slack"), host)


def outgoing(channel, place, markdown, key="key-1", **fields):
    return Outgoing(Address("slack", place.chat, place.thread), key, channel.split(markdown)[0], **fields)


def texts(host):
    return [message.text for message in host.offered]


def calls(slack, method):
    return [arguments for name, arguments in slack.api.calls if name == method]


def refuse(slack, method, error, **matching):
    def intercept(name, arguments):
        if name == method and matching.items() <= arguments.items():
            raise error

    slack.api.intercept = intercept


# Set-up and failures


def test_the_manifest_has_what_the_adapter_needs():
    page = (Path(__file__).parents[2] / "docs/slack.md").read_text(encoding="utf-8")
    manifest = YAML(typ="safe").load(re.search(r"```yaml\n(display_information.*?)```", page, re.DOTALL)[1])
    assert set(manifest["oauth_config"]["scopes"]["bot"]) == {*REQUIRED_SCOPES, *OPTIONAL_SCOPES} == SCOPES
    events = {"app_mention", *(f"message.{kind}" for kind in ("channels", "groups", "im", "mpim"))}
    assert set(manifest["settings"]["event_subscriptions"]["bot_events"]) == events
    assert manifest["settings"]["socket_mode_enabled"]
    assert manifest["settings"]["interactivity"]["is_enabled"]
    assert not manifest["features"]["app_home"]["messages_tab_read_only_enabled"]


@pytest.mark.parametrize(
    ("bot", "app", "named"),
    [
        ("wrong", "app", "botToken"),
        ("bot", "wrong", "appToken"),
        ("app", "bot", "botToken"),
        ("bot", "bot", "appToken"),
    ],
)
async def test_a_bad_token_is_named(slack, host, bot, app, named):
    tokens = {"bot": slack.bot_token, "app": slack.app_token, "wrong": "xoxb-wrong"}
    channel = SlackChannel("slack", tokens[bot], tokens[app], slack.settings()["apiUrl"])
    with pytest.raises(ChannelDown, match=named) as down:
        await channel.run(host)
    assert down.value.needs_owner
    assert channel.health().detail == str(down.value)


async def test_missing_scopes_are_named(slack, host):
    slack.scopes -= {"chat:write", "im:history"}
    with pytest.raises(ChannelDown, match="chat:write, im:history") as down:
        await slack.adapter("slack").run(host)
    assert down.value.needs_owner


async def test_a_missing_optional_scope_warns_once(slack, host, ada, started, caplog):
    slack.scopes -= {"users:read", "files:write"}
    async with started() as channel:
        await slack.say(slack.dm(ada), slack.person("Grace"), "one")
        await slack.say(slack.dm(ada), ada, "two")
        message = await host.wait_for("two")
        with pytest.raises(Refused, match="files:write"):
            await channel.send(Outgoing(message.address, "key", file=File("a.txt", b"a")))
    assert (message.author.name, message.author.team) == (ada.id, slack.team)
    assert (caplog.text.count("users:read"), caplog.text.count("files:write"), host.downs) == (1, 1, [])


async def test_a_token_revoked_while_connected_shows_in_health(slack, channel, ada):
    slack.token_valid = False
    with pytest.raises(TryAgain):
        await channel.send(outgoing(channel, slack.dm(ada), "hello"))
    await eventually(lambda: "botToken" in channel.health().detail)


async def test_a_silent_socket_is_noticed_and_nothing_is_lost(slack, host, ada, started, monkeypatch):
    monkeypatch.setattr(connection, "PING_SECONDS", 0.4)
    async with started():
        slack.silent = True
        await slack.say(slack.dm(ada), ada, "into the void")
        await eventually(lambda: host.downs)
        slack.silent = False
        await host.wait_for("into the void")
    assert "lost" in str(host.downs[0])


async def test_a_routine_refresh_is_no_failure_but_socket_mode_off_is(slack, host, channel):
    await slack.disconnect("refresh_requested")
    await eventually(lambda: slack.connections == 2 and channel.health().ok)
    assert host.downs == []
    await slack.disconnect("link_disabled")
    down = (await eventually(lambda: host.downs))[0]
    assert (down.needs_owner, "Socket Mode" in str(down)) == (True, True)


async def test_the_debug_log_holds_no_secret(slack, host, ada, started, caplog):
    caplog.set_level(logging.DEBUG)
    async with started():
        await slack.say(slack.dm(ada), ada, "private words")
        await host.wait_for("private words")
    assert not re.search("xoxb|xapp|ticket|private words", caplog.text)


async def test_a_proxy_is_not_used_for_this_machine(slack, ada, monkeypatch):
    async with Slack() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        async with running(slack.adapter("slack"), RecordingHost()):
            assert proxy.api.calls == []


# Receiving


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
    assert (message.quote, message.mentions_bot, message.command) == (Quote("Grace", "@baton !new"), False, None)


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


# Catching up


async def test_a_backlog_of_many_pages_comes_before_a_live_message(slack, host, ada, started):
    slack.api.page_size, group = 5, slack.group("private_channel")
    thread = await slack.thread(group, ada, "0")
    for number in range(1, 30):
        await slack.say(thread if number % 3 else group, ada, str(number))
    async with started():
        await slack.say(group, ada, "30")
        await host.wait_for("30")
    assert texts(host) == [str(number) for number in range(31)]


async def test_threads_with_old_roots_are_read_if_tracked_or_near_the_top(slack, host, ada, started):
    slack.api.page_size, group, long_ago = 3, slack.group(), time.time() - 86400
    roots = [await slack.say(group, ada, "old", at=long_ago + number) for number in range(6)]
    tracked, untracked = Place(group.chat, roots[0]), Place(group.chat, roots[-1])
    await slack.say(untracked, ada, "before the first start", mention=True, at=long_ago + 60)
    async with started():
        await slack.say(tracked, ada, "traffic")
        await eventually(lambda: not slack.unacked)
    await slack.say(tracked, ada, "in the tracked one")
    await slack.say(untracked, ada, "in the other", mention=True)
    async with started():
        await host.wait_for("in the tracked one")
    assert sorted(texts(host)) == ["in the other", "in the tracked one", "traffic"]


@pytest.mark.parametrize("age", [600, 86400], ids=["roots in the gap", "roots below the first page"])
async def test_restarts_that_each_read_two_threads_reach_them_all(slack, host, ada, started, monkeypatch, age):
    monkeypatch.setattr(intake, "READ_WAIT_SECONDS", 0.3)
    slack.api.page_size, group, allowed = 2, slack.group(), []
    roots = [await slack.say(group, ada, "root", at=time.time() - age + number) for number in range(7)]
    host.state |= {f"thread:{group.chat}:{root}": root for root in roots}
    await slack.say(Place(group.chat, roots[0]), ada, "in the oldest")
    for root in roots[1:]:
        await slack.say(Place(group.chat, root), ada, "talk")

    def two_reads(method, _arguments):
        if method == "conversations.replies" and not allowed.pop():
            raise ApiError("ratelimited", after=60)

    slack.api.intercept = two_reads
    for lives in range(1, 5):
        allowed[:] = [False, True, True]
        async with started():
            await eventually(lambda n=2 * lives: sum(key.startswith("read:") for key in host.state) >= min(n, 7))
    assert sorted(text for text in texts(host) if text != "root") == ["in the oldest", *["talk"] * 6]


async def test_a_thread_in_which_only_the_bot_has_replied_is_tracked_unread(slack, host, ada, started):
    group = slack.group()
    answered, followed = [Place(group.chat, await slack.say(group, ada, "ask")) for _ in range(2)]
    for thread in (answered, followed):
        await slack.write(thread, slack.bot, text="answer")
    await slack.say(followed, ada, "and another thing")
    async with started():
        await host.wait_for("and another thing")
        await eventually(lambda: f"chat:{group.chat}" in host.state)
    assert [arguments["ts"] for arguments in calls(slack, "conversations.replies")] == [followed.thread]
    assert f"thread:{group.chat}:{answered.thread}" in host.state


async def test_nothing_is_read_from_before_the_bot_joined(slack, host, ada, started):
    group = slack.group()
    await slack.say(group, ada, "before", mention=True)
    await slack.write(group, slack.bot, subtype="channel_join")
    await slack.say(group, ada, "after")
    async with started():
        await host.wait_for("after")
    assert texts(host) == ["after"]


async def test_a_live_message_passes_a_stalled_catch_up_without_closing_the_gap(slack, host, ada, started, monkeypatch):
    monkeypatch.setattr(intake, "LIVE_WAIT_SECONDS", 0.1)
    group = slack.group()
    await slack.say(group, ada, "missed", at=time.time() - 600)
    refuse(slack, "conversations.history", ApiError("ratelimited", after=60))
    async with started() as channel:
        await eventually(lambda: calls(slack, "conversations.history"))
        await slack.say(group, ada, "live")
        await channel.send(outgoing(channel, group, "an answer"))
        await eventually(lambda: not slack.unacked)
    assert (texts(host), len(calls(slack, "conversations.history"))) == (["live"], 1)
    slack.api.intercept = None
    async with started():
        await host.wait_for("missed")


@pytest.mark.parametrize("error", [ApiError("ratelimited", after=1), ApiError("internal_error")])
async def test_catching_up_goes_on_after_a_failure(slack, host, ada, started, error):
    await slack.say(slack.group(), ada, "missed")
    refuse(slack, "conversations.history", error)
    async with started():
        await eventually(lambda: calls(slack, "conversations.history"))
        slack.api.intercept = None
        await host.wait_for("missed")
    assert host.downs == []


async def test_a_message_overtaken_by_a_later_one_is_found(slack, host, ada, started):
    async with started():
        await slack.say(slack.dm(ada), ada, "later")
        await eventually(lambda: not slack.unacked)
    await slack.say(slack.dm(ada), ada, "earlier", at=time.time() - 5)
    async with started():
        await host.wait_for("earlier")
    assert texts(host) == ["later", "earlier"]


async def test_the_most_recently_active_chat_is_read_first(slack, host, ada, started):
    quiet, older, newer = slack.group(), slack.group(), slack.group()
    async with started():
        for place in (older, newer):
            await slack.say(place, ada, "hello")
        await eventually(lambda: not slack.unacked)
    for place in (quiet, older, newer):
        await slack.say(place, ada, f"missed in {place.chat}")
    async with started():
        await host.wait_for(quiet.chat)
    assert [message.address.chat for message in host.offered[2:]] == [newer.chat, older.chat, quiet.chat]


async def test_other_peoples_threads_do_not_push_out_the_bots(slack, host, channel, ada, monkeypatch):
    monkeypatch.setitem(cursors.MAX_THREADS, "seen", 2)
    group = slack.group()
    kept = [await slack.say(group, ada, "ours", mention=True)]
    threads = [await slack.thread(group, ada, "theirs") for _ in range(4)]
    for thread in threads:
        await slack.say(thread, ada, "talk")
    await eventually(lambda: not slack.unacked)
    kept += [thread.thread for thread in threads[-2:]]
    assert sorted(key.split(":")[2] for key in host.state if key.startswith(("thread:", "seen:"))) == kept


# Sending, which needs no connection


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
