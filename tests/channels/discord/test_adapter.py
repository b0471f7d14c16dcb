"""Discord's sessions, catching up, commands and repeats. What all platforms share is in test_contract.py."""

import logging
import time

import pytest
from discord.gateway import DiscordWebSocket
from discord.http import Route

from channels.errors import Refused, TryAgain
from channels.types import REPEAT_MARK, Address, Button, Command, File, Outgoing, Quote
from tests.channels.discord.helpers import EPHEMERAL, SUPPRESS_EMBEDS, outgoing, requests, texts, unsure, why_down
from tests.loopback.discord import FORUM, Discord
from tests.loopback.discord_rest import MAX_FILE
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import Place, eventually

# Connecting


async def test_two_bots_keep_to_their_own_api_urls_even_when_resuming(discord, channel, group):
    async with Discord() as other, running(other.adapter("other"), RecordingHost()) as second:
        await second.send(outgoing(second, other.group(), "from the second"))
        await channel.send(outgoing(channel, group, "from the first"))
        discord.gateway.resume_url = other.gateway.url
        discord.gateway.sessions.clear()
        await discord.drop_connections()
        await eventually(lambda: discord.connected and channel.health().ok)
        await discord.drop_connections()
        await eventually(lambda: discord.gateway.resumes)
        for server in (discord, other):
            assert {token for _, _, token in server.rest.requests} == {f"Bot {server.token}"}
        assert (discord.texts(), other.texts()) == (["from the first"], ["from the second"])
    assert (Route.BASE, DiscordWebSocket.DEFAULT_GATEWAY.host) == ("https://discord.com/api/v10", "gateway.discord.gg")


async def test_a_missing_intent_says_where_to_turn_it_on(discord, host):
    discord.intent_approved = False
    down = await why_down(discord, host)
    assert down.needs_owner
    assert "Turn on Message Content Intent" in str(down)
    assert discord.gateway.identifies == 1


async def test_a_dropped_connection_is_resumed_with_what_history_cannot_give(discord, host, channel, ada, group):
    await eventually(lambda: discord.menu)
    for number in range(3):
        await discord.drop_connections()
        await discord.command(group, ada, "model", f"number {number}")
        await host.wait_for(f"number {number}")
        await eventually(lambda: channel.health().ok)
    assert (discord.gateway.identifies, discord.gateway.resumes, host.downs) == (1, 3, [])


async def test_a_session_that_cannot_be_resumed_is_caught_up(discord, host, channel, ada, group):
    discord.gateway.sessions.clear()
    await discord.drop_connections()
    await discord.say(group, ada, "in the gap")
    await host.wait_for("in the gap")
    assert (discord.gateway.identifies, texts(host)) == (2, ["in the gap"])


async def test_a_restart_loop_is_held_back_until_time_has_passed(discord, host):
    host.state["identifies_repaid_at"] = str(time.time() + 170 * 120)  # as after 170 sessions
    discord.intent_approved = False
    reasons = [str(await why_down(discord, host)) for _ in range(35)]
    assert discord.gateway.identifies == 30
    [reason] = set(reasons[30:])  # The gateway logs each new wording.
    assert "connected too often" in reason
    host.state["identifies_repaid_at"] = str(float(host.state["identifies_repaid_at"]) - 120)
    for _ in range(2):
        await why_down(discord, host)
    assert discord.gateway.identifies == 31


async def test_discords_own_count_of_sessions_is_obeyed(discord, host):
    discord.rest.identifies_left = 5
    assert "connected too often" in str(await why_down(discord, host))
    assert discord.gateway.identifies == 0


async def test_an_outage_of_the_websocket_spends_no_sessions(discord, host, started):
    discord.gateway.down = True
    assert not any([(await why_down(discord, host)).needs_owner for _ in range(35)])
    discord.gateway.down = False
    async with started():
        assert (discord.gateway.identifies, host.downs) == (1, [])


# Catching up


async def test_threads_opened_or_archived_while_off_are_read(discord, host, started, ada, group):
    forum, private = discord.group(FORUM), await discord.thread(group, ada, "old", private=True)
    async with started():
        await discord.say(private, ada, "tracked")
        await host.wait_for("tracked")
    places = {
        "in a private thread": private,
        "in a new thread": await discord.thread(group, ada, "root"),
        "in an archived thread": await discord.thread(group, ada, "root"),
        "in a forum post": await discord.thread(forum, ada, "root"),
        "in a new channel": discord.group(),
    }
    for text, place in places.items():
        await discord.say(place, ada, text)
    for place in (private, places["in an archived thread"]):
        discord.set_archived(place.thread, True)
    async with started():
        for text, place in places.items():
            message = await host.wait_for(text)
            assert (message.address, message.kind) == (Address("discord", place.chat, place.thread), "group")
            assert (message.space, message.private_thread) == (discord.guild, place is private)
    assert "old" not in texts(host)
    assert discord.refusals == []


async def test_a_long_backlog_comes_once_in_order_with_roles_and_before_live_talk(discord, host, started, ada, group):
    grace, gone = discord.person("Grace"), discord.person("Gone", roles=("77",))
    async with started():
        pass
    authors = [ada, grace] * 110 + [gone]
    for number, author in enumerate(authors):
        await discord.say(group, author, str(number))
    del discord.people[gone.id]
    discord.rest.fail_history_with = 503
    async with started():
        await discord.say(group, ada, "live")
        await eventually(lambda: requests(discord, "GET", "/messages"))
        discord.rest.fail_history_with = None
        await discord.say(group, ada, "last")
        await host.wait_for("last")
    assert texts(host) == [*map(str, range(221)), "live", "last"]
    assert [message.author.roles for message in host.offered[:221]] == [("77",), ()] * 110 + [()]
    assert len(requests(discord, "GET", f"/members/{ada.id}")) == 1


async def test_a_stop_before_the_catch_up_leaves_no_gap(discord, host, started, ada, group):
    async with started():
        pass
    await discord.say(group, ada, "missed")
    discord.rest.fail_history_with = 503
    async with started():
        await discord.say(group, ada, "live")
        await eventually(lambda: len(requests(discord, "GET", "/messages")) > 1)
    discord.rest.fail_history_with = None
    async with started():
        await host.wait_for("live")
    assert texts(host) == ["missed", "live"]


async def test_a_first_dm_while_off_comes_with_the_next_and_nothing_older_does(discord, host, started, ada, group):
    places = [discord.dm(ada), group, await discord.thread(group, ada, "too old")]
    for place in places:
        await discord.say(place, ada, "too old", mention=True)
    discord.set_archived(places[2].thread, True)
    async with started():
        pass
    await discord.say(places[0], ada, "while off")
    async with started():
        for number, place in enumerate(places):
            await discord.say(place, ada, f"live {number}")
            await host.wait_for(f"live {number}")
    assert texts(host) == ["while off", "live 0", "live 1", "live 2"]
    assert host.offered[0].kind == "direct"


async def test_a_private_thread_that_began_and_was_archived_while_off_is_read(discord, host, started, ada, group):
    async with started():
        pass
    thread = await discord.thread(group, ada, "between us", private=True)
    discord.set_archived(thread.thread, True)
    async with started():
        assert (await host.wait_for("between us")).private_thread


async def test_a_deleted_room_is_forgotten(discord, host, started, ada, group):
    async with started():
        await discord.say(group, ada, "hello")
        await eventually(lambda: any(group.chat in key for key in host.state))
    del discord.channels[group.chat]
    async with started():
        await eventually(lambda: not any(group.chat in key for key in host.state))


async def test_without_read_message_history_it_warns_and_hears_live_talk(discord, host, started, ada, group, caplog):
    discord.can_read_history = False
    async with started():
        await discord.say(group, ada, "live")
        await host.wait_for("live")
    assert "give the bot the Read Message History permission in Loopback (#room-0)" in caplog.text


# Reading


async def test_the_bots_role_is_a_mention_and_markup_reads_as_names(discord, host, channel, ada, group):
    await discord.say(group, ada, f"<@&{discord.bot_role}> ask <@&77> in <#{group.chat}> <a:wave:12>")
    message = await host.wait_for("ask")
    assert (message.text, message.mentions_bot) == ("ask @role-77 in #room-0 :wave:", True)


async def test_a_webhooks_embed_is_text_and_never_a_command(discord, host, channel, group):
    embeds = [{"title": "/stop", "fields": [{"name": "Host", "value": "db1"}]}, {"type": "link", "title": "a preview"}]
    discord.post(group.chat, discord.person("Alerts", is_bot=True), "", webhook_id="5", embeds=embeds)
    message = await host.wait_for("db1")
    assert (message.text, message.command, message.author.is_bot) == ("/stop\nHost: db1", None, True)


async def test_an_unreadable_message_does_not_hold_up_its_room(discord, host, channel, ada, group, caplog):
    discord.post(group.chat, ada, "odd", attachments=[{"id": "1"}])
    await discord.say(group, ada, "next")
    await host.wait_for("next")
    assert texts(host) == ["next"]
    assert "skipped unreadable message" in caplog.text


async def test_a_forum_posts_history_starts_with_the_post_once(discord, host, channel, ada):
    post = await discord.thread(discord.group(FORUM), ada, "the post")
    for text in ("a note", "sum up"):
        await discord.say(post, ada, text)
    history = await channel.thread_history(await host.wait_for("sum up"), 30)
    assert history == [Quote("Ada", "the post"), Quote("Ada", "a note")]


# Commands and buttons


async def test_a_slash_command_has_roles_and_is_acknowledged_privately(discord, host, channel, ada, group, caplog):
    caplog.set_level(logging.DEBUG)
    await discord.command(group, ada, "model", "fast")
    [interaction] = discord.interactions.values()
    answer = await eventually(lambda: interaction["answer"])
    [message] = host.offered
    assert (message.command, message.author.roles, message.space) == (Command("model", "fast"), ("77",), discord.guild)
    assert (answer["type"], answer["data"]["flags"], discord.refusals) == (4, EPHEMERAL, [])
    assert interaction["token"] not in caplog.text


async def test_a_command_is_acknowledged_in_time_while_the_store_fails(discord, host, channel, ada, group):
    host.failures = 1000
    await discord.command(group, ada, "help")
    [interaction] = discord.interactions.values()
    await eventually(lambda: interaction["answer"] or discord.refusals)
    host.failures = 0
    await host.wait_for("/help")
    assert discord.refusals == []


async def test_buttons_and_the_menu_outlive_a_restart(discord, host, started, ada, group):
    async with started() as channel:
        await channel.send(outgoing(channel, group, "Let them in?", buttons=(Button("Allow", "/allow K7"),)))
        await eventually(lambda: discord.menu)
    async with started():
        await discord.press(discord.shown[0], ada, "Allow")
        [interaction] = discord.interactions.values()
        assert await eventually(lambda: interaction["answer"]) == {"type": 6}
        await eventually(lambda: len(requests(discord, "GET", "/commands")) == 2)
    assert [message.command for message in host.offered] == [Command("allow", "K7")]
    assert len(requests(discord, "PUT", "/commands")) == 1
    assert [command["integration_types"] for command in discord.rest.commands] == [[0], [0]]


# Sending


async def test_a_reply_pings_nobody_and_previews_no_link(discord, channel, ada, group):
    text = f"<@{ada.id}> <@&77> @everyone [see](https://example.com/a)"
    message_id = await channel.send(outgoing(channel, group, text))
    await channel.edit(message_id, outgoing(channel, group, f"{text} again"))
    assert f"<@{ada.id}>" in discord.shown[0].text
    assert (discord.shown[0].pings, discord.history[group.chat][message_id]["flags"]) == ([], SUPPRESS_EMBEDS)


@pytest.mark.parametrize("status", [429, 500, 502, 503, 504, 524])
async def test_the_sdk_does_not_retry_a_failed_send_or_edit(discord, channel, group, status):
    message_id = await channel.send(outgoing(channel, group, "first", "key-0"))
    message, discord.fail_sends_with = outgoing(channel, group, "second"), status
    for attempt in (channel.send(message), channel.edit(message_id, message)):
        with pytest.raises(TryAgain) as failure:
            await attempt
        assert (failure.value.after, failure.value.may_have_arrived) == ((1, False) if status == 429 else (None, True))
    assert (len(requests(discord, "POST", "/messages")), len(requests(discord, "PATCH", message_id))) == (2, 1)


async def test_the_sdk_does_not_sleep_on_an_empty_bucket(discord, channel, group):
    discord.enforce_rates = True
    for number in range(5):
        await channel.send(outgoing(channel, group, "hello", f"key-{number}"))
    with pytest.raises(TryAgain) as failure:
        await channel.send(outgoing(channel, group, "one too many", "key-5"))
    assert failure.value.after


async def test_final_refusals_name_their_cause(discord, channel, group):
    with pytest.raises(Refused, match="Unknown Channel"):
        await channel.send(outgoing(channel, Place("404"), "hello"))
    with pytest.raises(Refused, match="too large"):
        await channel.send(Outgoing(Address("discord", group.chat), "key", file=File("big", bytes(MAX_FILE + 1))))
    discord.fail_sends_with = 403
    with pytest.raises(Refused, match=r"Give the bot .* Send Messages in Threads"):
        await channel.send(outgoing(channel, group, "hello"))


async def test_a_recent_attempt_is_found_by_its_nonce_without_history(discord, group):
    channel, discord.can_read_history = discord.adapter("discord"), False
    message = outgoing(channel, group, "once")
    first = await channel.send(message)
    assert await discord.adapter("discord").send(unsure(message, 5)) == first
    assert discord.texts() == ["once"]


@pytest.mark.parametrize(
    ("before", "seconds_ago", "shown"),
    [
        ("The **whole** reply", 599, ["The **whole** reply"]),
        ("The **who**", 599, ["The **whole** reply"]),
        ("Something else", 599, ["Something else", "The **whole** reply"]),
        ("The **whole** reply", 900, ["The **whole** reply"] * 2),
        ("The **whole** reply", 603, ["The **whole** reply", f"{REPEAT_MARK}The **whole** reply"]),
    ],
    ids=["it arrived", "its preview arrived", "it did not", "an older twin", "a twin or a clock that is off"],
)
async def test_an_old_attempt_is_looked_for_in_history(discord, ada, group, earlier, before, seconds_ago, shown):
    channel = discord.adapter("discord")
    await earlier(outgoing(channel, group, before), seconds_ago)
    for _ in range(120):
        await discord.say(group, ada, "The **whole** reply")
    message_id = await channel.send(unsure(outgoing(channel, group, "The **whole** reply")))
    assert (discord.texts(), discord.shown[-1].id) == (shown, message_id)


async def test_an_old_upload_is_found_though_discord_stripped_it(discord, group, earlier):
    message = Outgoing(Address("discord", group.chat), "key", file=File("photo.jpg", b"exif and pixels"))
    first = await earlier(message, 599)
    discord.history[group.chat][first]["attachments"][0]["size"] = 6
    assert await discord.adapter("discord").send(unsure(message)) == first
    assert len(discord.shown) == 1


async def test_an_old_attempt_that_cannot_be_looked_for_is_marked(discord, group, earlier):
    channel, discord.can_read_history = discord.adapter("discord"), False
    message = outgoing(channel, group, "once")
    await earlier(message, 599)
    await channel.send(unsure(message))
    assert discord.texts() == ["once", f"{REPEAT_MARK}once"]
