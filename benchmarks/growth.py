"""Turns with many chats stored, in long sessions, and beside a flood: python -m benchmarks.growth"""

import argparse
import asyncio
import itertools
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from statistics import median

from benchmarks.history import History, question
from benchmarks.report import Table, positive, progress
from benchmarks.rig import Rig, idle_cpu, rigged

MAX_SLOWER = 1.5
MAX_MEMORY_BYTES = 1.2
MAX_IDLE_CPU = 1
MAX_SLOWER_IN_FLOOD = 2
SHORT_SESSION = 300
"""Entries: a few more than a compaction keeps."""
WARM_UP = 2
TURN_GAP = 0.1


@dataclass
class Case:
    title: str
    chats: int = 0
    entries: int = 0
    full_view: bool = False
    baseline: "Case | None" = None
    rig: Rig | None = None
    times: list = field(default_factory=list)
    tokens: int = 0
    megabytes: float = 0
    idle: float = 0


def cases_of(options):
    cases = []
    if "chats" in options.parts:
        cases.append(fresh := Case("A fresh store"))
        cases += [Case(f"{count:,} chats", chats=count, baseline=fresh) for count in options.chats]
    if "sessions" in options.parts:
        cases.append(short := Case(f"A session of {SHORT_SESSION} entries", entries=SHORT_SESSION))
        cases += [Case(f"A session of {count:,} entries", entries=count, baseline=short) for count in options.entries]
        cases.append(Case("A nearly full context", entries=SHORT_SESSION, full_view=True, baseline=short))
    return cases


async def prepare(case):
    progress(f"Preparing: {case.title}")
    rig = case.rig
    rig.configure_baton()
    await rig.start()
    await rig.turn(rig.people[0])
    await rig.gateway.settled()
    await rig.stop()
    started = time.monotonic()
    await asyncio.to_thread(fill, case)
    progress(f"Filled in {time.monotonic() - started:.0f} s")
    await rig.start()


def fill(case):
    with case.rig.store() as (config, store), store.transaction() as db:
        history = History(db, config)
        history.add_chats(case.chats)
        history.add_entries(case.entries, full_view=case.full_view)


async def measure(cases, options):
    """The gateways take turns, so that whatever else the machine does slows them alike."""
    async with AsyncExitStack() as stack:
        for case in cases:
            case.rig = await stack.enter_async_context(rigged(1))
            await prepare(case)
        progress("Taking turns")
        for _ in range(WARM_UP + options.turns):
            text = question()
            for case in cases:
                case.times.append(await case.rig.turn(case.rig.people[0], text))
                await asyncio.sleep(TURN_GAP)
        await asyncio.sleep(1)
        for case, idle in zip(cases, await idle_cpu([case.rig for case in cases], options.idle_seconds), strict=True):
            case.times = case.times[WARM_UP:]
            case.idle, case.megabytes, case.tokens = idle, case.rig.use().megabytes, case.rig.model.requests[-1].tokens


def report(cases, options):
    table = Table("", "Tokens in a request", "Turn, median", "Ratio", "Memory", "Ratio", "Idle CPU", "")
    for case in cases:
        base, seconds = case.baseline or case, median(case.times)
        slower, larger = seconds / median(base.times), case.megabytes / base.megabytes
        met = slower <= MAX_SLOWER and larger <= MAX_MEMORY_BYTES and case.idle < MAX_IDLE_CPU
        table.add(
            case.title,
            f"{case.tokens:,}",
            f"{1000 * seconds:.0f} ms",
            f"{slower:.2f}" if case.baseline else "–",
            f"{case.megabytes:.0f} MB",
            f"{larger:.2f}" if case.baseline else "–",
            f"{case.idle:.2f}%",
            "not judged" if case.full_view else table.verdict(met),
        )
    table.show(
        f"Targets: a turn within {MAX_SLOWER} times and memory within {MAX_MEMORY_BYTES} times that of the fresh store "
        f"or the short session, and idle CPU under {MAX_IDLE_CPU}% of a core.",
        f"Held equal: the settings, an instant model, the same {options.turns} messages in one direct chat, and what "
        "the model has in view. Each session ends in a compaction, which keeps a summary and the latest turns.",
        "What grows: the transcript, its search index, and the inbox, run, call and outbox rows of every past turn, "
        "dated over 30 days. A stored chat has one turn. Recall searches the chat's past for each message.",
        "A real long chat moves between a context that was just compacted and a full one, whatever its length. "
        "The full one has more in view, so it is shown and not judged.",
    )
    return table.missed


async def flood(options):
    progress("Flooding")
    async with rigged(2) as rig:
        flooder, other = rig.people
        rig.configure_baton()
        await rig.start()

        async def keep_sending():
            started = time.monotonic()
            for number in itertools.count():
                await asyncio.sleep(started + number / options.flood_rate - time.monotonic())
                await rig.telegram.say(rig.telegram.dm(flooder), flooder, question())
                rig.model.requests.clear()

        quiet = [await rig.turn(other) for _ in range(WARM_UP + options.flood_turns)][WARM_UP:]
        sending = asyncio.create_task(keep_sending())
        try:
            flooded = [await rig.turn(other) for _ in range(options.flood_turns)]
        finally:
            sending.cancel()
    table, slower = Table("", "Quiet", "In the flood", "Ratio", "Target", ""), median(flooded) / median(quiet)
    table.add(
        "Another chat's turn, median",
        *(f"{1000 * median(times):.0f} ms" for times in (quiet, flooded)),
        f"{slower:.2f}",
        f"≤ {MAX_SLOWER_IN_FLOOD}",
        table.verdict(slower <= MAX_SLOWER_IN_FLOOD),
    )
    table.show(f"The flood is {options.flood_rate} messages a second from an admin, to whom no message limit applies.")
    return table.missed


def main():
    parts = ["chats", "sessions", "flood"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--chats", nargs="+", type=positive, default=[1_000, 10_000])
    parser.add_argument("--entries", nargs="+", type=positive, default=[10_000, 100_000])
    parser.add_argument("--turns", type=positive, default=30)
    parser.add_argument("--idle-seconds", type=positive, default=10)
    parser.add_argument("--flood-rate", type=positive, default=30, help="messages a second")
    parser.add_argument("--flood-turns", type=positive, default=15)
    options, missed = parser.parse_args(), False
    if cases := cases_of(options):
        asyncio.run(measure(cases, options))
        missed |= report(cases, options)
    if "flood" in options.parts:
        missed |= asyncio.run(flood(options))
    sys.exit(missed)


if __name__ == "__main__":
    main()
