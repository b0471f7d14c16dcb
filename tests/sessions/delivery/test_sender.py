import asyncio
from contextlib import closing
from datetime import timedelta

import pytest

from channels.types import Address, Button, File
from gateway.sessions.delivery.sender import OutboxSender, backoff
from gateway.store import outbox
from gateway.store.database import Store
from gateway.util.clock import now
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import eventually
from tests.loopback.telegram import Telegram


@pytest.fixture
async def telegram():
    async with Telegram() as platform:
        yield platform


@pytest.fixture
async def store(tmp_path, database, telegram):
    """A store with an OutboxSender at work on it."""
    with closing(Store(tmp_path, database)) as store:
        async with running(telegram.adapter("telegram"), RecordingHost()) as channel:
            outbox_sender = OutboxSender(store, {"telegram": channel}, str)

            async def sweep():
                while True:
                    await outbox_sender.sweep()
                    await asyncio.sleep(0.05)

            sweeping = asyncio.create_task(sweep())
            yield store
            sweeping.cancel()
            await outbox_sender.close(0)


def new_chat(telegram):
    return Address("telegram", telegram.group().chat)


def row(store, delivery_id):
    with store.transaction(write=False) as db:
        return outbox.by_delivery_id(db, delivery_id)


async def post(store, delivery_id, address, text, file=None, **values):
    def change(db):
        outbox.post(db, delivery_id, address, text, file=file)
        outbox.by_delivery_id(db, delivery_id).sqlmodel_update(values)

    await store.write(change)


async def test_a_burst_stays_inside_the_rate_limits(store, telegram):
    chats = [new_chat(telegram) for _ in range(35)]
    for word in ("first", "second"):
        for chat in chats:
            await post(store, f"{word}{chat.chat}", chat, word)
    await eventually(lambda: len(telegram.shown) == 70)
    assert telegram.refusals == []
    assert {tuple(m.text for m in telegram.shown if m.chat == chat.chat) for chat in chats} == {("first", "second")}


async def test_a_waiting_message_holds_up_its_own_chat_only(store, telegram):
    stuck, free = new_chat(telegram), new_chat(telegram)
    await post(store, "a", stuck, "waits", tried_at=now(), due_at=now() + timedelta(hours=1))
    await post(store, "b", stuck, "behind it")
    await post(store, "c", free, "elsewhere")
    await eventually(lambda: row(store, "c").state == "sent")
    assert telegram.texts() == ["elsewhere"]
    await store.write(outbox.retry_now, "telegram")
    await eventually(lambda: telegram.texts() == ["elsewhere", "waits", "behind it"])


async def test_a_half_sent_reply_goes_on_from_its_next_part(store, telegram):
    text = "a" * 3000 + "\n\n" + "b" * 3000
    await post(store, "a", new_chat(telegram), text, File("notes.txt", b"notes"), receipts=("7",))
    await eventually(lambda: row(store, "a").state == "sent")
    assert [(m.text[:1], m.file) for m in telegram.shown] == [("b", None), ("", ("notes.txt", b"notes"))]
    assert len(row(store, "a").receipts) == 3


async def test_a_reply_whose_preview_was_deleted_is_sent_anew(store, telegram):
    await post(store, "a", new_chat(telegram), "the answer", preview_id="999")
    await eventually(lambda: telegram.texts() == ["the answer"])


async def test_retries_go_on_for_a_day(store, telegram):
    telegram.fail_sends_with = 502
    await post(store, "young", new_chat(telegram), "x", failing_since=now() - timedelta(hours=23))
    await post(store, "old", new_chat(telegram), "x", failing_since=now() - timedelta(hours=25))
    await eventually(lambda: row(store, "young").attempts and row(store, "old").attempts)
    assert (row(store, "young").state, row(store, "old").state) == ("pending", "failed")


def test_backoff_stays_short_through_a_short_outage():
    assert [backoff(attempts, timedelta(minutes=9)) for attempts in range(6)] == [1, 2, 4, 8, 8, 8]
    assert backoff(5000, timedelta(hours=5)) == 60


async def test_a_reply_that_is_posted_during_a_send_still_goes_before_a_stop(tmp_path, database, telegram):
    with closing(Store(tmp_path, database)) as store:
        outbox_sender, chat = OutboxSender(store, {"telegram": telegram.adapter("telegram")}, str), new_chat(telegram)
        await post(store, "a", chat, "first")
        await eventually(lambda: row(store, "a").state == "sent")
        await post(store, "b", chat, "second")
        await asyncio.sleep(0.2)  # it has been read, and waits for the chat's next second
        await post(store, "c", chat, "third")
        await outbox_sender.close(20)
    assert telegram.texts() == ["first", "second", "third"]


@pytest.mark.parametrize("takes_files", [True, False])
async def test_a_text_past_its_limit_keeps_its_buttons(tmp_path, database, telegram, takes_files):
    channel, chat = telegram.adapter("telegram"), new_chat(telegram)
    channel.largest_file *= takes_files
    with closing(Store(tmp_path, database)) as store:
        outbox_sender, eight = OutboxSender(store, {"telegram": channel}, str), tuple("12345678")
        await post(store, "a", chat, "word " * 20_000, receipts=eight, buttons=(Button("Yes", "/yes"),))
        await eventually(lambda: row(store, "a").state == "sent")
        await outbox_sender.close(0)
    _ninth, last = telegram.shown
    assert last.buttons == {"Yes": "/yes"}
    assert last.file[1] == b"word " * 20_000 if takes_files else "baton outbox show 1" in last.text
