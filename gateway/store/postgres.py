"""PostgreSQL's connection settings, and its notifications between processes.

Writes take turns under one lock, as they do on SQLite, so that no query has to think about another transaction.
"""

import asyncio
import json
import logging
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, make_url

from gateway.store.schema import StoreError

log = logging.getLogger(__name__)

# Without these, a process that is paused in a transaction, or a server that has vanished, would hold up everybody.
STUCK_WRITER = "SET LOCAL idle_in_transaction_session_timeout = '{}s'"
CONNECTION: dict[str, Any] = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
}
MAX_NOTIFICATION_BYTES = 7900
_CHANNEL = "baton"


def engine_for(url: str) -> Engine:
    try:
        engine = create_engine(
            make_url(url).set(drivername="postgresql+psycopg"),
            connect_args=CONNECTION | {"client_encoding": "utf8"},
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise StoreError(
            "PostgreSQL needs Baton's postgres extra: pip install '/path/to/the/clone[postgres]'"
        ) from None
    event.listen(engine, "connect", _without_jit)
    event.listen(engine, "before_cursor_execute", _without_nul, retval=True)
    return engine


def is_up(url: str) -> bool:
    """Whether the server takes connections, though perhaps not ours. An address that can't be tried counts as up."""
    from psycopg import conninfo, pq

    status = pq.PGconn.ping(conninfo.make_conninfo(url, **CONNECTION).encode())
    return status not in (pq.Ping.REJECT, pq.Ping.NO_RESPONSE)


def _without_jit(connection: Any, _record: Any) -> None:
    """Turn JIT off. The planner overrates a search for many words, and would spend seconds compiling it."""
    connection.execute("SET jit = off")
    connection.commit()


def _without_nul(_connection: Any, _cursor: Any, statement: str, values: Any, _context: Any, many: bool) -> Any:
    """Replace NULs, which PostgreSQL's text can't hold. Messages lose nothing, as their JSON escapes them."""

    def cleaned(row: Any) -> Any:
        if not isinstance(row, dict):
            return row
        return {name: each.replace("\0", "\ufffd") if isinstance(each, str) else each for name, each in row.items()}

    return statement, [cleaned(row) for row in values] if isinstance(values, list) else cleaned(values)


def announce(connection: Connection, sender: str, notifications: Iterable[tuple[str, Hashable]]) -> None:
    """Send notifications to the other processes, which get them when the transaction commits."""
    payloads = [json.dumps([sender, *each], ensure_ascii=False).encode() for each in notifications]
    if fitting := [payload.decode() for payload in payloads if len(payload) < MAX_NOTIFICATION_BYTES]:
        connection.exec_driver_sql(
            f"SELECT pg_notify('{_CHANNEL}', one) FROM unnest(%(all)s::text[]) one", {"all": fitting}
        )


async def listen(url: str, own_name: str, heard: Callable[[Any, Any], None]) -> None:
    """Pass other processes' notifications to `heard`, until cancelled. A sweep finds the work of any it misses."""
    import psycopg

    while True:
        try:
            async with await psycopg.AsyncConnection.connect(url, autocommit=True, **CONNECTION) as connection:
                await connection.execute(f"LISTEN {_CHANNEL}")
                async for notice in connection.notifies():
                    sender, topic, subject = json.loads(notice.payload)
                    if sender != own_name:
                        heard(topic, tuple(subject) if isinstance(subject, list) else subject)
        except psycopg.Error as error:
            log.debug("Not listening for notifications: %s", error)
        await asyncio.sleep(1)
