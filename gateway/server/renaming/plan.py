"""Works out which bot each channel name in the store stood for, and what that bot is called now."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlmodel import col, func, select

from channels.errors import SendFailed
from gateway.config import ChannelSettings, Config, platforms
from gateway.server.renaming import evidence, rows
from gateway.store.database import Db, Store
from gateway.store.tables import ArrivalRow, BotRow, new_id


@dataclass
class Plan:
    moves: dict[str, str] = field(default_factory=dict)
    """The new name for each old one."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    """The fingerprints to record, by channel name after the moves."""
    undecided: dict[str, str] = field(default_factory=dict)
    """The error, by channel, where the platform could not be asked about a renaming. These don't connect yet."""


@dataclass(frozen=True)
class _Earlier:
    """What the store knows of the bot that had a channel name."""

    platform: str
    fingerprint: str | None


def fingerprint(platform: str, bot: str) -> str:
    """Return a hash that identifies a bot. Its id may be its token, which must not be stored."""
    return f"{platform}:{hashlib.sha256(bot.encode()).hexdigest()[:32]}"


def _recorded(db: Db) -> dict[str, str]:
    return {row.channel: row.fingerprint for row in db.exec(select(BotRow))}


def _earlier_names(db: Db) -> dict[str, _Earlier]:
    """Return the store's channel names, latest first. One with no recorded bot is known by its last message."""
    names = {name: _Earlier(mark.partition(":")[0], mark) for name, mark in _recorded(db).items()}
    heard = select(ArrivalRow.channel).group_by(col(ArrivalRow.channel)).order_by(func.max(ArrivalRow.sent_at).desc())
    for name in [name for name in db.exec(heard) if name not in names]:
        latest = select(ArrivalRow).where(ArrivalRow.channel == name).order_by(col(ArrivalRow.sent_at).desc())
        last = db.exec(latest.limit(1)).one()
        platform, message_id = last.sender.partition(":")[0], last.source_id.removeprefix(f"{name}:")
        bot = platforms.get(platform).bot_id_in(message_id)
        names[name] = _Earlier(platform, bot and fingerprint(platform, bot))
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
        free = [name for name, each in earlier.items() if each.platform == platform and name not in old_names.values()]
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


def _by_fingerprint(marks: Mapping[str, str], earlier: Mapping[str, _Earlier]) -> dict[str, str]:
    """Return the earlier name of each known bot, including those that have kept theirs."""
    old_names = {name: name for name, mark in marks.items() if name in earlier and earlier[name].fingerprint == mark}
    for name, mark in marks.items():
        same = [old for old, each in earlier.items() if each.fingerprint == mark and old not in old_names.values()]
        if same and name not in old_names:
            old_names[name] = same[0]
    return old_names


async def _by_asking(store: Store, bots: Mapping[str, ChannelSettings], names: list[str]) -> dict[str, str]:
    traces = {name: await store.read(evidence.traces_of, name) for name in names}
    old_names: dict[str, str] = {}
    for name, settings in bots.items():
        for old in sorted(traces, key=lambda old: old != name):  # its own name first
            if await evidence.is_same_bot(settings, traces[old]):
                old_names[name] = old
                del traces[old]
                break
    return old_names
