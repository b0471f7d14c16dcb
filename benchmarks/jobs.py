"""The start and the firings with many jobs stored: python -m benchmarks.jobs"""

import argparse
import asyncio
import sys
import time
from datetime import timedelta
from statistics import median

from benchmarks.report import Table, positive, progress
from benchmarks.rig import PATIENCE, rigged
from gateway.sessions.runs.jobs import editing
from gateway.util.clock import now

MAX_SECONDS = 1
CHATS = 25
"""Fewer than Telegram's 30 sends a second, so that its limit makes no firing late."""
MINUTES_A_DAY = 24 * 60
NOTICE = timedelta(seconds=4)


def add_jobs(rig, jobs):
    """Each is its settings and the person to deliver to."""
    with rig.store() as (config, store), store.transaction() as db:
        for fields, person in jobs:
            deliver = {"channel": "telegram", "chat": rig.telegram.dm(person).chat}
            editing.add(db, config, editing.checked(fields | {"deliver": deliver}), now())


def daily_jobs(people, count):
    """Spread evenly over the day, so some fire during the benchmark."""
    for number in range(count):
        hour, minute = divmod(number % MINUTES_A_DAY, 60)
        fields = {"id": f"daily-{number}", "schedule": f"{minute} {hour} * * *", "message": "Brief me."}
        yield fields, people[number % len(people)]


async def lateness(rig, name, apart):
    """Seconds from each reminder's due time to its arrival in Telegram."""
    first, people = (now() + NOTICE).replace(microsecond=0), rig.people[:CHATS]
    due = [first + timedelta(seconds=apart * number) for number in range(CHATS)]
    jobs = [{"id": f"{name}{n}", "at": at.isoformat(), "text": f"{name}{n}"} for n, at in enumerate(due)]
    shown = [rig.telegram.when_shown(person.id, job["text"]) for job, person in zip(jobs, people, strict=True)]
    await asyncio.to_thread(add_jobs, rig, zip(jobs, people, strict=True))
    moments = await asyncio.wait_for(asyncio.gather(*shown), PATIENCE)
    epoch = time.time() - time.monotonic()
    return [epoch + moment - at.timestamp() for moment, at in zip(moments, due, strict=True)]


async def measure(options):
    async with rigged() as empty, rigged(2 * CHATS) as full:
        starts = {empty: [], full: []}
        for rig in starts:
            rig.configure_baton()
        progress(f"Storing {options.jobs:,} jobs")
        add_jobs(full, daily_jobs(full.people[CHATS:], options.jobs))
        progress("Restarting")
        for rig in starts:
            await rig.start()
            await rig.turn(rig.owner)
        for _ in range(options.restarts):
            for rig, times in starts.items():
                await asyncio.sleep(1)  # for the other to finish starting
                times.append(await rig.restart())
        await empty.stop()
        progress("Firing")
        late = {
            f"{CHATS} reminders a second apart": await lateness(full, "apart", 1),
            f"{CHATS} reminders due at once": await lateness(full, "together", 0),
        }
    return median(starts[empty]), median(starts[full]), late


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=positive, default=10_000)
    parser.add_argument("--restarts", type=positive, default=5)
    options = parser.parse_args()
    without, with_jobs, late = asyncio.run(measure(options))
    table, slower = Table(f"With {options.jobs:,} jobs stored", "Measured", "Target", ""), with_jobs - without
    table.add(
        "Restart to first reply, median",
        f"{with_jobs:.2f} s, against {without:.2f} s with none: {slower:+.2f} s",
        f"under {MAX_SECONDS} s slower",
        table.verdict(slower < MAX_SECONDS),
    )
    for title, seconds in late.items():
        measured = f"{1000 * median(seconds):.0f} ms late in the median, {1000 * max(seconds):.0f} ms at worst"
        on_time = min(seconds) >= 0 and max(seconds) < MAX_SECONDS
        table.add(title, measured, f"none early, all under {MAX_SECONDS} s late", table.verdict(on_time))
    table.show(
        "The stored jobs are daily, spread evenly over the day, and added as `baton cron add` adds them.",
        "A reminder is timed from its due time to its arrival in Telegram, each in a chat of its own.",
    )
    sys.exit(table.missed)


if __name__ == "__main__":
    main()
