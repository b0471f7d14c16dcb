"""Turns a second on PostgreSQL with one and two workers, and the time of a takeover: python -m benchmarks.workers"""

import argparse
import asyncio
import time
from contextlib import AsyncExitStack

from benchmarks.rig import PATIENCE, answer, rigged
from tests.loopback.platform import eventually
from tests.loopback.postgres import Postgres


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


async def turns_a_second(rig, rounds):
    async def chat(person, turns):
        for _ in range(turns):
            await rig.turn(person)

    await asyncio.gather(*(chat(person, 1) for person in rig.people))
    started = time.monotonic()
    await asyncio.gather(*(chat(person, rounds) for person in rig.people))
    return len(rig.people) * rounds / (time.monotonic() - started)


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


async def main(chats, rounds):
    with Postgres(durable=True) as server:
        async with rigged(chats) as rig, AsyncExitStack() as stack:
            rig.gateway.database = server.new_database()
            rig.configure_baton()
            await rig.start()
            print("| Measure | Result |\n|---|---|")
            print(f"| One process | {await turns_a_second(rig, rounds):.1f} turns a second |")
            await another(rig, stack, "run")
            print(f"| Two processes | {await turns_a_second(rig, rounds):.1f} turns a second |")
            led, resumed = await takeover(rig)
            print(f"| The standby's first reply, after the leader is killed | {led:.1f} s |")
            print(f"| The last reply of the runs that died with it | {resumed:.1f} s |")
    return int(led > 15 or resumed > 20)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    raise SystemExit(asyncio.run(main(options.chats, options.rounds)))
