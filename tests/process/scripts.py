"""Pieces for the scripted model, and for talking to the bot."""

from tests.loopback.platform import eventually

OPEN = {"dmPolicy": "open", "groupPolicy": "open"}


def said(seen):
    return seen.last_user.splitlines()[-1]


def echo(seen):
    return "echo: " + said(seen)


def hold_until(event, reply):
    async def script(seen):
        await event.wait()
        return reply(seen)

    return script


async def ask(baton, platform, place, person, text, **how):
    """Write a message, wait until the gateway has nothing left to do, and return what the bot has added there."""
    before, [(arrivals,)] = len(platform.messages(place)), baton.query("select count(*) from arrival")
    if text.startswith("/"):
        await platform.command(place, person, *text[1:].split(" ", 1))
    else:
        await platform.say(place, person, text, **how)
    await baton.arrived(arrivals + 1)
    await baton.settled()
    return "\n".join(platform.texts(place)[before:])


async def next_reply(platform, place, send):
    """For when other work is still going on."""
    before = len(platform.messages(place))
    await send
    await eventually(lambda: len(platform.messages(place)) > before, what="a reply")
    return platform.texts(place)[before]
