"""POST /hooks/<id>: receives webhooks."""

import asyncio
import logging
from collections.abc import Callable

from sqlalchemy.exc import OperationalError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from gateway.engine.inbound import hooks
from gateway.server.web.bodies import read_body
from gateway.server.web.deps import WebDeps
from gateway.util.clock import now

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1024 * 1024
_READ_SECONDS = 30


def _error(status: int, text: str, **headers: str) -> JSONResponse:
    return JSONResponse({"error": text}, status, {name.replace("_", "-"): value for name, value in headers.items()})


def _event(request: Request, body: bytes, redact: Callable[[str], str]) -> hooks.Event:
    payload = hooks.read_body(request.headers.get("content-type", ""), body)
    return hooks.event_of(request.headers, payload, redact)


async def call(deps: WebDeps, request: Request) -> JSONResponse:
    config, hook_id = deps.live_config.current, request.path_params["hook_id"]
    hook = next((hook for hook in config.hooks if hook.id == hook_id and hook.secret), None)
    if hook is None:
        return _error(404, "There is no such hook, or its secret is empty.")
    try:
        body = await read_body(request, MAX_BODY_BYTES, _READ_SECONDS)
    except (TimeoutError, ClientDisconnect):
        return _error(408, "The body did not arrive.")
    if body is None:
        return _error(413, "The body is over the limit of 1 MB.")
    if not hooks.is_authentic(hook, request.headers, body):
        return _error(
            401, "Give the secret as a bearer token, or sign with X-Hub-Signature-256.", WWW_Authenticate="Bearer"
        )
    event = await asyncio.to_thread(_event, request, body, deps.redact)
    if not hooks.is_wanted(hook, event.name):
        return JSONResponse({"status": "ignored"}, 202)
    key = request.headers.get("idempotency-key") or request.headers.get("x-github-delivery")
    try:
        status = await deps.store.write_in(hooks.scope(hook), hooks.take_in, config, hook, key, event, now())
    except OperationalError as error:
        log.error("The hook %s could not be stored: %s", hook.id, error.orig)
        return _error(503, "It could not be stored. Send it again.", Retry_After="60")
    if status == "limited":
        return _error(429, f"A hook takes {hooks.MAX_REQUESTS_A_MINUTE} requests a minute.", Retry_After="60")
    return JSONResponse({"status": status}, 202)
