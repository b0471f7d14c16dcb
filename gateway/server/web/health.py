"""GET /healthz: the state of the store and of each channel."""

import asyncio

from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import Request
from starlette.responses import JSONResponse

from channels.types import Health
from gateway.server.web.deps import WebDeps
from gateway.store import damage, outbox
from gateway.store.database import Store


async def healthz(deps: WebDeps, _request: Request) -> JSONResponse:
    store = await _store_health(deps.store)
    states = deps.channel_health()
    status = "down" if not store.ok else "ok" if all(state.ok for state in states.values()) else "degraded"

    def shown(health: Health) -> dict[str, object]:
        return {"ok": health.ok, "detail": deps.redact(health.detail)}

    body = {"status": status, "store": shown(store), "channels": {name: shown(s) for name, s in states.items()}}
    # One bot's bad token is no reason for a supervisor to restart the others.
    return JSONResponse(body, 200 if store.ok else 503)


async def _store_health(store: Store) -> Health:
    health, watch = await _probe_store(store), store.watch
    await asyncio.to_thread(watch.check_if_small)
    return Health(False, damage.message(watch.fault)) if watch.fault else health


async def _probe_store(store: Store) -> Health:
    try:
        waiting = await asyncio.wait_for(store.read(outbox.count_pending), 5)
    except (SQLAlchemyError, TimeoutError) as error:
        return Health(False, str(getattr(error, "orig", "no answer in 5 s")))
    if failure := store.write_failure:
        return Health(False, f"the last write failed: {failure}")
    return Health(True, f"{waiting} in the outbox")
