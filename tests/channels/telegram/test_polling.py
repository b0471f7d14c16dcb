import asyncio
import logging
import traceback

import pytest

from channels.errors import ChannelDown, TryAgain
from channels.telegram.channel import TelegramChannel
from channels.types import (
    MenuItem,
)
from tests.channels.telegram.conftest import outgoing
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import eventually
from tests.loopback.telegram_checks import ApiError


async def test_nothing_is_acknowledged_before_it_is_stored(telegram, host, ada, dm):
    await telegram.say(dm, ada, "keep me")
    host.failures = 1
    with pytest.raises(ChannelDown, match="the disk is full"):
        await telegram.adapter("work").run(host)
    assert len(telegram.updates) == 1


async def test_a_backlog_of_several_batches_keeps_its_order_and_times(telegram, ada, dm, heard):
    for number in range(250):
        await telegram.say(dm, ada, str(number), at=1_000_000 + number)
    assert [(m.text, m.sent_at.timestamp()) for m in await heard()] == [(str(n), 1_000_000 + n) for n in range(250)]


async def test_update_ids_may_restart_after_an_idle_spell(telegram, host, ada, dm, monkeypatch):
    monkeypatch.setattr("channels.telegram.channel.POLL_SECONDS", 1)
    await telegram.say(dm, ada, "before")
    async with running(telegram.adapter("work"), host):
        await eventually(lambda: telegram.calls["getUpdates"] >= 3)
        telegram.restart_update_ids()
        await telegram.say(dm, ada, "after")
        await host.wait_for("after")


async def test_a_poll_that_hangs_is_given_up_for_a_new_connection(telegram, host, ada, dm, monkeypatch):
    monkeypatch.setattr("channels.telegram.channel.POLL_SECONDS", 1)
    monkeypatch.setattr("channels.telegram.channel.TIMEOUT_SECONDS", 0.5)
    async with running(telegram.adapter("work"), host) as channel:
        telegram.hang_polls = True
        await telegram.say(dm, ada, "ends the open poll")
        await eventually(lambda: any("stopped answering" in str(down) for down in host.downs))
        assert not channel.health().ok
        telegram.hang_polls = False
        await telegram.say(dm, ada, "heard again")
        await host.wait_for("heard again")
        assert channel.health().ok


async def test_a_second_poller_and_a_webhook_are_named(telegram, host):
    first = asyncio.create_task(telegram.adapter("work").run(host))
    await eventually(lambda: telegram.calls["getUpdates"] == 2)
    async with running(telegram.adapter("other"), RecordingHost()):
        with pytest.raises(ChannelDown, match=r"Another program.*channels\.work\.token"):
            await first
    telegram.webhook = True
    with pytest.raises(ChannelDown, match=r"deleteWebhook.*channels\.work\.token") as down:
        await telegram.adapter("work").run(host)
    assert down.value.needs_owner


@pytest.mark.parametrize("privacy_mode", [True, False])
async def test_privacy_mode_is_warned_of_once(telegram, host, caplog, privacy_mode):
    telegram.privacy_mode, channel = privacy_mode, telegram.adapter("work")
    for _ in range(2):
        async with running(channel, host):
            pass
    assert caplog.text.count("/setprivacy") == privacy_mode


async def test_the_menu_leaves_out_names_that_telegram_refuses(telegram, host):
    host.menu = (MenuItem("help", "long " * 100), MenuItem("deep-dive", "Has a dash"))
    async with running(telegram.adapter("work"), host):
        assert (telegram.menu, telegram.refusals) == (["help"], [])


@pytest.mark.parametrize(
    "token", ["123:AAwrongTokenOfNoRealBot", "xoxb-pasted-into-the-wrong-line", "12:a\nwrongToken"]
)
async def test_no_log_level_or_traceback_shows_the_token(telegram, host, caplog, token):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(ChannelDown, match=r"channels\.work\.token") as down:
        await TelegramChannel("work", token, telegram.url).run(host)
    assert token[-10:] not in caplog.text + "".join(traceback.format_exception(down.value))


async def test_stopping_at_any_moment_ends_the_run(telegram, host):
    for steps in range(80):
        run = asyncio.create_task(telegram.adapter("work").run(host))
        for _ in range(steps):
            await asyncio.sleep(0)
        run.cancel()
        await asyncio.wait([run], timeout=10)
        assert run.cancelled()


@pytest.mark.parametrize("method", ["getMe", "getUpdates"])
async def test_a_pause_that_telegram_asks_for_holds_at_connect_time_too(telegram, host, method):
    telegram.errors[method] = [ApiError("Too Many Requests: retry after 6", 429, retry_after=6)]
    with pytest.raises(ChannelDown, match="pause") as down:
        await telegram.adapter("work").run(host)
    assert (down.value.after, down.value.needs_owner) == (6, False)


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (ApiError("Logged out"), "logged out"),
        (ApiError("Misdirected Request: unallowed token specified", 421), "does not serve this bot"),
        (ApiError("Not Found", 404), "refused the token"),
    ],
)
async def test_a_server_that_will_not_have_the_bot_needs_the_owner_and_replies_wait(telegram, host, dm, error, advice):
    telegram.errors.update(getMe=[error], sendMessage=[error])
    with pytest.raises(ChannelDown, match=advice) as down:
        await telegram.adapter("work").run(host)
    with pytest.raises(TryAgain) as failure:
        await telegram.adapter("work").send(outgoing(dm))
    assert down.value.needs_owner and not failure.value.may_have_arrived
