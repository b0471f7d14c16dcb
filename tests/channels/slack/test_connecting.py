"""Tokens, scopes and sockets."""

import logging
import re
import time
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from channels.errors import ChannelDown, Refused, TryAgain
from channels.slack import connection
from channels.slack.api import OPTIONAL_SCOPES, REQUIRED_SCOPES
from channels.slack.channel import SlackChannel
from channels.types import File, Outgoing
from tests.channels.slack.helpers import calls, outgoing, refuse, texts
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import eventually
from tests.loopback.slack import EVENTS, Slack
from tests.loopback.slack_api import SCOPES, ApiError


def test_the_manifest_has_what_the_adapter_needs():
    page = (Path(__file__).parents[3] / "docs/slack.md").read_text(encoding="utf-8")
    manifest = YAML(typ="safe").load(re.search(r"```yaml\n(display_information.*?)```", page, re.DOTALL)[1])
    assert set(manifest["oauth_config"]["scopes"]["bot"]) == {*REQUIRED_SCOPES, *OPTIONAL_SCOPES} == SCOPES
    assert set(manifest["settings"]["event_subscriptions"]["bot_events"]) == EVENTS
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


@pytest.mark.long
async def test_a_socket_is_kept_until_its_replacement_is_up(slack, host, channel, ada, caplog):
    slack.handshake_seconds = 0.3
    await slack.disconnect("warning")
    await eventually(lambda: len(calls(slack, "apps.connections.open")) == 2)
    assert (slack.connected, slack.connections) == (True, 1)
    await slack.disconnect("refresh_requested")
    await slack.slash(slack.dm(ada), ada, "status")
    await eventually(lambda: not slack.unacked and slack.connections == 2 and slack.sockets == 1)
    assert (texts(host), host.downs, "connections" in caplog.text) == (["/status"], [], False)


async def test_what_comes_after_the_old_socket_has_died_is_read_from_history(slack, host, ada, started):
    group = slack.group()
    async with started():
        await slack.say(group, ada, "before")
        await host.wait_for("before")
        slack.handshake_seconds = 0.3
        await slack.disconnect("refresh_requested")
        await eventually(lambda: len(calls(slack, "apps.connections.open")) == 2)
        await slack.drop_connections()
        await slack.say(group, ada, "in between")
        await host.wait_for("in between")
    assert host.downs == []


@pytest.mark.long
async def test_the_old_socket_serves_while_no_new_one_can_be_had(slack, host, channel, ada):
    refuse(slack, "apps.connections.open", ApiError("ratelimited", after=2))
    await slack.disconnect("warning")
    await eventually(lambda: len(calls(slack, "apps.connections.open")) == 2)
    slack.api.intercept = None
    await slack.slash(slack.dm(ada), ada, "status")
    await host.wait_for("/status")
    await eventually(lambda: slack.connections == 2)
    assert (host.downs, len(calls(slack, "apps.connections.open"))) == ([], 3)


@pytest.mark.long
@pytest.mark.parametrize("method", ["apps.connections.open", "auth.test"])
async def test_retry_after_is_kept_when_connecting(slack, host, method):
    tries = []

    def refuse_once(name, _arguments):
        if name == method:
            tries.append(time.monotonic())
            if len(tries) == 1:
                raise ApiError("ratelimited", after=1)

    slack.api.intercept = refuse_once
    async with running(slack.adapter("slack"), host):
        assert tries[1] - tries[0] >= 1
    assert host.downs[0].after == 1


@pytest.mark.parametrize("code", ["org_login_required", "team_added_to_org", "service_unavailable", "accesslimited"])
async def test_a_passing_refusal_is_not_blamed_on_the_token(slack, host, code):
    refuse(slack, "apps.connections.open", ApiError(code))
    with pytest.raises(ChannelDown, match=code) as down:
        await slack.adapter("slack").run(host)
    assert not down.value.needs_owner


async def test_events_that_slack_dropped_as_too_many_are_read_from_history(slack, host, channel, ada):
    group = slack.group()
    await slack.say(group, ada, "heard")
    await host.wait_for("heard")
    slack.silent, slack.redeliver_after = True, 60
    await slack.say(group, ada, "dropped")
    slack.silent = False
    await slack.interact("events_api", {"type": "app_rate_limited", "minute_rate_limited": time.time() - 60})
    await host.wait_for("dropped")
    assert host.downs == []


async def test_group_dms_can_be_shut_out_also_while_a_look_up_fails(slack, host, ada, caplog):
    caplog.set_level(logging.INFO)
    among_friends, room = slack.group("mpim"), slack.group()
    channel = SlackChannel("slack", slack.bot_token, slack.app_token, slack.settings()["apiUrl"], group_dms=False)
    refuse(slack, "conversations.info", ApiError("internal_error"))
    async with running(channel, host):
        for place, text in ((among_friends, "one"), (room, "two"), (slack.dm(ada), "three")):
            await slack.say(place, ada, text, mention=True)
        await eventually(lambda: "Could not store" in caplog.text)
        slack.api.intercept = lambda *_: None
        await eventually(lambda: "groupDms is false" in caplog.text and len(host.offered) >= 2)
    assert {message.text for message in host.offered} == {"two", "three"}
