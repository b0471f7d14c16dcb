"""Leader election: one `baton run` at a time holds the channels, the outbox and the scheduler."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from datetime import timedelta
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from gateway.server.cluster.deaths import Deaths
from gateway.store import leases, locks, scopes
from gateway.store.database import Store

log = logging.getLogger(__name__)

LEASE = timedelta(seconds=8)
_POLL_SECONDS = 1


async def lead_when_free(
    store: Store, state_dir: Path, leading: Callable[[], AbstractAsyncContextManager[None]]
) -> None:
    """Run inside `leading` whenever this process has the lease, until cancelled."""
    deaths = Deaths()
    try:
        while True:
            if not await _try_take_lease(store, deaths):
                log.info("Standing by, as another gateway leads")
                while not await _try_take_lease(store, deaths):  # noqa: ASYNC110 - a lease runs out by the clock
                    await asyncio.sleep(_POLL_SECONDS / 3)
            log.info("Leading")
            renewing = asyncio.create_task(_renew_lease(store, state_dir))
            try:
                async with leading():
                    await asyncio.shield(renewing)
            except Exception:
                log.exception("Leading failed")
                await asyncio.sleep(_POLL_SECONDS)
            finally:
                renewing.cancel()
            log.warning("No longer leading")
    finally:
        with suppress(DBAPIError):
            await store.write(leases.give_up, store.name)


async def _try_take_lease(store: Store, deaths: Deaths) -> bool:
    with suppress(DBAPIError):
        leader = await store.read(leases.leader)
        if leader is None or await deaths.among(store, [leader]):
            return await store.write(leases.take, store.name, LEASE, leader)
    return False


async def _renew_lease(store: Store, state_dir: Path) -> None:
    """Renew the lease until it is lost, or may be. The file lock shows the command line that a gateway runs."""
    renewed, file_lock = time.monotonic(), None
    with ExitStack() as held:
        while time.monotonic() - renewed < LEASE.total_seconds():
            with suppress(OSError):
                if file_lock is None and (file_lock := await asyncio.to_thread(locks.take_gateway_lock, state_dir)):
                    held.callback(file_lock.release)
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(DBAPIError):
                if not await store.write_in(scopes.only("lease"), leases.renew, store.name, LEASE):
                    return
                renewed = time.monotonic()
