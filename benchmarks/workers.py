"""Turns a second on each store and with two workers, and the time of a takeover: python -m benchmarks.workers"""

import argparse
import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import mean

from benchmarks.processes import use_of
from benchmarks.report import Table, positive
from benchmarks.rig import PATIENCE, Rig, TimedTelegram, answer, rigged
from tests.loopback.platform import eventually
from tests.loopback.postgres import Postgres

BOTS = 4


async def another(rig, stack, command):
    """A further process on the same folder, once it takes work."""
    gateway = rig.gateway
    known = len(gateway.query("select id from procrastinate_workers"))
    with open(gateway.folder / "baton.log", "ab") as log:
        process = await gateway.spawn(command, stdout=log, stderr=log)
    stack.push_async_callback(process.wait)
    stack.callback(lambda: process.returncode is None and process.kill())
    await eventually(lambda: len(gateway.query("select id from procrastinate_workers")) > known, PATIENCE)
    return process


async def with_more_bots(rig, stack):
    """One bot may send 30 messages a second, which would be the limit that is measured."""
    rigs, settings = [rig], rig.gateway.settings
    for number in range(1, BOTS):
        bot = await stack.enter_async_context(TimedTelegram())
        rigs.append(more := Rig(rig.gateway, bot, rig.model, len(rig.people)))
        settings["channels"][f"bot{number}"] = bot.settings()
        settings["admins"] += [f"telegram:{person.id}" for person in more.people]
    rig.gateway.save()
    return rigs


async def throughput(rigs, pids, rounds):
    """Turns a second, and for each turn the processes' CPU and the time for which the write lock is held."""
    chats, gateway, locked = [(rig, person) for rig in rigs for person in rig.people], rigs[0].gateway, []

    async def chat(rig, person, turns):
        for _ in range(turns):
            await rig.turn(person)

    def cpu_seconds():
        return sum(use_of(pid).cpu_seconds for pid in pids)

    await asyncio.gather(*(chat(*each, 1) for each in chats))
    started, cpu, turns = time.monotonic(), cpu_seconds(), len(chats) * rounds
    talk = asyncio.gather(*(chat(*each, rounds) for each in chats))
    while not (await asyncio.wait([talk], timeout=0.05))[0]:
        if gateway.database:
            locked.append(bool(gateway.query("select 1 from pg_locks where locktype = 'advisory' and granted")))
    await talk
    seconds, cpu = time.monotonic() - started, cpu_seconds() - cpu
    held = f"{1000 * seconds * mean(locked) / turns:.0f} ms" if locked else "–"
    return f"{turns / seconds:.0f}", f"{1000 * cpu / turns:.0f} ms", held


async def takeover(rig):
    """Seconds from killing the leader, with runs in it, until another polls and until all of those are answered."""
    released = asyncio.Event()

    async def held(seen):
        await released.wait()
        return answer(seen)

    rig.model.script = held
    turns = asyncio.gather(*(rig.turn(person) for person in rig.people))
    await eventually(lambda: rig.model.open_requests == len(rig.people), PATIENCE)
    await rig.gateway.kill()
    killed = time.monotonic()
    released.set()
    await rig.turn(rig.owner)
    led = time.monotonic() - killed
    await turns
    return led, time.monotonic() - killed


@asynccontextmanager
async def running(chats, database=None):
    async with rigged(chats) as rig, AsyncExitStack() as stack:
        rig.gateway.database = database
        rig.configure_baton()
        rigs = await with_more_bots(rig, stack)
        await rig.start()
        yield rigs, stack, [rig.gateway.process.pid]


async def main(chats, rounds):
    table = Table("", "Turns a second", "Baton's CPU per turn", "Write lock held per turn")
    async with running(chats) as (rigs, _, pids):
        table.add("SQLite", *await throughput(rigs, pids, rounds))
    with Postgres(durable=True) as server:
        async with running(chats, server.new_database()) as (rigs, stack, pids):
            table.add("PostgreSQL, one worker", *await throughput(rigs, pids, rounds))
            pids.append((await another(rigs[0], stack, "run")).pid)
            table.add("PostgreSQL, two workers", *await throughput(rigs, pids, rounds))
            led, resumed = await takeover(rigs[0])
    table.show(
        f"{BOTS} Telegram bots with {chats} chats each, an instant model, and {rounds} turns in each chat.",
        "The workers are `baton run` and a standby. The lock is sampled in pg_locks.",
        f"From killing the leader to the standby's first reply: {led:.1f} s (at most 15: {table.verdict(led <= 15)}).",
        f"To the last reply of the runs that died with it: {resumed:.1f} s (20: {table.verdict(resumed <= 20)}).",
    )
    return table.missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=positive, default=30, help="for each bot")
    parser.add_argument("--rounds", type=positive, default=8)
    options = parser.parse_args()
    raise SystemExit(asyncio.run(main(options.chats, options.rounds)))
