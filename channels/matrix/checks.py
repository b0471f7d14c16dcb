"""Checks a Matrix account's token, and that its device is free for Baton's keys. It changes nothing."""

from contextlib import suppress

from nio import Api

from channels.checks import Check, Finding, failure
from channels.errors import ChannelDown, Refused, SendFailed
from channels.matrix import MatrixSettings
from channels.matrix.api import BadToken, Homeserver
from channels.matrix.encryption import OTHER_KEYS, mark_path, published_key


async def device_of(server: Homeserver, settings: MatrixSettings) -> str:
    """The token's device. Raises `ChannelDown` if it has none, or is another account's."""
    who = await server.ask(Api.whoami)
    if who.get("user_id") != settings.user_id:
        text = f"The token is that of {who.get('user_id')}, not {settings.user_id}. Correct userId, or the token."
        raise ChannelDown(text, needs_owner=True)
    if not who.get("device_id"):
        raise ChannelDown("The token has no device, which encryption needs. Get one by logging in.", needs_owner=True)
    return str(who["device_id"])


async def check(settings: MatrixSettings) -> Check:
    try:
        async with Homeserver(settings.url, settings.token, settings.proxy) as server:
            device, mark = await device_of(server, settings), {}
            yield Finding("ok", f"The token is that of {settings.user_id}, on the device {device}.")
            with suppress(Refused):
                mark = await server.request("GET", mark_path(settings.user_id, device))
            if await published_key(server, settings.user_id, device) not in (None, mark.get("ed25519")):
                yield failure(OTHER_KEYS, key=True)
    except (SendFailed, ChannelDown) as error:
        yield failure(str(error), "Check the network, and `homeserver`.", key=isinstance(error, BadToken))
