"""Tells that a process has died from the end of its connections, which is sooner than a lease or a heartbeat does."""

import time
from collections.abc import Collection

from gateway.store.database import Db, Store
from gateway.store.prepared import execute

_GONE_SECONDS = 1.5
"""A live process connects again within a second, as after a restart of the server."""
_NAMES = "SELECT DISTINCT application_name FROM pg_stat_activity WHERE datname = current_database()"


def _connected(db: Db) -> set[str]:
    return {name.removeprefix("baton ") for (name,) in execute(db.connection(), _NAMES).rows if name}


class Deaths:
    def __init__(self) -> None:
        self._missing_since: dict[str, float] = {}

    async def among(self, store: Store, processes: Collection[str]) -> set[str]:
        """Those that have been missing at every look for a while."""
        earlier, self._missing_since = self._missing_since, {}  # if the server is away, the count starts again
        missing, now = set(processes) - await store.read(_connected), time.monotonic()
        self._missing_since = {name: earlier.get(name, now) for name in missing}
        return {name for name, since in self._missing_since.items() if now - since >= _GONE_SECONDS}
