"""Runs the store's statements on PostgreSQL with one call of libpq each.

A cursor of psycopg lets go of the GIL several times for a statement, and in a pool each is a switch of threads.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

_MAX_PREPARED = 300
_PLACEHOLDER = re.compile(r"%(?:\((\w+)\)s|%)")


@lru_cache(1024)
def _numbered(text: str) -> tuple[bytes, tuple[str, ...]]:
    """The statement with $1, $2 and so on for psycopg's named placeholders, and those names."""
    names = tuple(dict.fromkeys(filter(None, _PLACEHOLDER.findall(text))))
    numbers = {name: f"${number}" for number, name in enumerate(names, 1)}
    return _PLACEHOLDER.sub(lambda found: numbers.get(found[1], "%"), text).encode(), names


class Statements:
    """One connection's prepared statements."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        connection.prepare_threshold = None  # or psycopg would drop all prepared statements at each rollback
        self._pgconn, self._adapters = connection.pgconn, Transformer(connection)
        self._names: dict[tuple[bytes, tuple[int, ...] | None], bytes] = {}

    def run(self, text: str, values: Mapping[str, Any]) -> tuple[Sequence[Sequence[Any]], int]:
        """Return the rows, and how many were changed. Without values, `text` may be several statements."""
        adapters = self._adapters
        if values:
            query, names = _numbered(text)
            given: Any = adapters.dump_sequence([values[name] for name in names], [PyFormat.AUTO] * len(names))
            name = self._names.get((query, adapters.types)) or self._prepare(query, adapters.types)
            result = self._checked(self._pgconn.exec_prepared(name, given, adapters.formats))
        else:
            result = self._checked(self._pgconn.exec_(text.encode()))
        if not result.ntuples:
            return (), result.command_tuples or 0
        adapters.set_pgresult(result)
        try:
            return adapters.load_rows(0, result.ntuples, tuple), result.command_tuples or 0
        finally:
            adapters.set_pgresult(None)  # it may be large

    def _prepare(self, query: bytes, types: tuple[int, ...] | None) -> bytes:
        if len(self._names) >= _MAX_PREPARED:
            self._checked(self._pgconn.exec_(b"DEALLOCATE ALL"))
            self._names.clear()
        name = b"baton_%d" % len(self._names)
        self._checked(self._pgconn.prepare(name, query, types))
        self._names[query, types] = name
        return name

    def _checked(self, result: PGresult) -> PGresult:
        if result.status == ExecStatus.FATAL_ERROR:
            if self._pgconn.status != psycopg.pq.ConnStatus.OK:
                raise psycopg.OperationalError(result.get_error_message())
            raise psycopg.errors.error_from_result(result)
        return result
