"""Working out which bot each name in the store stood for, and what that bot is called now."""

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
    """From an old name to the new one."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    """What is to be recorded, by the names as they are after the moves."""
    undecided: dict[str, str] = field(default_factory=dict)
    """Channels that may be renamed ones, and whose platform could not be asked, with why. They don't connect yet."""


@dataclass(frozen=True)
class _Earlier:
    """A name in the store."""

    platform: str
    fingerprint: str | None


def fingerprint(platform: str, bot: str) -> str:
    """A hash that names a bot. Its id may be its token, which must not be stored."""
    return f"{platform}:{hashlib.sha256(bot.encode()).hexdigest()[:32]}"


def _recorded(db: Db) -> dict[str, str]:
    return {row.channel: row.fingerprint for row in db.exec(select(BotRow))}


def _earlier_names(db: Db) -> dict[str, _Earlier]:
    """A name without a record is known by its last message, whose id may hold the bot's. The latest first."""
    names = {name: _Earlier(mark.partition(":")[0], mark) for name, mark in _recorded(db).items()}
    heard = select(ArrivalRow.channel).group_by(col(ArrivalRow.channel)).order_by(func.max(ArrivalRow.sent_at).desc())
    for name in [name for name in db.exec(heard) if name not in names]:
        latest = select(ArrivalRow).where(ArrivalRow.channel == name).order_by(col(ArrivalRow.sent_at).desc())
        last = db.exec(latest.limit(1)).one()
        platform, message_id = last.sender.partition(":")[0], last.source_id.removeprefix(f"{name}:")
        bot = platforms.get(platform).bot_id_in(message_id)
        names[name] = _Earlier(platform, bot and fingerprint(platform, bot))
    return names


def _has_sessions(db: Db, name: str) -> bool:
    """As after an import."""
    return bool(rows.sessions_of(db, {name: ""}))


async def make_plan(store: Store, config: Config) -> Plan:
    """A new token under a name whose bot is nowhere else is that name's new bot, and keeps what the name has."""
    bots = {name: settings for name, settings in config.channels.items() if settings.enabled}
    marks = {name: fingerprint(each.type, each.platform.bot_id(each)) for name, each in bots.items()}
    plan, recorded = Plan(), await store.read(_recorded)
    if not (changed := [name for name in bots if recorded.get(name) != marks[name]]):
        return plan
    earlier = await store.read(_earlier_names)
    was_called = _by_fingerprint(marks, earlier)
    for platform in dict.fromkeys(bots[name].type for name in changed):
        unknown = {name: bots[name] for name in changed if name not in was_called and bots[name].type == platform}
        free = [name for name, each in earlier.items() if each.platform == platform and name not in was_called.values()]
        if unknown and free and not (len(free) == 1 and list(unknown) == free):
            try:
                was_called |= await _by_asking(store, unknown, free)
            except SendFailed as failure:
                if set(unknown) != set(free):
                    plan.undecided |= dict.fromkeys(unknown, str(failure))
    plan.moves = {old: new for new, old in was_called.items() if old != new}
    plan.fingerprints = {name: marks[name] for name in changed if name not in plan.undecided}
    for taken in [name for name in plan.moves.values() if name not in plan.moves]:
        if taken in earlier or await store.read(_has_sessions, taken):
            plan.moves[taken] = f"{taken}~{new_id()[:6]}"
    return plan


def _by_fingerprint(marks: Mapping[str, str], earlier: Mapping[str, _Earlier]) -> dict[str, str]:
    """The earlier name of each bot that is known, those that have kept theirs included."""
    was_called = {name: name for name, mark in marks.items() if name in earlier and earlier[name].fingerprint == mark}
    for name, mark in marks.items():
        same = [old for old, each in earlier.items() if each.fingerprint == mark and old not in was_called.values()]
        if same and name not in was_called:
            was_called[name] = same[0]
    return was_called


async def _by_asking(store: Store, bots: Mapping[str, ChannelSettings], names: list[str]) -> dict[str, str]:
    traces = {name: await store.read(evidence.traces_of, name) for name in names}
    was_called: dict[str, str] = {}
    for name, settings in bots.items():
        for old in sorted(traces, key=lambda old: old != name):  # its own name first
            if await evidence.is_same_bot(settings, traces[old]):
                was_called[name] = old
                del traces[old]
                break
    return was_called
