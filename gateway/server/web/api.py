"""POST /v1/chat/completions and GET /v1/models, as OpenAI's clients expect them."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from sqlalchemy.exc import OperationalError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from gateway.agent.models.entries import Usage
from gateway.agent.silence import without_silence
from gateway.config import API, Config, Match
from gateway.server.web.api_exchange import Exchange
from gateway.server.web.api_request import ApiError, ChatRequest, parse, to_messages
from gateway.server.web.api_stream import Paragraphs, safe_start
from gateway.server.web.bodies import read_body
from gateway.server.web.deps import WebDeps
from gateway.store import scopes
from gateway.store.tokens import TokenRow
from gateway.util.shares import SharedThreads, current_person

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 20 * 2**20
_CONVERTERS = SharedThreads("api", total=12, each=2)  # a request's images can take seconds
_POLL_SECONDS = 0.5  # for what sends no notification: silence, a cancel, a client that has gone
_CHUNK_PAUSE_SECONDS = 0.05
_FAILURES = {"error": 502, "timeout": 504, "limit": 429, "cancelled": 409}


def error_body(error: ApiError) -> dict[str, Any]:
    kind = "server_error" if error.status >= 500 else "rate_limit_error" if error.status == 429 else None
    details = {"message": str(error), "type": kind or "invalid_request_error", "param": error.param, "code": error.code}
    return {"error": details}


async def error_response(_request: Request, error: ApiError) -> JSONResponse:
    # The gateway has retried already, and a client's own retry would run the tools again.
    return JSONResponse(error_body(error), error.status, {"x-should-retry": "false"})


class _Completion:
    """One chat completion: it stores the request and follows the run that answers it."""

    def __init__(self, deps: WebDeps, request: Request, chat_request: ChatRequest) -> None:
        self._deps, self._request, self._chat_request = deps, request, chat_request
        self._exchange = Exchange(chat_request.model, chat_request.user, request.state.token)
        self._head = {"id": f"chatcmpl-{self._exchange.id}", "created": int(time.time()), "model": chat_request.model}
        self._changed = asyncio.Event()
        self._draft = ""
        self._finish_reason = "stop"
        self._usage = Usage()

    def _on_text(self, draft: str) -> None:
        self._draft = draft
        self._changed.set()

    async def pieces(self, waiting: dict[object, asyncio.Event]) -> AsyncGenerator[str, None]:
        """Yield the answer's text as it comes. Raises `ApiError`."""
        deps, exchange = self._deps, self._exchange
        current_person.set(exchange.sender)
        history, message = await _CONVERTERS.run(to_messages, deps.live_config.current, deps.redact, self._chat_request)
        chat = exchange.address.channel, exchange.address.chat
        waiting[chat], scope = self._changed, scopes.of_audience(exchange.audience)
        if self._chat_request.stream:
            deps.listeners[exchange.id] = self._on_text
        try:
            await deps.store.write_in(scope, exchange.take_in, history, message)
            paragraphs, is_over = Paragraphs(), False
            while not is_over:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _POLL_SECONDS)
                self._changed.clear()
                piece, is_over = await self._poll(paragraphs)
                if piece:
                    yield piece
                await asyncio.sleep(0 if is_over else _CHUNK_PAUSE_SECONDS)
        except OperationalError as error:
            log.error("An API request failed in the store: %s", error.orig)
            raise ApiError(503, "store_unavailable", "The store failed; the gateway's log says why.") from None
        finally:
            del waiting[chat]
            deps.listeners.pop(exchange.id, None)
            if not exchange.user:
                with suppress(OperationalError):
                    await deps.store.write_in(scope, exchange.discard, deps.live_config.current)

    async def _poll(self, paragraphs: Paragraphs) -> tuple[str, bool]:
        if await self._request.is_disconnected():
            raise ApiError(499, "hung_up", "The client has gone.")
        deps, redact = self._deps, self._deps.redact
        # Taken before the store is read, so that every remark before it is in what is read.
        draft = safe_start(self._draft, redact, deps.live_config.current.secrets)
        progress = await deps.store.read(self._exchange.progress)
        self._usage, delivered = progress.usage, [redact(text) for text in progress.delivered]
        if progress.outcome in _FAILURES:
            said = "\n\n".join(delivered) or "The request was cancelled."
            raise ApiError(_FAILURES[progress.outcome], progress.outcome, said)
        if progress.outcome and progress.replies and (cut := progress.replies[-1].cut):
            self._finish_reason = "content_filter" if cut == "filter" else "length"
        remarks = [redact(without_silence(r.content)) for r in progress.replies if r.calls and not r.in_answer]
        return paragraphs.advance(remarks, delivered, "" if progress.outcome else draft), progress.is_over

    def _counts(self) -> dict[str, Any]:
        return {
            "prompt_tokens": self._usage.input_tokens,
            "completion_tokens": self._usage.output_tokens,
            "total_tokens": self._usage.input_tokens + self._usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": self._usage.cached_tokens},
        }

    def whole(self, text: str) -> dict[str, Any]:
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": self._finish_reason}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": self._counts()}

    async def events(self, first: str, rest: AsyncIterator[str]) -> AsyncIterator[str]:
        def event(**fields: Any) -> str:
            return f"data: {json.dumps({**self._head, 'object': 'chat.completion.chunk', **fields})}\n\n"

        def delta(finish_reason: str | None = None, **added: str) -> str:
            return event(choices=[{"index": 0, "delta": added, "finish_reason": finish_reason}])

        yield delta(role="assistant", content=first)
        try:
            async for piece in rest:
                yield delta(content=piece)
        except ApiError as error:
            yield f"data: {json.dumps(error_body(error))}\n\n"
            return
        yield delta(self._finish_reason)
        if self._chat_request.stream_options and self._chat_request.stream_options.include_usage:
            yield event(choices=[], usage=self._counts())
        yield "data: [DONE]\n\n"


class _Stream(StreamingResponse):
    """A streaming response that closes its source however the connection ends."""

    def __init__(self, events: AsyncIterator[str], source: AsyncGenerator[str, None]) -> None:
        super().__init__(events, 200, {"cache-control": "no-store", "x-accel-buffering": "no"}, "text/event-stream")
        self._source = source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._source):
            with suppress(ClientDisconnect):
                await super().__call__(scope, receive, send)


async def _body(request: Request) -> bytes:
    try:
        body = await read_body(request, MAX_BODY_BYTES, 60)
    except (TimeoutError, ClientDisconnect):
        raise ApiError(408, "invalid_request", "The body did not arrive.") from None
    if body is None:
        raise ApiError(413, "request_too_large", "The body is over the limit of 20 MB.")
    return body


def _agents_for(config: Config, token: TokenRow | None) -> list[str]:
    """List the agents that a token may call: those named for it, or else those that no binding reserves."""
    agents = [agent.id for agent in config.agents.list if agent.runtime != "acp"]  # those can only be spawned
    if token is None:  # the owner
        return agents
    if token.agents:
        return [agent_id for agent_id in token.agents if agent_id in agents]
    for_anybody = next((each.agent_id for each in config.bindings if each.match == Match()), config.default_agent.id)
    for_programs = {each.agent_id for each in config.bindings if each.match == Match(channel=API)}
    reserved = {each.agent_id for each in config.bindings} - {for_anybody, *for_programs}
    return [agent_id for agent_id in agents if agent_id not in reserved]


def routes(deps: WebDeps) -> list[Route]:
    started = int(time.time())
    waiting: dict[object, asyncio.Event] = {}
    deps.store.subscribe("chat", lambda chat: waiting[chat].set() if chat in waiting else None)

    def checked(request: Request, agent_id: str) -> str:
        if agent_id not in (agents := _agents_for(deps.live_config.current, request.state.token)):
            raise ApiError(404, "model_not_found", f"`model` must be an agent's id: {', '.join(agents)}.", "model")
        return agent_id

    def described(agent_id: str) -> dict[str, Any]:
        return {"id": agent_id, "object": "model", "created": started, "owned_by": "baton"}

    async def models(request: Request) -> Response:
        agents = _agents_for(deps.live_config.current, request.state.token)
        return JSONResponse({"object": "list", "data": list(map(described, agents))})

    async def model(request: Request) -> Response:
        return JSONResponse(described(checked(request, request.path_params["agent_id"])))

    async def complete(request: Request) -> Response:
        chat_request = await asyncio.to_thread(parse, await _body(request))
        checked(request, chat_request.model)
        completion = _Completion(deps, request, chat_request)
        pieces = completion.pieces(waiting)
        if chat_request.stream:  # the status waits for the first text, so that an early failure gets its own
            return _Stream(completion.events(await anext(pieces, ""), pieces), pieces)
        return JSONResponse(completion.whole("".join([piece async for piece in pieces])))

    return [
        Route("/v1/models", models),
        Route("/v1/models/{agent_id:path}", model),
        Route("/v1/chat/completions", complete, methods=["POST"]),
    ]
