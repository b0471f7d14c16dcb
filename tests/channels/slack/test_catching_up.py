"""Reading what was missed, and nothing else."""

import time

import pytest

from channels.errors import ChatMoved
from channels.slack import cursors, intake
from tests.channels.slack.helpers import calls, outgoing, refuse, texts
from tests.loopback.platform import Place, eventually
from tests.loopback.slack_api import ApiError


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


@pytest.mark.parametrize("code", ["no_permission", "ekm_access_denied", "internal_error"])
async def test_a_refused_history_holds_a_chat_once_and_follows_later(slack, host, ada, started, monkeypatch, code):
    monkeypatch.setattr(intake, "LIVE_WAIT_SECONDS", 0.1)
    group = slack.group()
    await slack.say(group, ada, "missed")
    refuse(slack, "conversations.history", ApiError(code))
    async with started():
        await slack.say(group, ada, "live")
        await host.wait_for("live")
        monkeypatch.setattr(intake, "LIVE_WAIT_SECONDS", 600)
        await slack.say(group, ada, "next")
        await host.wait_for("next")
        slack.api.intercept = None
        await host.wait_for("missed")
    assert texts(host) == ["live", "next", "missed"]


@pytest.mark.long
async def test_a_listing_starts_over_when_its_cursor_has_expired(slack, host, ada, started):
    slack.api.page_size, group = 2, slack.group()
    for number in range(5):
        await slack.say(group, ada, str(number))
    refuse(slack, "conversations.history", ApiError("invalid_cursor"), cursor="2")
    async with started():
        await eventually(lambda: len(calls(slack, "conversations.history")) > 1)
        slack.api.intercept = None
        await host.wait_for("4")
    assert texts(host) == list("01234")


@pytest.mark.parametrize("subscribed", [True, False])
async def test_a_channel_joined_without_a_join_message_keeps_its_past(slack, host, ada, started, subscribed):
    slack.events -= set() if subscribed else {"member_joined_channel"}
    group = slack.group(member=False)
    async with started():
        await eventually(lambda: "listed" in host.state)
        await slack.say(group, ada, "before", mention=True)
        await slack.invite(group, join_message=False)
        await slack.say(group, ada, "after")
        await eventually(lambda: not slack.unacked)
    await slack.say(group, ada, "missed")
    async with started():
        await host.wait_for("missed")
    assert texts(host) == ["after", "missed"]


async def test_a_slash_command_in_a_channel_just_joined_does_not_bring_up_its_past(slack, host, ada, started):
    slack.events, group = slack.events - {"member_joined_channel"}, slack.group(member=False)
    async with started():
        await eventually(lambda: "listed" in host.state)
        await slack.say(group, ada, "before", mention=True)
        await slack.invite(group, join_message=False)
        await slack.slash(group, ada, "allow")
        await host.wait_for("/allow")
    assert texts(host) == ["/allow"]


async def test_a_channel_joined_while_off_is_not_read_from_before_the_last_start(slack, host, ada, started):
    group = slack.group(member=False)
    await slack.say(group, ada, "before", mention=True)
    async with started():
        await eventually(lambda: "listed" in host.state)
    await slack.invite(group, join_message=False)
    await slack.say(group, ada, "after")
    async with started():
        await host.wait_for("after")
    assert texts(host) == ["after"]


async def test_an_edit_made_while_off_is_found_once(slack, host, ada, started):
    group = slack.group()
    ts = await slack.say(group, ada, "anybody?", at=time.time() - 30)
    async with started():
        await eventually(lambda: ts in host.state.get(f"chat:{group.chat}", ""))
    await slack.edit(group, ada, ts, "you, then", mention=True)
    for text in ("one", "two"):
        await slack.say(group, ada, text)
        async with started():
            await eventually(lambda: slack.history[group.chat][-1]["ts"] in host.state[f"chat:{group.chat}"])
    assert [(each.text, bool(each.edit)) for each in host.offered] == [
        *(("anybody?", False), ("you, then", True), ("one", False), ("two", False))
    ]


async def test_an_organisation_wide_install_reads_each_workspace(slack, host, ada, started):
    slack.organisation, groups = "E1", [slack.group(), slack.group(team="TSECOND")]
    for place in (*groups, slack.dm(ada)):
        await slack.say(place, ada, f"missed in {place.chat}")
    async with started():
        spaces = [(await host.wait_for(place.chat)).space for place in (*groups, slack.dm(ada))]
    assert (spaces, slack.refusals) == ([slack.team, "TSECOND", slack.team], [])


@pytest.mark.parametrize("told", ["by the event", "not subscribed", "while off"])
async def test_a_channel_is_followed_to_its_new_id_and_nothing_comes_twice(slack, host, ada, started, told):
    slack.events -= {"channel_id_changed"} if told == "not subscribed" else set()
    old = slack.group("private_channel", prefix="G")
    async with started():
        ts = await slack.say(old, ada, "before", mention=True)
        await eventually(lambda: ts in host.state.get(f"chat:{old.chat}", "") and "listed" in host.state)
        if told != "while off":
            new = await slack.share(old)
            await slack.say(new, ada, "live")
            await eventually(lambda: host.moves and "live" in texts(host))
    new = await slack.share(old) if told == "while off" else new
    await slack.say(Place(new.chat, ts), ada, "missed")
    async with started() as channel:
        missed = await host.wait_for("missed")
        await slack.edit(new, ada, ts, "corrected")
        edit = await host.wait_for("corrected")
        with pytest.raises(ChatMoved, match=new.chat):
            await channel.send(outgoing(channel, old, "a job's report"))
    assert (set(host.moves), missed.address.chat) == ({(old.chat, new.chat)}, new.chat)
    assert (texts(host).count("before"), edit.edit.original_id) == (1, host.offered[0].id)


async def test_two_channels_with_the_same_timestamp_are_not_taken_for_one(slack, host, ada, started):
    first, at = slack.group("private_channel", prefix="G"), time.time() - 5
    ts = await slack.say(first, ada, "in the first", at=at)
    second = slack.group()
    async with started():
        await eventually(lambda: ts in host.state.get(f"chat:{first.chat}", "") and "listed" in host.state)
    await slack.say(second, ada, "in the second", at=at)
    async with started():
        await host.wait_for("in the second")
    assert host.moves == []
