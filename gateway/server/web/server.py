"""The web server, inside the gateway's own event loop."""

import asyncio
import importlib
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.server.web import api, health, hooks, metrics
from gateway.server.web.api_request import ApiError
from gateway.server.web.deps import WebDeps
from gateway.server.web.guard import Guard, is_open, refusal
from gateway.server.web.public import HooksOnly

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the gateway handles signals itself

    async def main_loop(self) -> None:
        await asyncio.Future()  # uvicorn's own loop wakes ten times a second


class _Dashboard:
    """Serves the paths that no other route has. Its modules and Jinja load when the first page is opened."""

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


async def _listen(host: str, port: int) -> socket.socket:
    """Bind the port, and keep trying, since a leader that was paused may still hold it."""
    family, has_logged = socket.AF_INET6 if ":" in host else socket.AF_INET, False
    while True:
        try:
            return await asyncio.to_thread(socket.create_server, (host, port), family=family)
        except OSError as error:
            if not has_logged:
                log.error(
                    "Can't listen on %s port %s (%s). Change web.host or web.port; chats go on.", host, port, error
                )
            has_logged = True
        await asyncio.sleep(2)


async def serve(deps: WebDeps) -> None:
    host, port = deps.live_config.current.web.host, deps.live_config.current.web.port
    app = FastAPI(openapi_url=None, exception_handlers={ApiError: api.error_response})
    app.include_router(health.router(deps))
    app.include_router(hooks.router(deps.live_config, deps.store, deps.redact))
    app.include_router(api.router(deps))
    app.include_router(metrics.router(deps))
    app.router.default = _Dashboard(deps)
    guard = Guard(app, deps.live_config, deps.store, deps.redact)
    await guard.token()  # so that it is redacted from the start
    listener = await _listen(host, port)
    served = HooksOnly(guard, deps.live_config)
    server = _Server(uvicorn.Config(served, log_config=None, access_log=False, lifespan="off", ws="none"))
    shown = f"[{host}]" if ":" in host else host
    log.info("Serving http://%s:%s; `baton dashboard` prints a link that signs in", shown, listener.getsockname()[1])
    try:
        await server.serve([listener])
    finally:
        if server.started:
            await server.shutdown([listener])
        listener.close()
