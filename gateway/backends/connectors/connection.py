"""One connection to a server, from its start to its end. This imports the SDK, which takes about a second."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from gateway.agent.prompt import as_data
from gateway.agent.tool import Output
from gateway.backends.connectors.errors import Interrupted, ServerFault, SessionLost
from gateway.backends.connectors.logins import Login
from gateway.backends.connectors.results import as_output, prompt_output, resource_output
from gateway.backends.connectors.transports import Http, Stdio, http_transports
from gateway.config import Config
from gateway.util.secrets import Redactor

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_LISTED = 1_000
"""The most tools, resources or prompts that are taken from a server."""


class Connection:
    """A connection to an MCP server. It has its own task, as the SDK's client must open and close in the same one."""

    def __init__(self, name: str, config: Config, redact: Redactor) -> None:
        settings = config.mcp_servers[name]
        self.tools_changed = True
        self._name = name
        self._scope = anyio.CancelScope()
        self._login, self._redact = Login(config, name), redact
        self._transports: list[Http | Stdio] = (
            [kind(settings, self._login, redact, self._end) for kind in http_transports(settings)]
            if settings.url
            else [Stdio(name, settings, config.path.parent, self._end)]
        )
        self._transport = self._transports[0]
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._error: BaseException | None = None
        self._requests = 0
        self._retired = False
        self._task = asyncio.create_task(self._run())

    @property
    def is_usable(self) -> bool:
        return self._client.done() and not self._retired and not self.has_ended

    @property
    def is_busy(self) -> bool:
        return self._requests > 0

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    @property
    def instructions(self) -> str:
        return self._client.result().instructions or ""

    @property
    def capabilities(self) -> types.ServerCapabilities:
        return self._client.result().server_capabilities

    async def open(self, seconds: float) -> None:
        either: list[asyncio.Future[Any]] = [self._client, self._task]
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if self._client.done():
            return
        if isinstance(self._error, ServerFault):
            raise self._error
        if self.has_ended:
            raise ServerFault(self._reason(self._error), self._transport.stderr_tail)
        self.retire()
        raise ServerFault(f"it didn't start within {seconds:g} s", self._transport.stderr_tail)

    async def list_tools(self, seconds: float) -> list[types.Tool]:
        self.tools_changed = False
        if self.capabilities.tools is None:
            return []
        try:
            return await self._request(self._all_pages(self._client.result().list_tools, "tools"), seconds)
        except ServerFault:
            self.retire()
            raise

    async def call(self, tool: str, arguments: dict[str, Any], seconds: float) -> Output:
        result = await self._request(self._client.result().call_tool(tool, arguments), seconds)
        return await asyncio.to_thread(as_output, result)

    async def list_resources(self, seconds: float) -> Output:
        client = self._client.result()
        found = await self._request(self._all_pages(client.list_resources, "resources"), seconds)
        found += await self._request(self._all_pages(client.list_resource_templates, "resource_templates"), seconds)
        lines = (
            f"{getattr(each, 'uri', None) or each.uri_template} ({each.name}) {each.description or ''}"
            for each in found
        )
        listing = "\n".join(" ".join(line.split()) for line in lines)
        return Output(as_data("a list of MCP resources", listing) if found else "It has no resources.")

    async def read_resource(self, uri: str, seconds: float) -> Output:
        result = await self._request(self._client.result().read_resource(uri), seconds)
        return await asyncio.to_thread(resource_output, result)

    async def list_prompts(self, seconds: float) -> list[types.Prompt]:
        if self.capabilities.prompts is None:
            return []
        return await self._request(self._all_pages(self._client.result().list_prompts, "prompts"), seconds)

    async def get_prompt(self, name: str, arguments: dict[str, str], seconds: float) -> Output:
        result = await self._request(self._client.result().get_prompt(name, arguments), seconds)
        return await asyncio.to_thread(prompt_output, result)

    async def close(self) -> None:
        self._end()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        failures: list[tuple[Http | Stdio, Exception]] = []
        with self._scope:
            for transport in self._transports:
                self._transport = transport
                try:
                    await self._use_transport()
                except Exception as error:
                    failures.append((self._transport, error))
                if self._client.done() or not self._transport.may_speak_another:
                    break
        if failures and not self._client.done() and self._transport.may_speak_another:
            self._transport, self._error = failures[0]  # all were refused, and the first was the likeliest
        elif failures and failures[-1][0] is self._transport:
            self._error = failures[-1][1]

    async def _use_transport(self) -> None:
        try:
            # The handshake comes first, since older servers exit or fall silent at any other first message.
            await self._stay_connected("legacy")
        except Exception as error:
            cause = _innermost(error)
            is_refusal = isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError)
            if self._client.done() or not is_refusal or _oauth_error(cause):
                raise
            await self._stay_connected("auto")

    async def _stay_connected(self, mode: str) -> None:
        streams = self._transport.streams()
        client = Client(streams, mode=mode, message_handler=self._notice, cache=None, validate_tool_results=False)
        async with client:
            self._client.set_result(client)
            await anyio.sleep_forever()

    async def _notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools_changed = True

    async def _all_pages(self, list_page: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
        items: list[Any] = []
        seen: set[str | None] = set()
        cursor = None
        while cursor not in seen and len(items) <= MAX_LISTED:
            seen.add(cursor)
            try:
                page = await list_page(cursor=cursor)
            except MCPError as error:
                if error.error.code != types.METHOD_NOT_FOUND or field == "tools":
                    raise
                break  # many servers have resources and no templates, or the reverse
            items += getattr(page, field)
            cursor = page.next_cursor or None
        if len(items) > MAX_LISTED:
            log.warning("MCP server %s has over %d %s; the rest are left out", self._name, MAX_LISTED, field)
        return items[:MAX_LISTED]

    async def _request(self, request: Coroutine[Any, Any, T], seconds: float) -> T:
        # In a task, so that a cancelled caller doesn't wait while the SDK tells a stuck server about it.
        answer = asyncio.create_task(request)
        self._requests += 1
        try:
            await asyncio.wait([answer, self._task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                if error := answer.exception():
                    raise self._fault(error)
                return answer.result()
            self._retired = True
            raise Interrupted(self._reason(self._error) if self.has_ended else f"it didn't answer within {seconds:g} s")
        finally:
            answer.cancel()
            self._requests -= 1
            if self._retired:
                self.retire()

    def _fault(self, error: BaseException) -> ServerFault:
        if _oauth_error(error):
            return ServerFault(self._reason(error))
        if isinstance(error, SessionNotFoundError):
            self._retired = True
            return SessionLost("it has lost the session")
        if isinstance(error, ConnectionClosedError):
            self._retired = True
            return Interrupted(self._reason(error), self._transport.stderr_tail)
        if self._transport.refusal:
            # Many servers answer 400 to a session that they have lost.
            self._retired = True
        return ServerFault(self._reason(error))

    def _reason(self, error: BaseException | None) -> str:
        return self._redact(self._unredacted_reason(_innermost(error) if error else None))

    def _unredacted_reason(self, error: BaseException | None) -> str:
        if isinstance(failed := _oauth_error(error), AuthorizationRequiredError):
            return f"its login has expired or lacks a permission, so run {self._login.command}"
        if failed:
            return f"its login can't be used ({failed})"
        if self._transport.refusal and (error is None or isinstance(error, httpx2.HTTPStatusError)):
            return f"it answered {self._transport.refusal}"
        if isinstance(error, httpx2.TransportError):
            return f"it can't be reached ({str(error) or type(error).__name__})"
        if error is None or isinstance(error, ConnectionClosedError):
            cause = error and error.__cause__
            return f"it can't be reached ({str(cause) or type(cause).__name__})" if cause else self._transport.loss
        if isinstance(error, MCPError):
            said = error.error.message.rstrip(".")
            return f"it answered {self._transport.refusal} ({said})" if self._transport.refusal else f"it said: {said}"
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            return f"its answer is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        return f"{type(error).__name__}: {error}"

    def retire(self) -> None:
        """Take no more requests, and close once those in flight have finished."""
        self._retired = True
        if not self.is_busy:
            self._transport.abort()
            self._end()

    def _end(self, _cause: object = None) -> None:
        self._retired = True
        self._scope.cancel()


def _oauth_error(error: BaseException | None) -> OAuthError | None:
    return next((each for each in (error, error and error.__cause__) if isinstance(each, OAuthError)), None)


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
