"""Checks of the models, bots and MCP servers that the config names."""

import asyncio
import time
from collections.abc import Mapping

from channels.checks import Check, Finding, failure
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.entries import UserMessage
from gateway.agent.models.protocol import ModelError, Request
from gateway.config import ChannelSettings, Config
from gateway.server.adapters import build_channel


async def model(config: Config, name: str) -> Check:
    catalog, alias = Catalog(config), config.models.get(name)
    try:
        if variable := catalog.missing_key(name):
            yield Finding("error", "It has no key.", f"Add {variable}=... to {config.env_path}.", wrong_key=True)
        elif name == config.tools.transcription.model:
            yield Finding("note", "It is for voice notes, so it was not called.")
        else:
            # Params can ask for more thinking than a small limit has room for.
            limit = None if alias and alias.params else 16
            request = Request("Be brief.", [UserMessage(content="Say OK.")], max_output_tokens=limit)
            await catalog.get(name).complete(request, lambda _: None)
            yield Finding("ok", "It answered one tiny real call.")
    except ModelError as error:
        advice = "It" + str(error).removeprefix(name)
        yield failure(advice, "Check the network, and try again.", key=advice.startswith("It refused the key"))
    finally:
        await catalog.close()


def bot(name: str, settings: ChannelSettings, probe: bool = False) -> Check:
    """Return the check of a channel's bot. Blocks while it imports the platform's SDK."""
    check = settings.platform.check(name, settings, probe=probe, in_groups=settings.group_policy != "disabled")
    return check or _plug_in(name, settings)


async def _plug_in(name: str, settings: ChannelSettings) -> Check:
    await asyncio.to_thread(build_channel, name, settings)
    yield Finding("note", "Its plug-in loads. Its token was not tried.")


async def competing_client(state: Mapping[str, str], running: bool, probe: bool) -> Check:
    """Report another program that uses the bot. Only a listener can notice one, so this reads the saved state."""
    age = time.time() - float(state.get("rival_seen_at", 0))
    if age < 86_400:
        yield Finding(
            "error" if running and age < 120 else "warning",
            f"Another program was taking this bot's messages {age / 60:.0f} min ago.",
            "If it still runs, stop it, or give each its own bot.",
        )
    elif running:
        yield Finding("ok", "The running gateway has met no other program on this bot.")
    elif not probe:
        yield Finding("note", "Not looked for, since that would interrupt it. `baton doctor --probe` looks.")


async def mcp_server(config: Config, name: str) -> Check:
    from gateway.backends.connectors.pool import Connectors

    connectors = Connectors(config)
    try:
        if problem := await connectors.check(name):
            yield Finding("error", problem, f"Correct mcpServers.{name}, or try its command or url yourself.")
        else:
            yield Finding("ok", "It lists its tools.")
    finally:
        await connectors.close()
