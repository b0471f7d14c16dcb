"""Checks of the models, bots and MCP servers that the config names."""

import asyncio
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from channels.checks import Check, Finding, failure
from gateway.agent.cleaning import Cleaned
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.entries import AssistantMessage, ToolResult, ToolSchema, UserMessage
from gateway.agent.models.protocol import Model, ModelError, Request
from gateway.backends.connectors.server import Connectors
from gateway.config import ChannelSettings, Config
from gateway.server.connections import build_channel

_TOOL = ToolSchema(
    name="echo",
    description="Repeat a word.",
    parameters={"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
)
_OUTPUT_TOKENS = 2048
"""Room for a model that thinks before it calls."""
_RETRY = "Check the network, and try again."
_FOR_TOOLS = "An agent needs tool calls. Turn them on in the model's server, or choose a model that makes them."


async def model(config: Config, name: str, *, call: bool = True) -> Check:
    catalog, alias = Catalog(config), config.models.get(name)
    try:
        if variable := catalog.missing_key(name):
            yield Finding("error", "It has no key.", f"Add {variable}=... to {config.env_path}.", wrong_key=True)
        elif not call:
            yield Finding("note", "It was not called.")
        elif name in (config.tools.transcription.model, config.tools.speech.model):
            yield Finding("note", "It is for voice notes, so it was not called.")
        else:
            # Params can ask for more thinking than a small limit has room for.
            limit = None if alias and alias.params else _OUTPUT_TOKENS
            yield await _tool_call(Cleaned(catalog.get(name), may_be_empty=True), limit)
    except ModelError as error:
        advice = _about_it(error, name)
        yield failure(advice, _RETRY, key=advice.startswith("It refused the key"))
    finally:
        await catalog.close()


async def _tool_call(model: Model, limit: int | None) -> Finding:
    """Have the model call a tool, and hand it the result. Raises `ModelError` if the first request fails."""
    question = UserMessage(content=f"Call {_TOOL.name} with the word hello. When you have its result, say OK.")
    request = Request("Be brief.", [question], [_TOOL], max_output_tokens=limit)
    reply = await model.complete(request, lambda _: None)
    if problem := _problem_with(reply):
        return Finding("warning", f"It answered, but {problem}.", _FOR_TOOLS)
    results = [ToolResult(call_id=call.id, name=call.name, content="hello") for call in reply.calls]
    try:
        await model.complete(replace(request, messages=[question, reply, *results]), lambda _: None)
    except ModelError as error:
        return failure(
            f"It called a tool, but failed when it was sent the result: {_about_it(error, model.name)}", _RETRY
        )
    return Finding("ok", "It made one real tool call, and took its result.")


def _problem_with(reply: AssistantMessage) -> str | None:
    if not reply.calls:
        return "was cut off before it called the tool" if reply.cut else "did not call the tool that it was asked to"
    if (call := reply.calls[0]).name != _TOOL.name:
        return f"called a tool that it was not offered ({call.name[:40]})"
    with suppress(ValueError, LookupError, TypeError):
        if isinstance(json.loads(call.arguments)["word"], str):
            return None
    return "its tool call's arguments did not fit the tool's schema"


def _about_it(error: ModelError, name: str) -> str:
    return "It" + str(error).removeprefix(name)


def bot(name: str, settings: ChannelSettings, probe: bool = False) -> Check:
    """Return the check of a channel's bot. Blocks while it imports the platform's SDK."""
    if advice := settings.platform.missing_extra():
        return _found(failure(advice))
    check = settings.platform.check(name, settings, probe=probe, in_groups=settings.group_policy != "disabled")
    return check or _plug_in(name, settings)


async def _found(finding: Finding) -> Check:
    yield finding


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
    if not config.mcp_servers[name].is_on:
        yield Finding("note", "It is disabled.")
        return
    connectors = Connectors(config)
    try:
        if problem := await connectors.check(name):
            yield Finding("error", problem, f"Correct mcpServers.{name}, or try its command or url yourself.")
        else:
            yield Finding("ok", "It lists its tools.")
    finally:
        await connectors.close()
