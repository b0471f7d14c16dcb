"""Turns a second on each store and with several workers, and the time of a takeover: python -m benchmarks.workers"""

import argparse
import asyncio
import os
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import aiohttp

from benchmarks.processes import use_of
from benchmarks.report import Table, positive
from benchmarks.rig import PATIENCE, Rig, TimedTelegram, answer, rigged
from tests.loopback.platform import eventually
from tests.loopback.postgres import Postgres
from tests.loopback.process import free_port

BOTS = 4
CALLERS = 24
TOKEN = "benchmark-0f3a9c71d2b84e65"


class Result(NamedTuple):
    rate: float
    cpu: float
    lock_waits: float
    cores: float


async def another(rig, stack, command):
    """A further process on the same folder, once it takes work."""
    gateway = rig.gateway
    known = len(gateway.query("select id from procrastinate_workers")) + 1  # each process has two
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


def busy_seconds():
    """The time that all of this machine's cores have worked."""
    user, nice, system, _, _, irq, soft_irq, *_ = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + irq + soft_irq) / os.sysconf("SC_CLK_TCK")


async def throughput(gateway, turns, pids, rounds):
    """`turns` has a function for each chat, which makes a turn and returns its seconds."""
    waiting = []

    async def chat(turn, count):
        return sum([await turn() for _ in range(count)])

    def cpu_seconds():
        return sum(use_of(pid).cpu_seconds for pid in pids)

    await asyncio.gather(*(chat(turn, 1) for turn in turns))
    cpu, busy, started, count = cpu_seconds(), busy_seconds(), time.monotonic(), len(turns) * rounds
    talk = asyncio.gather(*(chat(turn, rounds) for turn in turns))
    while not (await asyncio.wait([talk], timeout=0.1))[0]:
        if gateway.database:
            waiting.append(gateway.query("select count(*) from pg_locks where not granted")[0][0])
    seconds, cores = time.monotonic() - started, busy_seconds() - busy
    lock_waits = seconds * mean(waiting or [0]) / sum(await talk)
    return Result(count / seconds, (cpu_seconds() - cpu) / count, lock_waits, cores / seconds / os.cpu_count())


async def by_telegram(rigs, pids, rounds):
    turns = [partial(rig.turn, person) for rig in rigs for person in rig.people]
    return await throughput(rigs[0].gateway, turns, pids, rounds)


async def by_api(rigs, pids, rounds):
    gateway = rigs[0].gateway
    url = await gateway.url("/v1/chat/completions")

    async def turn(user):
        started, body = (
            time.monotonic(),
            {"model": "main", "user": user, "messages": [{"role": "user", "content": "hi"}]},
        )
        async with http.post(url, json=body, raise_for_status=True) as response:
            await response.read()
        return time.monotonic() - started

    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        return await throughput(gateway, [partial(turn, f"caller{n}") for n in range(CALLERS)], pids, 2 * rounds)


@asynccontextmanager
async def at_a_distance(server):
    """A new database's address, behind a relay."""
    port, program = free_port(), (sys.executable, "-m", "benchmarks.distance")
    relay = await asyncio.create_subprocess_exec(*program, str(port), str(server.port), stdout=asyncio.subprocess.PIPE)
    try:
        await relay.stdout.readline()
        yield server.new_database().replace(f":{server.port}/", f":{port}/")
    finally:
        relay.kill()
        await relay.wait()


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
        rig.gateway.settings["web"]["token"] = TOKEN
        rigs = await with_more_bots(rig, stack)
        await rig.start()
        yield rigs, stack, [rig.gateway.process.pid]


async def one_and_four(rigs, stack, pids, rounds):
    one = await by_telegram(rigs, pids, rounds)
    pids += [(await another(rigs[0], stack, command)).pid for command in ("run", "worker", "worker")]
    return one, await by_telegram(rigs, pids, rounds)


async def main(chats, rounds):
    async with running(chats) as (rigs, _, pids):
        sqlite_api, sqlite = await by_api(rigs, pids, rounds), await by_telegram(rigs, pids, rounds)
    with Postgres(durable=True) as server:
        async with running(chats, server.new_database()) as (rigs, stack, pids):
            api = await by_api(rigs, pids, rounds)
            one, four = await one_and_four(rigs, stack, pids, rounds)
            led, resumed = await takeover(rigs[0])
        async with at_a_distance(server) as url, running(chats, url) as (rigs, stack, pids):
            far_one, far_four = await one_and_four(rigs, stack, pids, rounds)
    table = Table("", "Turns a second", "Baton's CPU per turn", "Lock waits, of a turn", "Cores in use")
    for name, each in {
        "API, SQLite": sqlite_api,
        "API, PostgreSQL": api,
        "SQLite": sqlite,
        "PostgreSQL, one worker": one,
        "PostgreSQL, four workers": four,
        "2 ms away, one worker": far_one,
        "2 ms away, four workers": far_four,
    }.items():
        table.add(name, f"{each.rate:.0f}", f"{1000 * each.cpu:.0f} ms", f"{each.lock_waits:.1%}", f"{each.cores:.0%}")
    ratios, gain, verdict = (
        (one.rate / sqlite.rate, api.rate / sqlite_api.rate),
        far_four.rate / far_one.rate,
        table.verdict,
    )
    table.show(
        f"{BOTS} Telegram bots with {chats} chats each, or {CALLERS} callers of the API, and an instant model.",
        f"One worker ÷ SQLite: {ratios[0]:.2f}, and {ratios[1]:.2f} by the API (0.7: {verdict(min(ratios) >= 0.7)}).",
        f"Lock waits with four workers are under 5%: {verdict(max(four.lock_waits, far_four.lock_waits) < 0.05)}.",
        f"2 ms away, four ÷ one: {gain:.1f} (3, or all cores: {verdict(gain >= 3 or far_four.cores >= 0.9)}).",
        f"From killing the leader to the standby's first reply: {led:.1f} s (5: {verdict(led <= 5)}).",
        f"To the last reply of the runs that died with it: {resumed:.1f} s.",
    )
    return table.missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=positive, default=30, help="for each bot")
    parser.add_argument("--rounds", type=positive, default=5)
    options = parser.parse_args()
    raise SystemExit(asyncio.run(main(options.chats, options.rounds)))
