"""Pieces for the scripted model, and for talking to the bot."""

import asyncio
import json
import re
from itertools import takewhile

from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually

OPEN = {"dmPolicy": "open", "groupPolicy": "open"}


def said(seen):
    return seen.last_user.splitlines()[-1]


def echo(seen):
    return "echo: " + said(seen)


def hold_until(event, reply):
    async def script(seen):
        await event.wait()
        return reply(seen) if callable(reply) else reply

    return script


async def ask(baton, platform, place, person, text, **how):
    """Write a message, wait until the gateway has nothing left to do, and return what the bot has added there."""
    # The root of a thread that was made just before may still be on its way.
    is_addressed = text.startswith("/") or how.get("mention")
    count = "select count(*) from arrival" + (" where fate != 'overheard'" if is_addressed else "")
    before, arrivals = len(platform.messages(place)), baton.query(count)
    if text.startswith("/"):
        await platform.command(place, person, *text[1:].split(" ", 1))
    else:
        await platform.say(place, person, text, **how)
    await eventually(lambda: baton.query(count) > arrivals, what="its arrival")
    await baton.settled()
    return "\n".join(platform.texts(place)[before:])


async def next_reply(platform, place, send):
    """For when other work is still going on."""
    before = len(platform.messages(place))
    await send
    await eventually(lambda: len(platform.messages(place)) > before, what="a reply")
    return platform.texts(place)[before]


def call(name, /, **arguments):
    return Say(calls=[Call(name, arguments)])


def agent_of(seen):
    return re.match(r"You are ([\w-]+)", seen.system)[1]


def is_child(seen):
    return "one task for another agent" in seen.system


def last_result(seen):
    return json.loads(seen.results[-1])


def steps(*plan):
    """One answer for each step of a run. Each is an answer, or a function that makes one from the request."""

    def script(seen):
        replies = takewhile(lambda message: message.role != "user", reversed(seen.messages))
        step = plan[min(sum(message.role == "assistant" for message in replies), len(plan) - 1)]
        return step(seen) if callable(step) else step

    return script


def by_words(scripts):
    """The first script whose words are in the latest message answers; "" matches every message."""

    def script(seen):
        chosen = next(script for words, script in scripts.items() if words in seen.last_user)
        return chosen(seen) if callable(chosen) else chosen

    return script


def never(_seen):
    return asyncio.Event().wait()


SIDE_CALLS = {
    "summary": "You write the summary",
    "flush": "will soon leave",
    "writer": "You write a handoff",
    "reader": "You have been handed",
    "gaps": "A reader of a handoff",
}


def kind_of(seen):
    return next((kind for kind, words in SIDE_CALLS.items() if words in seen.system), "turn")


def by_kind(**scripts):
    """One script for ordinary turns, and one for each kind of side call."""
    scripts = {
        "turn": "ok",
        "summary": "THE SUMMARY",
        "flush": "NO_REPLY",
        "writer": "THE STATE",
        "reader": "NONE",
    } | scripts

    def script(seen):
        chosen = scripts[kind_of(seen)]
        return chosen(seen) if callable(chosen) else chosen

    return script


def requests_of(model, kind):
    return [seen for seen in model.requests if kind_of(seen) == kind]


def words(tokens, stem="word"):
    return " ".join(f"{stem}{number % 900 + 100}" for number in range(tokens // 2))
