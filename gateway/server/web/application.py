"""The web server and its routes, inside the gateway's own event loop."""

import asyncio
import importlib
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.server.web import api, health, hooks
from gateway.server.web.api_request import ApiError
from gateway.server.web.deps import WebDeps
from gateway.server.web.guard import Guard, is_open, refusal


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the gateway handles signals itself

    async def main_loop(self) -> None:
        await asyncio.Future()  # uvicorn's own loop wakes ten times a second


class _Dashboard:
    """Serves the paths that no other route has. Its modules, FastAPI and Jinja load when the first page is opened."""

    def __init__(self, deps: WebDeps) -> None:
        self._deps = deps
        self._app: ASGIApp | None = None

    def _load(self) -> ASGIApp:
        app: ASGIApp = importlib.import_module("gateway.server.web.dashboard.app").build(self._deps)
        return app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if is_open(scope["path"]) or scope["path"].startswith("/v1/"):
            return await refusal(scope["path"], 404, "Not found.")(scope, receive, send)
        self._app = self._app or await asyncio.to_thread(self._load)
        await self._app(scope, receive, send)


async def _metrics(deps: WebDeps, _request: Request) -> Any:
    """Serve /metrics. Prometheus's client loads when it is first asked for."""
    return await (await asyncio.to_thread(importlib.import_module, "gateway.server.web.metrics")).respond(deps)


async def _detail_response(_request: Request, error: HTTPException) -> Response:
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)


async def serve(deps: WebDeps, listener: socket.socket) -> None:
    routes = [
        Route("/healthz", partial(health.healthz, deps)),
        Route("/hooks/{hook_id}", partial(hooks.call, deps), methods=["POST"]),
        Route("/metrics", partial(_metrics, deps)),
        *api.routes(deps),
    ]
    handlers: dict[Any, Any] = {ApiError: api.error_response, HTTPException: _detail_response}
    app = Starlette(routes=routes, exception_handlers=handlers)  # importing FastAPI would slow every start
    app.router.default = _Dashboard(deps)
    guard = Guard(app, deps.live_config, deps.store, deps.redact)
    server = _Server(uvicorn.Config(guard, log_config=None, access_log=False, lifespan="off", ws="none"))
    try:
        await server.serve([listener])
    finally:
        if server.started:
            await server.shutdown([listener])
