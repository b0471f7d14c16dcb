import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from channels.errors import ChannelDown
from channels.types import Address, Outgoing

SUPPRESS_EMBEDS, EPHEMERAL = 1 << 2, 1 << 6


def outgoing(channel, place, markdown, key="key-1", **fields):
    return Outgoing(Address("discord", place.chat, place.thread), key, channel.split(markdown)[0], **fields)


def texts(host):
    return [message.text for message in host.offered]


def requests(discord, method, ending):
    return [path for verb, path, _ in discord.rest.requests if verb == method and path.endswith(ending)]


async def why_down(discord, host):
    with pytest.raises(ChannelDown) as down:
        await asyncio.wait_for(discord.adapter("discord").run(host), 20)
    return down.value


def unsure(message, seconds=600):
    return replace(message, unsure_since=datetime.now(UTC) - timedelta(seconds=seconds))
