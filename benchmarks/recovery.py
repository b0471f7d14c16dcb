"""How soon the real process gets over a kill, an outage, /stop and SIGTERM: python -m benchmarks.recovery"""

import asyncio
import time
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.loopback.discord import Discord
from tests.loopback.model import ScriptedModel
from tests.loopback.platform import eventually
from tests.loopback.process import Baton
from tests.loopback.slack import Slack
from tests.loopback.telegram import Telegram
from tests.process.scripts import OPEN, echo, hold_until, never


async def timed(work):
    started = time.monotonic()
    await work
    return time.monotonic() - started


async def measure(baton, model, platforms):
    chats = [(platforms[n % 3], platforms[n % 3].person(f"Person {n}")) for n in range(10)]

    async def everybody_says(text):
        for platform, person in chats:
            await platform.say(platform.dm(person), person, text)

    async def all_answered(text):
        await asyncio.gather(*(platform.wait_for(platform.dm(person), text, 60) for platform, person in chats))

    released = asyncio.Event()
    model.script = hold_until(released, echo)
    await everybody_says("before the kill")
    await eventually(lambda: model.open_requests == 10, 60)
    await baton.kill()
    released.set()
    await baton.start()
    yield "From the start to all ten killed turns answered", await timed(all_answered("before the kill")), 10

    for platform in platforms:
        platform.fail_sends_with = 502
    await everybody_says("in the outage")
    await asyncio.sleep(20)
    for platform in platforms:
        platform.fail_sends_with = None
    yield "From the end of a 20 s send outage to all ten replies", await timed(all_answered("in the outage")), 15

    model.script = never
    await everybody_says("for ever")
    await eventually(lambda: model.open_requests == 10)
    platform, person = chats[0]
    await platform.command(platform.dm(person), person, "stop")
    yield "From /stop to the model call's end", await timed(eventually(lambda: model.open_requests == 9)), 1
    yield "From SIGTERM to the exit, with nine runs at work", await timed(baton.stop()), 10


async def main():
    async with AsyncExitStack() as stack:
        platforms = [await stack.enter_async_context(kind()) for kind in (Telegram, Slack, Discord)]
        model = await stack.enter_async_context(ScriptedModel())
        baton = Baton(Path(stack.enter_context(TemporaryDirectory())), model)
        stack.push_async_callback(baton.kill)
        baton.configure(*platforms, channel=OPEN)
        await baton.start(*platforms)
        rows = [row async for row in measure(baton, model, platforms)]
    print("| Measure | Seconds | At most |\n|---|---|---|")
    print("\n".join(f"| {name} | {seconds:.2f} | {limit} |" for name, seconds, limit in rows))
    return int(any(seconds > limit for _, seconds, limit in rows))


if __name__ == "__main__":
    raise SystemExit(asyncio.run(main()))
