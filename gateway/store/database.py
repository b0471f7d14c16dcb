"""Opens the store, and runs transactions off the event loop."""

import asyncio
import logging
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, TypeVarTuple, cast, overload

from sqlalchemy import URL, ClauseElement, Connection, Dialect, Engine, Update, create_engine, event
from sqlalchemy.exc import DatabaseError, DBAPIError, OperationalError
from sqlmodel import Session, SQLModel
from sqlmodel.sql.expression import Select, SelectOfScalar

from gateway.store import damage, postgres, rows, scopes
from gateway.store.prepared import Prepared, execute, prepared
from gateway.store.schema import StoreError, migrate
from gateway.store.scopes import LOCK_WHOLE_STORE, Held, OutOfScope, Scope
from gateway.store.threads import OrderedThreads

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")
Topic = Literal["session", "interrupt", "amendment", "release", "chat", "preview", "pairing", "job", "activity"]
Notifications = Iterable[tuple[Topic, Any]]

# Taking the write lock first lets another process wait its turn instead of failing halfway.
_SQLITE_BEGIN = {True: "BEGIN IMMEDIATE", False: "BEGIN"}
# After an error that was caught, a bare COMMIT would roll back and report success.
_POSTGRES_COMMIT = "SELECT; COMMIT"
_SNAPSHOT = "ISOLATION LEVEL REPEATABLE READ"
_MET_ANOTHER_WRITE = ("40P01", "23505")  # a deadlock, and a key that is taken


def _met_another_write(error: BaseException) -> bool:
    return isinstance(error, DBAPIError) and getattr(error.orig, "sqlstate", None) in _MET_ANOTHER_WRITE


class Db(Session):
    """One transaction. `all`, `first` and `run` take statements built once, with `bindparam`; others use `exec`."""

    held: Held | None = None
    """Its locks, if it is a scoped write on PostgreSQL."""

    direct: Connection | None = None
    """The connection, if the store itself begins and ends the transaction on it."""

    def connection(self, *arguments: Any, **options: Any) -> Connection:
        """The connection. The ORM is asked for it only to open a savepoint, or to raise after a failed flush."""
        if self.direct and (
            self._transaction is None or (self._transaction.is_active and not self._nested_transaction)
        ):
            return self.direct
        return super().connection(*arguments, **options)

    def lock(self, *lock: str) -> None:
        """Take one more lock, before reading what it guards. Without a scope, the transaction has them all."""
        if self.held and lock not in self.held.locks:
            if self.in_nested_transaction():  # a failed `attempt` would let go of it
                raise OutOfScope(f"the lock of {lock[0]}")
            execute(self.connection(), scopes.statement(lock))
            self.held.locks.append(lock)

    def add(self, instance: object, **options: Any) -> None:
        _check_row(self, instance)
        super().add(instance, **options)

    def get(self, entity: type[T], ident: Any, **options: Any) -> T | None:  # type: ignore[override]
        if options:
            return super().get(entity, ident, **options)
        key = ident if isinstance(ident, tuple) else (ident,)
        known = self.identity_map.get((entity, key, None))
        if known is not None and not (self._deleted and known in self.deleted):
            return known
        query: SelectOfScalar[T] = rows.by_key(cast(Hashable, entity))
        return self.first(query, **rows.key_values(key))

    def get_one(self, entity: type[T], ident: Any) -> T:  # type: ignore[override]
        if (row := self.get(entity, ident)) is None:
            raise LookupError(f"no {entity.__name__} {ident!r}")
        return row

    @cached_property
    def dialect(self) -> Dialect:
        return self.get_bind().dialect

    @cached_property
    def is_postgres(self) -> bool:
        return self.dialect.name == "postgresql"

    def rollback(self) -> None:
        super().rollback()
        self.info.pop("notifications", None)  # or others would be told of what has not happened
        self.info.pop("after commit", None)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Open a savepoint. If the block raises, its changes and notifications are undone, and nothing else."""
        notifications = dict(self.info.get("notifications", {}))
        try:
            with self.begin_nested():
                yield
        except BaseException as error:
            self.info["notifications"] = notifications
            if isinstance(error, OperationalError) and isinstance(first := error.__context__, OperationalError):
                raise first from None  # a full disk takes SQLite's savepoint with it, but is the cause to name
            if self.held and _met_another_write(error):  # the caller would take it for the block's own failure
                raise OutOfScope("another write") from error
            raise

    @overload
    def all(self, query: SelectOfScalar[T], /, **values: Any) -> list[T]: ...

    @overload
    def all(self, query: Select[*Ts], /, **values: Any) -> list[tuple[*Ts]]: ...

    def all(self, query: ClauseElement, /, **values: Any) -> list[Any]:
        return self._ready(query, values).fetch(self, values)

    def first(self, query: SelectOfScalar[T], /, **values: Any) -> T | None:
        return next(iter(self.all(query, **values)), None)

    def insert(self, row: SQLModel, *, watch: bool = False) -> None:
        """Write a row at once, and fill in its numbered id. Later changes to it are saved only with `watch`."""
        _check_row(self, row)
        self._flush_for({rows.table_of(cast(Hashable, type(row)))})
        rows.add(self.connection(), row)
        if watch:
            rows.watch(self, row)

    def run(self, statement: Update, /, **values: Any) -> int:
        """Execute a prepared UPDATE, and return how many rows it met. Those already loaded don't see its changes."""
        return self._ready(statement, values).run(self.connection(), values).changed

    def flush(self, objects: Sequence[Any] | None = None) -> None:
        if self._is_clean():
            return
        if not self.in_nested_transaction():  # the ORM must know which rows a failed `attempt` has changed
            for row in self.dirty:
                rows.save_changes(self, row)
        super().flush(objects)

    def _ready(self, statement: ClauseElement, names: Iterable[str]) -> Prepared:
        ready = prepared(statement, self.dialect, tuple(names))
        self._flush_for(ready.tables)
        return ready

    def _flush_for(self, tables: Container[str]) -> None:
        """Flush only if a statement on these tables could see a change. A row that changes often is written once."""
        changed = self.identity_map._modified
        if (
            self._new
            or self._deleted
            or (changed and any(rows.table_of(cast(Hashable, each.class_)) in tables for each in changed))
        ):
            self.flush()


@event.listens_for(Db, "loaded_as_persistent")
def _check_row(db: Db, row: object) -> None:
    if db.held:
        db.held.check_row(row)


def notify(db: Db, topic: Topic, subject: Hashable) -> None:
    """Tell the topic's subscribers after the commit. If that is lost, a sweep finds the work anyway, only later."""
    db.info.setdefault("notifications", {})[topic, subject] = None


def after_commit(db: Db, action: Callable[[], None]) -> None:
    """Call `action` in the transaction's thread, once it has committed."""
    db.info.setdefault("after commit", []).append(action)


def _committed(db: Db) -> Notifications:
    for action in db.info.pop("after commit", ()):
        action()
    return cast(Notifications, db.info.pop("notifications", ()))


def is_outage(error: BaseException) -> bool:
    """Whether the store is full, locked, damaged or out of reach. What failed is then to be tried again."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_outage, error.exceptions))
    if isinstance(error, DBAPIError) and (error.connection_invalidated or damage.fault_of(error)):
        return True
    return isinstance(error, OperationalError)


class StoreDamaged(OperationalError, StoreError):
    """The store is damaged. The gateway treats this as an outage, and a CLI command prints it."""

    def __str__(self) -> str:
        return str(self.orig)


class Store:
    """The database. On SQLite, one thread does all of a process's work, which is fastest. PostgreSQL gets a pool."""

    def __init__(self, state_dir: Path, url: str | None = None) -> None:
        """Open and migrate the store: PostgreSQL at `url`, or else a SQLite file in `state_dir`."""
        path, self.url, self.name = state_dir / "baton.db", url, secrets.token_hex(8)
        try:
            make_private_folder(state_dir)
            if url is None:
                path.touch(mode=0o600)
            self._engine = postgres.engine_for(url) if url else _sqlite_engine(path)
            migrate(self._engine, state_dir)
            self._pool = postgres.engine_for(url, self.name) if url else self._engine
            self._connection = None if url else self._engine.connect()
        except (OSError, DatabaseError) as error:
            if fault := damage.fault_of(error):
                raise StoreError(damage.message(fault)) from error
            where = "in PostgreSQL" if url else path
            raise StoreError(f"Can't open the store {where}: {getattr(error, 'orig', error)}") from error
        self._threads = OrderedThreads(postgres.POOL_SIZE if url else 1)
        self._db_of_thread: dict[int, Db] = {}
        self._listeners: dict[Topic, list[Callable[[Any], None]]] = defaultdict(list)
        self.write_failure: str | None = None
        self.submitted = 0
        """How many transactions `read` and `write` have been asked for."""
        self.watch = damage.Watch(None if url else path)

    def subscribe(self, topic: Topic, listener: Callable[[Any], None]) -> None:
        self._listeners[topic].append(listener)

    def _publish(self, topic: Topic, subject: Any) -> None:
        for listener in self._listeners[topic]:
            listener(subject)

    async def listen(self) -> None:
        if self.url:
            await postgres.listen(self.url, self.name, self._publish)

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[Db]:
        """Open a blocking transaction, as the command line does. The gateway uses `read` and `write`."""
        if self.url is None:
            begin = _SQLITE_BEGIN[write]
        elif write:
            begin = f"{postgres.STUCK_WRITER.format(60)}; {LOCK_WHOLE_STORE}"
        else:
            begin = f"SET TRANSACTION {_SNAPSHOT}"
        with Db(self._engine, expire_on_commit=False) as db, db.begin():
            execute(db.connection(), begin)
            yield db
            self._announce(db)
        _committed(db)

    def _run(self, begin: str, work: Callable[[Db], T], held: Held | None = None) -> tuple[T, Notifications]:
        """A transaction of the store's threads. Each keeps a connection, and the ORM joins in only when needed."""
        if (db := self._db_of_thread.get(thread := threading.get_ident())) is None:
            connection = self._connection or self._pool.connect()
            db = self._db_of_thread[thread] = Db(
                connection, expire_on_commit=False, join_transaction_mode="rollback_only"
            )
            db.direct = connection
        connection = cast(Connection, db.direct)
        try:
            if not connection.in_transaction():  # SQLAlchemy's sends nothing, and lasts until one of ours fails
                connection.begin()
            db.held = connection.info["held"] = held
            execute(connection, begin)
            result = work(db)
            db.flush()
            self._announce(db)
            execute(db.connection(), _POSTGRES_COMMIT if self.url else "COMMIT")
            return result, _committed(db)
        except BaseException:
            db.rollback()  # so that the rows which it added can be added again
            connection.rollback()
            raise
        finally:
            db.info.clear()
            if db.in_transaction() or db.identity_map:
                db.close()

    def _announce(self, db: Db) -> None:
        # A session is woken through the queue, by whoever has made the work.
        if self.url and (shared := [each for each in db.info.get("notifications", ()) if each[0] != "session"]):
            postgres.announce(db.connection(), self.name, shared)

    def outside_commits(self) -> int:
        """For a command: a number that changes with every commit to SQLite's file. On PostgreSQL it stays the same."""
        return int(execute(self._connection, "PRAGMA data_version").rows[0][0]) if self._connection else 0

    async def read(self, query: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(lambda db: query(db, *args, **kwargs), write=False)

    async def write(self, change: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(lambda db: change(db, *args, **kwargs), write=True)

    async def write_in(
        self, scope: Scope | None, change: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `write`, but on PostgreSQL it locks only `scope`, and may run a second time. See `scopes`."""
        return await self._submit(lambda db: change(db, *args, **kwargs), write=True, scope=scope)

    async def _submit(self, work: Callable[[Db], T], *, write: bool, scope: Scope | None = None) -> T:
        """Run `work` on a thread of the store's. It commits and notifies even if the caller is cancelled meanwhile."""
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = loop.create_future()

        def succeed(result: T, notifications: Notifications) -> None:
            for topic, subject in notifications:
                loop.call_soon(self._publish, topic, subject)
            if not outcome.done():
                outcome.set_result(result)

        def fail(error: BaseException) -> None:
            if not outcome.done():
                outcome.set_exception(RuntimeError(error) if isinstance(error, StopIteration) else error)

        def transact() -> None:
            try:
                self.watch.start()  # here, so that only a gateway has it, and no command
                # What is written to a damaged store may be lost, and a platform must not hear that it was stored.
                if write and self.watch.fault:
                    raise StoreDamaged(None, None, Exception(damage.message(self.watch.fault)))
                done = self._on_postgres(work, write, scope) if self.url else self._run(_SQLITE_BEGIN[write], work)
            except BaseException as error:
                if fault := damage.fault_of(error):
                    self.watch.note(fault)
                    error = StoreDamaged(None, None, Exception(damage.message(fault)))
                if isinstance(error, OperationalError):
                    self.write_failure = str(error.orig)
                loop.call_soon_threadsafe(fail, error)
                return
            if write:
                self.write_failure = None
            loop.call_soon_threadsafe(succeed, *done)

        self.submitted += 1
        under_way = self._threads.submit(transact, scopes.first_lock(scope) if write and self.url else None)
        try:
            return await outcome
        except asyncio.CancelledError:
            if write and self.url:  # or the caller's next write could overtake it, on another thread
                await asyncio.shield(asyncio.wrap_future(under_way))
            raise

    def _on_postgres(self, work: Callable[[Db], T], write: bool, scope: Scope | None) -> tuple[T, Notifications]:
        has_begun = has_reconnected = False

        def begun(db: Db) -> T:
            nonlocal has_begun
            has_begun = True
            return work(db)

        while True:
            held, has_begun = Held(scope) if scope else None, False
            locks = f"{postgres.STUCK_WRITER.format(5)}; {held.opening() if held else LOCK_WHOLE_STORE}"
            try:
                return self._run(f"BEGIN; {locks}" if write else f"BEGIN {_SNAPSHOT}", begun, held)
            except OutOfScope as reason:
                log.debug("A write runs again with the whole store, as it met %s", reason)
            except DBAPIError as error:
                if error.connection_invalidated and not (has_begun or has_reconnected):
                    has_reconnected = True  # the server was restarted since its last use
                    continue
                if not (scope and _met_another_write(error)):
                    raise
            scope = None

    def close(self) -> None:
        self._threads.close()
        self.watch.close()
        for connection in filter(None, {self._connection, *(db.direct for db in self._db_of_thread.values())}):
            connection.close()
        self._engine.dispose()
        self._pool.dispose()


def make_private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)


def _sqlite_engine(path: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": 30, "isolation_level": None},
        hide_parameters=True,  # they are people's messages, and errors go to the log
    )

    @event.listens_for(engine, "connect")
    def make_durable(connection: Any, _record: Any) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA secure_delete=ON")  # so that a running gateway's file need not be rewritten

    return engine
