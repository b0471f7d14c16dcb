"""Finds out whether Baton is running on a store, so that a command's long write can make room for it."""

from gateway.admin.maintenance import postgres
from gateway.config import Config
from gateway.store import bulk, locks
from gateway.store.database import Store


def steps_on(config: Config, store: Store) -> bulk.Steps:
    if not (idle := locks.take_worker_lock(config.state_dir)):
        return bulk.Steps(store, is_shared=True)
    idle.release()
    with store.transaction(write=False) as db:
        return bulk.Steps(store, is_shared=db.is_postgres and postgres.is_running(db.connection()))
