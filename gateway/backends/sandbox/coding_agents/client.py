"""Baton's end of the Agent Client Protocol. Importing this loads the SDK, which takes about a second."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, cast

import acp
from acp import schema
from pydantic import ValidationError

from gateway.backends.sandbox.coding_agents.estimate import Estimate
from gateway.backends.sandbox.coding_agents.events import (
    Acted,
    Action,
    AgentFailed,
    Event,
    PermissionRequest,
    Remark,
    Spent,
    TurnEnded,
)
from gateway.backends.sandbox.coding_agents.program import Program

START_SECONDS = 120
_VERSION = 1
_EXIT_SECONDS = 1
_AUTH_REQUIRED = -32000
_ERROR_CHARS = 500


class Client:
    """One session with a running agent. What the agent does arrives in `events`."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.events: asyncio.Queue[Event] = asyncio.Queue()
        self._text: list[str] = []
        self._actions: dict[str, Action] = {}
        self._reported, self._estimate = Spent(), Estimate()
        self._session_id = ""
        self._turn: asyncio.Task[None] | None = None
        # It offers no files and no terminal, since those would be served outside the sandbox.
        self._agent = acp.connect_to_agent(cast(acp.Client, self), program)

    @property
    def spent(self) -> Spent:
        return self._estimate.spent if self._reported == Spent() else self._reported

    def _count_call(self, new_chars: int) -> None:
        self._estimate.called(new_chars)
        if (spent := self.spent).estimated:
            self.events.put_nowait(spent)

    async def greet(self) -> None:
        async with self._failures():
            version = (await self._agent.initialize(protocol_version=_VERSION)).protocol_version
        if version != _VERSION:
            raise AgentFailed(f"It speaks version {version} of the protocol, and Baton speaks version {_VERSION}.")

    async def open(self, folder: str) -> None:
        try:
            async with asyncio.timeout(START_SECONDS), self._failures():
                await self.greet()
                self._session_id = (await self._agent.new_session(cwd=folder, mcp_servers=[])).session_id
        except TimeoutError:
            advice = "Check that its `args` make it speak the Agent Client Protocol."
            raise AgentFailed(f"It did not answer within {START_SECONDS} s of its start. {advice}") from None

    def prompt(self, text: str) -> None:
        """Begin a turn. Its last event is `TurnEnded` or `AgentFailed`."""

        async def turn() -> None:
            try:
                async with self._failures():
                    ended = await self._agent.prompt(
                        self._session_id, [schema.TextContentBlock(type="text", text=text)]
                    )
                self.events.put_nowait(TurnEnded(ended.stop_reason))
            except AgentFailed as failure:
                self.events.put_nowait(failure)

        self._count_call(len(text))
        self._turn = asyncio.create_task(turn())

    async def cancel(self) -> None:
        """Ask the agent to end its turn."""
        with suppress(ConnectionError):
            await self._agent.cancel(self._session_id)

    def take_text(self) -> str:
        """What it has written since its last action."""
        text, self._text = "".join(self._text), []
        return text.strip()

    async def close(self, *, at_once: bool = True) -> None:
        """End the agent and all that it has started. Unless `at_once`, it gets a moment to exit by itself."""
        try:
            if self._turn:
                self._turn.cancel()
            await self._agent.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.program.ended.wait(), 0 if at_once else _EXIT_SECONDS)
        finally:
            self.program.stop()
        await self.program.ended.wait()

    @asynccontextmanager
    async def _failures(self) -> AsyncIterator[None]:
        try:
            yield
        except ConnectionError:
            raise AgentFailed(f"Its process ended before it had answered ({self.program.status}).") from None
        except ValidationError:
            raise AgentFailed("Its answer does not follow the Agent Client Protocol.") from None
        except acp.RequestError as error:
            advice = " Give it its key in sandbox.env." if error.code == _AUTH_REQUIRED else ""
            said = self.program.redact(f"{error} {error.data or ''}")[:_ERROR_CHARS].strip(" .")
            raise AgentFailed(f"It answered with an error: {said}.{advice}") from None

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._text.append(text)
                self._estimate.wrote(len(text))
            case schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text)):
                self._estimate.wrote(len(text))
            case schema.ToolCallStart() | schema.ToolCallProgress():
                action = self._described(update)
                if update.status in ("completed", "failed"):
                    del self._actions[update.tool_call_id]
                    self.events.put_nowait(Acted(action, update.status == "failed"))
                    self._estimate.wrote(len(str(action.input or "")))
                    self._count_call(len(str(update.raw_output or update.content or "")))
            case schema.UsageUpdate(cost=cost, cumulative_usage=used, used=in_context):
                self._estimate.context = _count(in_context) or self._estimate.context
                # An agent that does not know its model's price reports 0.
                if cost and cost.currency.upper() == "USD" and 0 < cost.amount < math.inf:
                    self._reported = replace(self._reported, cost=cost.amount)
                if used:
                    written = _count(used.output_tokens)
                    cached = (_count(used.cached_read_tokens), _count(used.cached_write_tokens))
                    self._reported = Spent(_count(used.total_tokens - written), written, *cached, self._reported.cost)
                self.events.put_nowait(self.spent)

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        self.events.put_nowait(request := PermissionRequest(self._described(tool_call)))
        # Never allow_always, after which it would stop asking.
        kinds = {True: ["allow_once", "reject_once"], False: ["reject_once", "reject_always"], None: []}
        for kind in kinds[await asyncio.shield(request.answer)]:
            for option in (each for each in options if each.kind == kind):
                chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def _described(self, call: schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate) -> Action:
        """Add what a message says of an action to what is known of it. A new action ends the text before it."""
        known = self._actions.get(call.tool_call_id)
        old = known or Action()
        action = Action(call.kind or old.kind, call.title or old.title, call.raw_input or old.input)
        if not known and (text := self.take_text()):
            self.events.put_nowait(Remark(text, action))
        self._actions[call.tool_call_id] = action
        return action


def _count(tokens: int | None) -> int:
    """A reported count, within what the store's columns hold."""
    return min(max(tokens or 0, 0), 10**9)
