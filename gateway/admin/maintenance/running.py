"""Finds out whether Baton is running on a store, so that a command's long write can make room for it."""

from gateway.config import Config
from gateway.store import bulk, leases, locks
from gateway.store.database import Store


def steps_on(config: Config, store: Store) -> bulk.Steps:
    if locks.worker_is_running(config.state_dir):
        return bulk.Steps(store, is_shared=True)
    with store.transaction(write=False) as db:
        return bulk.Steps(store, is_shared=db.is_postgres and leases.is_running(db.connection()))
