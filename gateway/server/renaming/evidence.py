"""Asks a platform whether a bot is the one that had a channel's name, where its token does not say."""

import asyncio
from dataclasses import dataclass

from sqlmodel import col, or_, select

from channels.errors import TryAgain
from channels.types import Address
from gateway.config import ChannelSettings
from gateway.store.database import Db
from gateway.store.envelope import UserTurn
from gateway.store.tables import InboxRow, OutboxRow

_MAX_TRACES = 3
_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Traces:
    """What a bot left in the store, by which its platform can recognise it."""

    direct_chats: list[str]
    """The ids of direct chats, each of which belongs to one bot and one person."""
    sent: list[tuple[Address, str]]


def traces_of(db: Db, channel: str) -> Traces:
    is_direct = or_(InboxRow.audience == "owner", col(InboxRow.audience).startswith("direct:"))
    asked = select(InboxRow.chat).where(InboxRow.channel == channel, InboxRow.triggered_by(UserTurn), is_direct)
    sent = select(OutboxRow).where(OutboxRow.channel == channel, OutboxRow.state == "sent", OutboxRow.text != "")
    chats = db.exec(asked.order_by(col(InboxRow.id).desc()).limit(_MAX_TRACES))
    rows = db.exec(sent.order_by(col(OutboxRow.id).desc()).limit(_MAX_TRACES)).all()
    return Traces(list(dict.fromkeys(chats)), [(row.address, row.receipts[0]) for row in rows if row.receipts])


async def is_same_bot(settings: ChannelSettings, traces: Traces) -> bool:
    """Whether the bot is in one of those direct chats, or wrote one of those messages. Raises `TryAgain`."""
    if not (traces.direct_chats or traces.sent):
        return False
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await settings.platform.is_ours(settings, traces.direct_chats, traces.sent)
    except TimeoutError:
        raise TryAgain("its platform did not answer") from None
