"""A first direct message on Discord, written while Baton was off."""

import pytest

from tests.loopback.discord import Discord
from tests.loopback.platform import eventually

pytestmark = pytest.mark.long


async def test_those_whom_the_settings_name_are_answered(baton, model):
    async with Discord() as discord:
        names = ("Olive", "Adam", "Ada", "Bound", "Blocked", "Stranger")
        *named, blocked, stranger = people = [discord.person(name) for name in names]
        owner, admin, allowed, bound = named
        await discord.say(discord.dm(owner), owner, "from before the first start")
        baton.configure(discord)
        await baton.start(discord)
        await baton.stop()

        for person in people:
            await discord.say(discord.dm(person), person, f"I am {person.name}")
        baton.configure(
            discord,
            owner=owner,
            admins=[f"discord:{admin.id}", "discord:role:5", "telegram:6"],
            channel={"dmPolicy": "open", "allowFrom": ["404", allowed.id, blocked.id], "blockFrom": [blocked.id]},
            bindings=[{"agentId": "main", "match": {"peer": {"kind": "direct", "id": bound.id}}}],
        )
        discord.rest.throttle_dms = 1
        await baton.start(discord)
        for person in named:
            await discord.wait_for(discord.dm(person), f"echo: I am {person.name}", 60)
        await baton.settled()
        await baton.stop()
        opened = [owner.id, owner.id, admin.id, "404", allowed.id, bound.id]
        assert discord.rest.opened_dms == opened

        await discord.say(discord.dm(allowed), allowed, "me again")
        await baton.start(discord)
        await eventually(lambda: len(discord.texts()) == 5, 60)
        await baton.settled()
        assert discord.rest.opened_dms == opened
        assert discord.texts(discord.dm(stranger)) == []
        assert not any("before the first start" in seen.text for seen in model.requests)
