"""Checks a WhatsApp agent's key, and looks for a competing client."""

from channels.checks import Check, Finding, failure
from channels.errors import SendFailed
from channels.whatsapp import WhatsAppSettings
from channels.whatsapp.wire import BadKey, Wire

_PROBE_SECONDS = 6


async def check(settings: WhatsAppSettings, probe: bool) -> Check:
    wire = Wire(settings)
    try:
        await wire.try_key()
        yield Finding("ok", "WhatsApp takes the key.")
        if probe:
            await wire.updates(None, _PROBE_SECONDS)  # Another poller would end this poll with its next.
            yield Finding("ok", f"No other program polled the agent in {_PROBE_SECONDS} s.")
    except SendFailed as error:
        yield failure(str(error), key=isinstance(error, BadKey))
