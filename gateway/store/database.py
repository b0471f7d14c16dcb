"""Opens the store, and runs transactions off the event loop."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, TypeVarTuple, cast, overload

from sqlalchemy import URL, ClauseElement, Engine, Update, create_engine, event
from sqlalchemy.exc import DatabaseError, DBAPIError, OperationalError
from sqlmodel import Session, SQLModel
from sqlmodel.sql.expression import Select, SelectOfScalar

from gateway.store import damage, postgres, rows
from gateway.store.prepared import Prepared, execute, prepared
from gateway.store.schema import WRITE_LOCK, StoreError, migrate

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")
Topic = Literal["session", "interrupt", "release", "chat", "pairing", "job", "activity"]


class Db(Session):
    """One transaction. `all`, `first` and `run` take statements built once, with `bindparam`; others use `exec`."""

    def get(self, entity: type[T], ident: Any, **options: Any) -> T | None:  # type: ignore[override]
        if options:
            return super().get(entity, ident, **options)
        key = ident if isinstance(ident, tuple) else (ident,)
        known = self.identity_map.get((entity, key, None))
        if known is not None and known not in self.deleted:
            return known
        query: SelectOfScalar[T] = rows.by_key(cast(Hashable, entity))
        return self.first(query, **rows.key_values(key))

    def get_one(self, entity: type[T], ident: Any) -> T:  # type: ignore[override]
        if (row := self.get(entity, ident)) is None:
            raise LookupError(f"no {entity.__name__} {ident!r}")
        return row

    @property
    def is_postgres(self) -> bool:
        return self.get_bind().dialect.name == "postgresql"

    def rollback(self) -> None:
        super().rollback()
        self.info.pop("notifications", None)  # or others would be told of what has not happened

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Open a savepoint. If the block raises, its changes and notifications are undone, and nothing else."""
        notifications = dict(self.info.get("notifications", {}))
        try:
            with self.begin_nested():
                yield
        except BaseException:
            self.info["notifications"] = notifications
            raise

    @overload
    def all(self, query: SelectOfScalar[T], /, **values: Any) -> list[T]: ...

    @overload
    def all(self, query: Select[*Ts], /, **values: Any) -> list[tuple[*Ts]]: ...

    def all(self, query: ClauseElement, /, **values: Any) -> list[Any]:
        return self._ready(query, values).fetch(self, values)

    def first(self, query: SelectOfScalar[T], /, **values: Any) -> T | None:
        return next(iter(self.all(query, **values)), None)

    def insert(self, row: SQLModel) -> None:
        """Write a row at once, and fill in its numbered id. Unlike with `add`, later changes to it are not saved."""
        if self.new or self.deleted or any(type(each) is type(row) for each in self.dirty):
            self.flush()
        rows.add(self.connection(), row)

    def run(self, statement: Update, /, **values: Any) -> None:
        """Execute a prepared UPDATE. Rows that are already loaded don't see its changes."""
        self._ready(statement, values).run(self.connection(), values)

    def flush(self, objects: Sequence[Any] | None = None) -> None:
        if not self.in_nested_transaction():  # the ORM must know which rows a failed `attempt` has changed
            for row in self.dirty:
                rows.save_changes(self, row)
        super().flush(objects)

    def _ready(self, statement: ClauseElement, names: Iterable[str]) -> Prepared:
        """Prepare a statement, flushing only if it could see a change. A row that changes often is written once."""
        ready = prepared(statement, self.get_bind().dialect, tuple(names))
        if self.new or self.deleted or any(row.__tablename__ in ready.tables for row in self.dirty):
            self.flush()
        return ready


def notify(db: Db, topic: Topic, subject: Hashable) -> None:
    """Tell the topic's subscribers after the commit. If that is lost, a sweep finds the work anyway, only later."""
    db.info.setdefault("notifications", {})[topic, subject] = None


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
    """The database. One thread does all of a process's work on it, which keeps order and is fastest on SQLite."""

    def __init__(self, state_dir: Path, url: str | None = None) -> None:
        """Open and migrate the store: PostgreSQL at `url`, or else a SQLite file in `state_dir`."""
        path, self.url, self.name = state_dir / "baton.db", url, secrets.token_hex(8)
        try:
            make_private_folder(state_dir)
            if url is None:
                path.touch(mode=0o600)
            self._engine = postgres.engine_for(url) if url else _sqlite_engine(path)
            migrate(self._engine, state_dir)
            # The thread keeps a file's connection. One to a server is checked by the pool each time.
            self._connection = None if url else self._engine.connect()
        except (OSError, DatabaseError) as error:
            if fault := damage.fault_of(error):
                raise StoreError(damage.message(fault)) from error
            where = "in PostgreSQL" if url else path
            raise StoreError(f"Can't open the store {where}: {getattr(error, 'orig', error)}") from error
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._listeners: dict[Topic, list[Callable[[Any], None]]] = defaultdict(list)
        self.write_failure: str | None = None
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
    def transaction(self, *, write: bool = True, on_store_thread: bool = False) -> Iterator[Db]:
        """Open a blocking transaction, as the command line does. The gateway uses `read` and `write`."""
        source = self._connection if on_store_thread and self._connection else self._engine
        with Db(source, expire_on_commit=False) as db, db.begin():
            # Taking the write lock first lets another process wait its turn instead of failing halfway.
            if self.url is None:
                begin = "BEGIN IMMEDIATE" if write else "BEGIN"
            elif write:
                begin = f"{postgres.STUCK_WRITER.format(5 if on_store_thread else 60)}; {WRITE_LOCK}"
            else:
                begin = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            execute(db.connection(), begin)
            yield db
            # A session is woken through the queue, by whoever has made the work.
            if self.url and (shared := [each for each in db.info.get("notifications", ()) if each[0] != "session"]):
                postgres.announce(db.connection(), self.name, shared)

    async def read(self, query: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(lambda db: query(db, *args, **kwargs), write=False)

    async def write(self, change: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(lambda db: change(db, *args, **kwargs), write=True)

    async def _submit(self, work: Callable[[Db], T], *, write: bool) -> T:
        """Run `work` on the store's thread. It commits and notifies even if the caller is cancelled meanwhile."""
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = loop.create_future()

        def succeed(result: T, notifications: Iterable[tuple[Topic, Any]]) -> None:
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
                with self.transaction(write=write, on_store_thread=True) as db:
                    result = work(db)
            except BaseException as error:
                if fault := damage.fault_of(error):
                    self.watch.note(fault)
                    error = StoreDamaged(None, None, Exception(damage.message(fault)))
                if isinstance(error, OperationalError):
                    self.write_failure = str(error.orig)
                loop.call_soon_threadsafe(fail, error)
                if self._connection:
                    self._connection.connection.rollback()  # a failed commit may have left its transaction open
                return
            if write:
                self.write_failure = None
            loop.call_soon_threadsafe(succeed, result, db.info.get("notifications", ()))

        self._thread.submit(transact)
        return await outcome

    def close(self) -> None:
        self._thread.shutdown()
        self.watch.close()
        if self._connection:
            self._connection.close()
        self._engine.dispose()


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

    return engine
