"""The web server, inside the gateway's own event loop."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from gateway.web import health, hooks
from gateway.web.parts import Parts
from gateway.web.public import HooksOnly

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the gateway's

    async def main_loop(self) -> None:
        await asyncio.Future()  # uvicorn's own wakes ten times a second


async def serve(parts: Parts) -> None:
    services = parts.services
    host, port = services.config.web.host, services.config.web.port
    app = FastAPI(openapi_url=None)
    app.include_router(health.router(parts))
    app.include_router(hooks.router(services))
    app.add_middleware(HooksOnly, services=services)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = await asyncio.to_thread(socket.create_server, (host, port), family=family)
    except OSError as error:
        log.error("Can't listen on %s port %s (%s). Change web.host or web.port; chats go on.", host, port, error)
        return
    server = _Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none"))
    log.info("Health: http://%s:%s/healthz", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
    try:
        await server.serve([listener])
    finally:
        if server.started:
            await server.shutdown([listener])
        listener.close()
