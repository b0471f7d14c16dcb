"""Discord's own ways, through the real process."""

import time

import pytest

from tests.loopback.discord import Discord
from tests.loopback.discord_rest import SILENT, ApiError
from tests.loopback.model import Say
from tests.loopback.platform import eventually

pytestmark = pytest.mark.long


def script(seen):
    if "slowly" in seen.last_user.splitlines()[-1]:
        return Say("One word after another, and then the end.", chunk_size=4, chunk_delay=0.3)
    return "echo: " + seen.last_user.splitlines()[-1]


async def test_a_day_in_a_server(baton, model):
    model.script = script
    async with Discord() as discord:
        olive, general, hidden = discord.person("Olive"), discord.group(name="general"), discord.group()
        others = [discord.group() for _ in range(4)]
        discord.restrict(hidden)
        baton.configure(discord, owner=olive, channel={"groups": [discord.guild]})
        await baton.start(discord)

        # The answer is a new message that replies and notifies, and neither the preview nor the receipt is left.
        asked = await discord.say(general, olive, "answer slowly", mention=True)
        await eventually(lambda: discord.reactions)
        answer = await discord.wait_for(general, "the end.")
        await eventually(lambda: discord.messages(general) == [answer] and not discord.reactions)
        preview, final = (discord.rest.bodies[shown.id] for shown in discord.shown)
        assert (preview["flags"] & SILENT, final["flags"] & SILENT) == (SILENT, 0)
        assert final["message_reference"]["message_id"] == asked
        assert "general" in model.requests[-1].text

        await discord.forward(discord.dm(olive), olive, "see the file", attach=("plan.txt", b"quince 4107"))
        await eventually(lambda: "quince 4107" in model.requests[-1].text)

        await discord.say(hidden, olive, "an old mention", mention=True)
        await discord.command(hidden, olive, "whoami")
        await discord.wait_for(hidden, olive.id)
        discord.restrict(hidden, to=discord.bot.id)
        await discord.say(hidden, olive, "welcome", mention=True)
        await discord.wait_for(hidden, "echo: ")
        await baton.settled()
        assert not any("an old mention" in seen.text for seen in model.requests)
        assert discord.refusals == []

        # Only the requests that were already on their way meet a global limit.
        discord.rest.limited_until = time.monotonic() + 3
        await discord.say(general, olive, "first", mention=True)
        await eventually(lambda: discord.refusals)
        for place in others:
            await discord.say(place, olive, "next", mention=True)
        for place in others:
            await discord.wait_for(place, "next")
        assert not [why for why in discord.refusals if general.chat not in why]
        await baton.settled()

        discord.rest.errors.append(ApiError(403, 160005, "Thread is locked"))
        await discord.say(general, olive, "last", mention=True)
        await eventually(lambda: not discord.rest.errors)
        await baton.settled()
        assert "Thread is locked" in await baton.cli("why")
