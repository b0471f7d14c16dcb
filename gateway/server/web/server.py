"""Opens the web port. The server behind it loads at the first connection, which many a gateway never gets."""

import asyncio
import importlib
import logging
import socket
from contextlib import suppress

from gateway.server.web import auth
from gateway.server.web.deps import WebDeps
from gateway.util.addresses import endpoint

log = logging.getLogger(__name__)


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


async def _first_connection(listener: socket.socket) -> None:
    """Wait until a client is waiting to be accepted."""
    loop, is_waiting = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, is_waiting.set)
    try:
        await is_waiting.wait()
    finally:
        loop.remove_reader(listener)


async def serve(deps: WebDeps) -> None:
    config = deps.live_config.current
    with suppress(OSError):  # the guard reports it, at a request that needs the token
        deps.redact.add([await asyncio.to_thread(auth.token_of, config)])
    with await _listen(config.web.host, config.web.port) as listener:
        address = endpoint(config.web.host, listener.getsockname()[1])
        log.info("Serving http://%s; `baton dashboard` prints a link that signs in", address)
        await _first_connection(listener)
        application = await asyncio.to_thread(importlib.import_module, "gateway.server.web.application")
        await application.serve(deps, listener)
