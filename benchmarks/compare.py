"""Baton beside nanobot, each with its default tools, prompt and settings: python -m benchmarks.compare"""

import argparse
import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from statistics import mean, median
from typing import NamedTuple

from benchmarks import isolation, nanobot
from benchmarks.report import Table, positive, progress
from benchmarks.rig import CHAT_GAP, Baton, Rig, answer, idle_cpu, rigged

PRODUCTS = {"baton": "Baton", "nanobot": f"nanobot {nanobot.VERSION}"}
PROTOCOLS = {"openai": "OpenAI", "anthropic": "Anthropic"}
MODELS = {"openai": "fake", "anthropic": "claude-sonnet-5-5"}
SENDS_A_SECOND = 30
MODEL_SECONDS = 1
MAX_FLOOR_RATIO = 1.1
MAX_IDLE_CPU = 1
MAX_TOKENS = 3000
MAX_CLAUDE_RATIO = 1.2
TURN_CHATS = 10
TURN_GAP = 0.1
SETTLE_SECONDS = 3
GIVEN_UP_SECONDS = 40


class Setup(NamedTuple):
    product: str
    protocol: str

    def __str__(self):
        return f"{PRODUCTS[self.product]}, {PROTOCOLS[self.protocol]}"


@dataclass(frozen=True)
class Row:
    title: str
    form: str
    most_ratio: float | None


ROWS = {
    "turn": Row("One turn with an instant model, median", "{:.0f} ms", 0.08),
    "cpu": Row("CPU per turn", "{:.0f} ms", 0.2),
    "chats": Row("{chats} chats at once, 1 s model", "{:.2f} s", None),
    "tokens": Row('Tokens in the request for "hi"', "{:,.0f}", None),
    "restart": Row("Restart to first reply, median", "{:.2f} s", 0.45),
    "memory": Row("Idle memory", "{:.0f} MB", 0.6),
    "idle": Row("Idle CPU", "{:.2f}%", None),
}


async def measure(setups, options):
    """Every figure that was asked for, by setup and row. They take turns, so that a busy spell slows all alike."""
    wanted, rigs, figures = set(options.rows), {}, {setup: {} for setup in setups}
    async with AsyncExitStack() as stack:
        for setup in setups:
            progress(f"Starting {setup}")
            kind = nanobot.Nanobot if setup.product == "nanobot" else Baton
            rigs[setup] = await stack.enter_async_context(rigged(TURN_CHATS + options.chats, kind))
            figures[setup]["tokens"] = await greet(rigs[setup], setup)
        await asyncio.sleep(SETTLE_SECONDS)

        def note(row, values):
            for setup, value in zip(setups, values, strict=True):
                figures[setup][row] = value

        progress("Measuring")
        if "idle" in wanted:
            note("idle", await idle_cpu(rigs.values(), options.idle_seconds))
        note("memory", [rig.use().megabytes for rig in rigs.values()])
        if wanted & {"turn", "cpu"}:
            blocks = await in_rounds(rigs, -(-options.turns // TURN_CHATS), one_in_each_chat)
            note("turn", [1000 * median(each for times, _ in own for each in times) for own in blocks])
            note("cpu", [1000 * mean(cpu for _, cpu in own) for own in blocks])
        if "chats" in wanted:
            note("chats", [await all_at_once(rig, rig.people[TURN_CHATS:]) for rig in rigs.values()])
        if "restart" in wanted:
            note("restart", map(median, await in_rounds(rigs, options.restarts, Rig.restart)))
        note("refusals", [len(rig.telegram.refusals) for rig in rigs.values()])
    return figures


async def in_rounds(rigs, count, take):
    """Each setup's results."""
    return list(zip(*[[await take(rig) for rig in rigs.values()] for _ in range(count)], strict=True))


async def greet(rig, setup):
    """Start it, and return the tokens of its first request."""
    if setup.product == "nanobot":
        rig.gateway.configure(rig.telegram, setup.protocol, MODELS[setup.protocol])
    else:
        rig.configure_baton(setup.protocol, MODELS[setup.protocol])
    await rig.start()
    await rig.exchange(rig.owner, "hi", "Hello")
    return len(json.dumps(rig.model.requests[0].body, ensure_ascii=False, separators=(",", ":"))) / 4


async def one_in_each_chat(rig):
    """The turns' times and their mean CPU. The gap lets a turn finish what it does after its reply."""
    times, before = [], rig.use().cpu_seconds
    for person in rig.people[:TURN_CHATS]:
        times.append(await rig.turn(person))
        await asyncio.sleep(TURN_GAP)
    return times, (rig.use().cpu_seconds - before) / TURN_CHATS


async def all_at_once(rig, people):
    """Seconds until all are answered. None if nanobot has given up a reply, as it does when Telegram says to wait."""

    async def slowly(seen):
        await asyncio.sleep(MODEL_SECONDS)
        return answer(seen)

    await asyncio.sleep(CHAT_GAP)
    rig.model.script, started = slowly, time.monotonic()
    try:
        await asyncio.wait_for(asyncio.gather(*map(rig.turn, people)), GIVEN_UP_SECONDS)
    except TimeoutError:
        if not isinstance(rig.gateway, nanobot.Nanobot):
            raise
        return None
    finally:
        rig.model.script = answer
    return time.monotonic() - started


def rate_floor(chats):
    """The first 30 replies can go as the model answers, and 30 more each second after."""
    return MODEL_SECONDS + (chats - 1) // SENDS_A_SECOND


def judged(name, ours, ratio, floor):
    """The target, and whether it is met, which is None where there is nothing to go by."""
    if name == "idle":
        return f"under {MAX_IDLE_CPU}% of a core", None if ours is None else ours < MAX_IDLE_CPU
    if name == "chats":
        return f"≤ {MAX_FLOOR_RATIO * floor:.1f} s", ours and ours <= MAX_FLOOR_RATIO * floor
    if name == "tokens":
        return f"under {MAX_TOKENS:,}", ours and ours < MAX_TOKENS
    return f"≤ {ROWS[name].most_ratio}", ratio and ratio <= ROWS[name].most_ratio


def beside_nanobot(figures, protocol, options):
    table = Table(f"{PROTOCOLS[protocol]} protocol", *PRODUCTS.values(), "Baton ÷ nanobot", "Target", "")
    for name in options.rows:
        ours, theirs = (figures.get(Setup(product, protocol), {}).get(name) for product in PRODUCTS)
        row, ratio = ROWS[name], ours / theirs if ours and theirs else None
        target, met = judged(name, ours, ratio, rate_floor(options.chats))
        table.add(
            row.title.format(chats=options.chats),
            *("–" if value is None else row.form.format(value) for value in (ours, theirs)),
            f"{ratio:.3f}" if ratio else "–",
            target,
            "not judged" if met is None else table.verdict(met),
        )
    return table


def between_protocols(openai, anthropic, options):
    table = Table("Baton", "Anthropic ÷ OpenAI", "Target", "")
    for name in options.rows:
        if name not in ("idle", "tokens"):
            title, ratio = ROWS[name].title.format(chats=options.chats), anthropic[name] / openai[name]
            table.add(title, f"{ratio:.2f}", f"≤ {MAX_CLAUDE_RATIO}", table.verdict(ratio <= MAX_CLAUDE_RATIO))
    return table


def report(figures, options):
    """Print the tables, and return whether a target was missed."""
    tables = [beside_nanobot(figures, protocol, options) for protocol in options.protocols]
    if all(ours := [figures.get(Setup("baton", protocol)) for protocol in PROTOCOLS]):
        tables.append(between_protocols(*ours, options))
    floor = rate_floor(options.chats)
    notes = {
        "turn": f"{options.turns} turns go round {TURN_CHATS} chats, so Telegram's limit for a chat holds none up. "
        "A turn ends when the whole answer first shows. nanobot's time includes its wait for further messages.",
        "cpu": "CPU is that of the whole process tree, from the first message to after the last reply.",
        "chats": f"Telegram's {SENDS_A_SECOND} sends a second put the floor for {options.chats} chats at {floor} s. "
        f"A dash means that replies were still missing after {GIVEN_UP_SECONDS} s.",
        "tokens": "Tokens are the characters of the owner's first request, as compact JSON, divided by 4.",
        "restart": "A restart is timed from the start of the process. The message is sent as soon as it polls.",
        "memory": "Memory is the resident size of the whole process tree, after one turn.",
    }
    refusals = "; ".join(f"{setup}: {each['refusals']}" for setup, each in figures.items())
    for table in tables[:-1]:
        table.show()
    tables[-1].show(
        *(note for name, note in notes.items() if name in options.rows),
        f"Requests that Telegram refused as too fast or malformed. {refusals}.",
    )
    return any(table.missed for table in tables)


def runnable(products):
    """nanobot runs only where it can reach nothing but loopback."""
    if isolation.is_inside():
        isolation.start_loopback()
        return products
    if "nanobot" not in products:
        return products
    if not isolation.is_possible():
        progress("nanobot is skipped: `unshare --user --map-root-user --net` can't make a network namespace here.")
    elif not nanobot.install():
        progress("nanobot is skipped: it could not be installed.")
    else:
        isolation.run_again_inside()
    return [product for product in products if product != "nanobot"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--products", nargs="+", choices=PRODUCTS, default=list(PRODUCTS))
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    parser.add_argument("--turns", type=positive, default=100, help=f"rounded up to a multiple of {TURN_CHATS}")
    parser.add_argument("--chats", type=positive, default=100)
    parser.add_argument("--restarts", type=positive, default=5)
    parser.add_argument("--idle-seconds", type=positive, default=10)
    options = parser.parse_args()
    setups = [Setup(product, protocol) for product in runnable(options.products) for protocol in options.protocols]
    figures = asyncio.run(measure(setups, options))
    sys.exit(report(figures, options) if figures else "Nothing was measured.")


if __name__ == "__main__":
    main()
