"""Works out which bot each channel name in the store stood for, and what that bot is called now."""

import asyncio
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlmodel import col, func, or_, select

from channels.errors import SendFailed, TryAgain
from channels.types import Address
from gateway.config import ChannelSettings, Config, platforms
from gateway.server.renaming import rows
from gateway.store.database import Db, Store
from gateway.store.envelope import UserTurn
from gateway.store.tables import ArrivalRow, BotRow, InboxRow, OutboxRow, new_id

_MAX_TRACES = 3
_TIMEOUT_SECONDS = 10


@dataclass
class Plan:
    moves: dict[str, str] = field(default_factory=dict)
    """The new name for each old one."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    """The fingerprints to record, by channel name after the moves."""
    undecided: dict[str, str] = field(default_factory=dict)
    """The error, by channel, where the platform could not be asked about a renaming. These don't connect yet."""


def fingerprint(platform: str, bot: str) -> str:
    """Return a hash that identifies a bot. Its id may be its token, which must not be stored."""
    return f"{platform}:{hashlib.sha256(bot.encode()).hexdigest()[:32]}"


def _recorded(db: Db) -> dict[str, str]:
    return {row.channel: row.fingerprint for row in db.exec(select(BotRow))}


def _earlier_names(db: Db) -> dict[str, str]:
    """Return each stored channel's fingerprint, latest first. With no recorded bot, its last message tells."""
    names = _recorded(db)
    heard = select(ArrivalRow.channel).group_by(col(ArrivalRow.channel)).order_by(func.max(ArrivalRow.sent_at).desc())
    for name in [name for name in db.exec(heard) if name not in names]:
        latest = select(ArrivalRow).where(ArrivalRow.channel == name).order_by(col(ArrivalRow.sent_at).desc())
        last = db.exec(latest.limit(1)).one()
        platform, message_id = last.sender.partition(":")[0], last.source_id.removeprefix(f"{name}:")
        bot = platforms.get(platform).bot_id_in(message_id)
        names[name] = fingerprint(platform, bot) if bot else f"{platform}:unknown"
    return names


async def make_plan(store: Store, config: Config) -> Plan:
    """Find the renamed channels. A new token under a name whose old bot is gone keeps that name's data."""
    bots = {name: settings for name, settings in config.channels.items() if settings.enabled}
    marks = {name: fingerprint(each.type, each.platform.bot_id(each)) for name, each in bots.items()}
    plan, recorded = Plan(), await store.read(_recorded)
    if not (changed := [name for name in bots if recorded.get(name) != marks[name]]):
        return plan
    earlier = await store.read(_earlier_names)
    old_names = _by_fingerprint(marks, earlier)
    for platform in dict.fromkeys(bots[name].type for name in changed):
        unknown = {name: bots[name] for name in changed if name not in old_names and bots[name].type == platform}
        free = [old for old in earlier if earlier[old].startswith(f"{platform}:") and old not in old_names.values()]
        if unknown and free and not (len(free) == 1 and list(unknown) == free):
            try:
                old_names |= await _by_asking(store, unknown, free)
            except SendFailed as failure:
                if set(unknown) != set(free):
                    plan.undecided |= dict.fromkeys(unknown, str(failure))
    plan.moves = {old: new for new, old in old_names.items() if old != new}
    plan.fingerprints = {name: marks[name] for name in changed if name not in plan.undecided}
    for taken in [name for name in plan.moves.values() if name not in plan.moves]:
        sessions = await store.read(rows.sessions_of, {taken: ""})  # an import leaves nothing else
        if taken in earlier or sessions:
            plan.moves[taken] = f"{taken}~{new_id()[:6]}"
    return plan


def _by_fingerprint(marks: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Return the earlier name of each known bot, including those that have kept theirs."""
    old_names = {name: name for name, mark in marks.items() if earlier.get(name) == mark}
    for name, mark in marks.items():
        same = [old for old, each in earlier.items() if each == mark and old not in old_names.values()]
        if same and name not in old_names:
            old_names[name] = same[0]
    return old_names


async def _by_asking(store: Store, bots: Mapping[str, ChannelSettings], names: list[str]) -> dict[str, str]:
    """Ask the platform which earlier name each bot had, where its token does not say."""
    traces = {name: await store.read(_traces_of, name) for name in names}
    old_names: dict[str, str] = {}
    for name, settings in bots.items():
        for old in sorted(traces, key=lambda old: old != name):  # its own name first
            if await _is_same_bot(settings, *traces[old]):
                old_names[name] = old
                del traces[old]
                break
    return old_names


def _traces_of(db: Db, channel: str) -> tuple[list[str], list[tuple[Address, str]]]:
    """What a bot left in the store: direct chats, each of which belongs to one bot, and messages that it sent."""
    is_direct = or_(InboxRow.audience == "owner", col(InboxRow.audience).startswith("direct:"))
    asked = select(InboxRow.chat).where(InboxRow.channel == channel, InboxRow.triggered_by(UserTurn), is_direct)
    sent = select(OutboxRow).where(OutboxRow.channel == channel, OutboxRow.state == "sent", OutboxRow.text != "")
    chats = db.exec(asked.order_by(col(InboxRow.id).desc()).limit(_MAX_TRACES))
    replies = db.exec(sent.order_by(col(OutboxRow.id).desc()).limit(_MAX_TRACES)).all()
    return list(dict.fromkeys(chats)), [(row.address, row.receipts[0]) for row in replies if row.receipts]


async def _is_same_bot(settings: ChannelSettings, direct_chats: list[str], sent: list[tuple[Address, str]]) -> bool:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return bool(direct_chats or sent) and await settings.platform.is_ours(settings, direct_chats, sent)
    except TimeoutError:
        raise TryAgain("its platform did not answer") from None
