"""Many turns with children, jobs and compactions, to see whether anything piles up: python -m benchmarks.soak"""

import argparse
import asyncio
import re
import signal
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.history import question, words
from benchmarks.report import Table, positive, progress
from benchmarks.rig import PATIENCE, answer, rigged
from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually

SAMPLES = 20
CHILD_EVERY, JOB_EVERY = 20, 50
CONTEXT_TOKENS = 5000
"""Small, so that each chat is compacted often."""
SETTLE_SECONDS = 1.5
# What each may rise by and still count as flat. Pools of threads and of connections come and go.
SLACK = {"Memory, MB": 5, "Tasks": 2, "Threads": 2, "File handles": 5}
_COUNTS = {
    "children": "select count(*) from run where cause = 'task' and outcome = 'ok'",
    "firings": "select count(*) from firing where outcome = 'ok'",
    "compactions": "select count(*) from entry where kind = 'compaction'",
    "failed runs": "select count(*) from run where outcome not in ('ok', 'silent')",
}
_CALLS = {
    "delegate": Call("sessions_spawn", {"task": "Look something up."}),
    "remind": Call("cron", {"action": "add", "at": "2s", "message": "Look something up."}),
}


def script(seen):
    if "sessions_spawn" not in seen.tools:  # a summary, or a memory flush
        return "NO_REPLY" if seen.tools == ["memory_write"] else words(100)
    order = re.search(r"(delegate|remind) ping\d+\Z", seen.last_user)
    if order and not seen.results:
        return Say(calls=[_CALLS[order[1]]])
    asked = re.search(r"ping(\d+)\Z", seen.last_user)
    return f"{words(40)} pong{asked[1]}" if asked else answer(seen)


def message(number):
    return "remind" if number % JOB_EVERY == 1 else "delegate" if number % CHILD_EVERY == 0 else question()


async def take_turns(rig, numbers):
    async def chat(person):
        for number in numbers:
            await rig.turn(person, message(number))
            rig.model.requests.clear()

    await asyncio.gather(*map(chat, rig.people))


async def sample(rig):
    """Taken with no work under way, so that it shows what is left behind."""
    gateway, tasks = rig.gateway, rig.gateway.folder / "tasks"
    await eventually(lambda: not gateway.query("select id from job where next_due is not null"), PATIENCE, "the jobs")
    await gateway.settled(PATIENCE)
    await asyncio.sleep(SETTLE_SECONDS)
    tasks.unlink(missing_ok=True)
    gateway.process.send_signal(signal.SIGUSR1)
    await eventually(tasks.exists, what="a count of the tasks")
    use = rig.use()
    return use.megabytes, int(tasks.read_text()), use.threads, use.handles


async def soak(options):
    samples, done, started = {}, 0, time.monotonic()
    async with rigged(options.chats) as rig:
        rig.configure_baton(compaction={"smartZoneTokens": CONTEXT_TOKENS})
        rig.model.script = script
        rig.gateway.env["PYTHONPATH"] = str(Path(__file__).with_name("soak_site"))
        await rig.start()
        for part in range(1, options.samples + 1):
            until = options.turns * part // options.samples
            await take_turns(rig, iter(range(done, until)))
            done, samples[until] = until, await sample(rig)
            progress(f"{done:,} turns after {time.monotonic() - started:.0f} s: {samples[done][0]:.0f} MB")
        counts = {name: rig.gateway.query(query)[0][0] for name, query in _COUNTS.items()}
        return samples, counts | {"tracebacks in the log": rig.gateway.log.count("Traceback")}


def report(samples, counts, options):
    table = Table("Turns", *SLACK)
    for turns, figures in samples.items():
        table.add(f"{turns:,}", *(f"{figure:.0f}" for figure in figures))
    quarter = len(samples) // 4
    columns = zip(*samples.values(), strict=True)
    rises = [median(column[-quarter:]) - median(column[quarter : 2 * quarter]) for column in columns]
    table.add("Rise", *(f"{rise:+.1f}" for rise in rises))
    table.add("Flat means at most", *(f"+{slack}" for slack in SLACK.values()))
    table.add("", *(table.verdict(rise <= slack) for rise, slack in zip(rises, SLACK.values(), strict=True)))
    did_all = all(counts[name] for name in ("children", "firings", "compactions"))
    is_sound = did_all and not counts["failed runs"] and not counts["tracebacks in the log"]
    table.show(
        "The rise is from the median of the second quarter of the samples to that of the last. The first warms up.",
        f"{options.chats} Telegram chats talk at once with an instant model and contexts of {CONTEXT_TOKENS:,} tokens.",
        f"{', '.join(f'{count:,} {name}' for name, count in counts.items())}. "
        f"Some of each kind of work, and no failure: {table.verdict(is_sound)}.",
    )
    return table.missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=positive, default=20_000)
    parser.add_argument("--chats", type=positive, default=50)
    parser.add_argument("--samples", type=positive, default=SAMPLES)
    options = parser.parse_args()
    if not 4 <= options.samples <= options.turns:
        parser.error("--samples must be at least 4, and no more than --turns")
    sys.exit(report(*asyncio.run(soak(options)), options))


if __name__ == "__main__":
    main()
