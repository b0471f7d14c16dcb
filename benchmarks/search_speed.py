"""Search times in one audience's generated history: python -m benchmarks.search_speed"""

import argparse
import random
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import accumulate, product
from pathlib import Path
from time import perf_counter

from benchmarks.stores import add_store_option, opened
from gateway.agent.models.entries import AssistantMessage, UserMessage
from gateway.store import search
from gateway.store.database import Db, Store
from gateway.store.tables import EntryRow

FACT = "my locker code is 4417"
START = datetime(2025, 1, 1, tzinfo=UTC)
IN_VIEW = 1_000
# These are in half of all entries each and never together, which is the worst case for an index.
USER_HABIT, AGENT_HABIT = "status update locker", "noted code review"
WORDS = ["".join(letters) for letters in product("bdfgklmnprtvz", "aiou", "bdfgklmnprtvz", "aiou", "bdfgkmnptvz")]
HANZI = [chr(0x4E00 + 5 * index) for index in range(3_000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
rng = random.Random(1)


def words(count: int) -> str:
    return " ".join(rng.choices(WORDS, cum_weights=ZIPF, k=count))


def chinese(count: int) -> str:
    return "".join(rng.choices(HANZI, cum_weights=ZIPF[: len(HANZI)], k=count))


def entry(number: int) -> UserMessage | AssistantMessage:
    """Words by Zipf's law and no stop words; a tenth is Chinese, and one in 500 is a long paste."""
    if number == 0:
        return UserMessage(content=FACT, name="Ada", sent_at=START)
    text = chinese if number % 20 < 2 else words
    if number % 2:
        return AssistantMessage(content=f"{AGENT_HABIT} {text(rng.randint(5, 80))}")
    content = f"{USER_HABIT} {text(3_000 if number % 500 == 2 else rng.randint(3, 20))}"
    return UserMessage(content=content, name="Ada", sent_at=START + timedelta(minutes=5 * number))


def fill(store: Store, entries: int) -> None:
    times = []
    for first in range(0, entries, 20):
        with store.transaction() as db:
            for number in range(first, min(first + 20, entries)):
                key, said = "side" if number % 100 >= 90 else "main", entry(number)
                row = EntryRow(session_key=key, session_id=key, audience="owner", kind=said.kind, entry=said)
                db.add(row)
                db.flush()
                times.append(timed(partial(search.add, db, row, "main")))
    report("add, first 1,000", times[:1_000])
    report("add, last 1,000", times[-1_000:])
    report("add, all", times)


def timed(work: Callable[[], object]) -> float:
    started = perf_counter()
    work()
    return (perf_counter() - started) * 1_000


def report(name: str, milliseconds: Iterable[float]) -> None:
    ordered = sorted(milliseconds)
    print(f"{name:<44}", *(f"{ordered[round(part * (len(ordered) - 1))]:>7.1f}" for part in (0.5, 0.95, 1)))


def measure(store: Store, entries: int) -> None:
    hidden = ("main", entries - IN_VIEW)
    memory = {
        f"{START + timedelta(days=day):%Y-%m-%d}.md": "\n".join(f"- {words(12)}" for _ in range(10))
        for day in range(365)
    }
    queries: dict[str, Callable[[], str]] = {
        "one fact": lambda: "what was my locker code?",
        "rare words": lambda: " ".join(rng.sample(WORDS[2_000:], 3)),
        "common words": lambda: " ".join(rng.sample(WORDS[:20], 5)),
        "common, never together": lambda: " ".join(rng.sample(f"{USER_HABIT} {AGENT_HABIT}".split(), 6)),
        "10 words": lambda: words(10),
        "200 words": lambda: words(200),
        "100 kB": lambda: words(17_000),
        "40 Chinese characters": lambda: chinese(40),
    }
    searches: dict[str, Callable[[Db, str], list[search.Hit]]] = {
        "find": lambda db, text: search.find(db, "owner", text, 10, agent_id="main"),
        "find in a session": lambda db, text: search.find(db, "owner", text, 10, session_key="main"),
        "recall": lambda db, text: search.recall(db, "owner", text, 3, agent_id="main", hidden=hidden),
    }

    def in_a_transaction(run: Callable[[Db, str], list[search.Hit]], text: str) -> list[search.Hit]:
        with store.transaction(write=False) as db:
            return run(db, text)

    with store.transaction() as db:
        sync = partial(search.sync_memory, db, "owner", "main", memory)
        report("sync_memory, 365 new files", [timed(sync)])
        report("sync_memory, 365 unchanged files", [timed(sync) for _ in range(20)])
        report("count_containing", [timed(partial(search.count_containing, db, "owner", "4417"))])
    everything = []
    for (name, run), (kind, make) in product(searches.items(), queries.items()):
        times = [timed(partial(in_a_transaction, run, make())) for _ in range(40)]
        report(f"{name}: {kind}", times)
        everything += times
    report("all searches", everything)
    for name, run in searches.items():
        found = [hit.content for hit in in_a_transaction(run, queries["one fact"]())]
        print(f"{name} puts the fact of the first entry first: {found[:1] == [FACT]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="keep the store in this folder, and reuse one that is there")
    add_store_option(parser)
    options = parser.parse_args()
    if options.keep and options.store != "sqlite":
        parser.error("--keep is for SQLite only")
    print(f"{'milliseconds':<44}     p50     p95     max")
    with opened(options.store, options.keep) as store:
        with store.transaction(write=False) as db:
            empty = db.get(EntryRow, 1) is None
        if empty:
            fill(store, options.entries)
        rng.seed(2)
        measure(store, options.entries)


if __name__ == "__main__":
    main()
