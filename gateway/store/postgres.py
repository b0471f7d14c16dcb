"""PostgreSQL's connection settings, and its notifications between processes."""

import asyncio
import json
import logging
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, make_url

from gateway.store.prepared import check_change, execute, without_nul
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
POOL_SIZE = 8
_CHANNEL = "baton"


def connection_options(process: str) -> dict[str, Any]:
    """The options of a process's connections. By their name, others can tell that it has died."""
    return CONNECTION | {"application_name": f"baton {process}"}


def engine_for(url: str, process: str | None = None) -> Engine:
    """With `process`, the engine of its store's threads, which send BEGIN themselves, together with their locks."""
    options = connection_options(process) | {"autocommit": True} if process else CONNECTION
    try:
        engine = create_engine(
            make_url(url).set(drivername="postgresql+psycopg"),
            connect_args=options | {"client_encoding": "utf8"},
            pool_size=POOL_SIZE,
            pool_pre_ping=not process,
            hide_parameters=True,
        )
    except ImportError:
        raise StoreError(
            "PostgreSQL needs Baton's postgres extra: pip install '/path/to/the/clone[postgres]'"
        ) from None
    event.listen(engine, "connect", _without_jit)
    if process:
        event.listen(engine, "connect", _with_own_statements)
    event.listen(engine, "before_cursor_execute", _without_nul, retval=True)
    event.listen(engine, "before_execute", lambda connection, statement, *_: check_change(connection, statement))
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


def _with_own_statements(connection: Any, record: Any) -> None:
    from gateway.store.libpq import Statements

    record.info["statements"] = Statements(connection)


def _without_nul(_connection: Any, _cursor: Any, statement: str, values: Any, _context: Any, many: bool) -> Any:
    return statement, [without_nul(row) for row in values] if isinstance(values, list) else without_nul(values)


def announce(connection: Connection, sender: str, notifications: Iterable[tuple[str, Hashable]]) -> None:
    """Send notifications to the other processes, which get them when the transaction commits."""
    payloads = [json.dumps([sender, *each], ensure_ascii=False).encode() for each in notifications]
    if fitting := [payload.decode() for payload in payloads if len(payload) < MAX_NOTIFICATION_BYTES]:
        execute(connection, f"SELECT pg_notify('{_CHANNEL}', one) FROM unnest(%(all)s::text[]) one", {"all": fitting})


async def listen(url: str, own_name: str, heard: Callable[[Any, Any], None]) -> None:
    """Pass other processes' notifications to `heard`, until cancelled. A sweep finds the work of any it misses."""
    import psycopg

    options = connection_options(own_name)
    while True:
        try:
            async with await psycopg.AsyncConnection.connect(url, autocommit=True, **options) as connection:
                await connection.execute(f"LISTEN {_CHANNEL}")
                async for notice in connection.notifies():
                    sender, topic, subject = json.loads(notice.payload)
                    if sender != own_name:
                        heard(topic, tuple(subject) if isinstance(subject, list) else subject)
        except psycopg.Error as error:
            log.debug("Not listening for notifications: %s", error)
        await asyncio.sleep(1)
