"""The choice of store, for the benchmarks that run on either."""

from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from gateway.store.database import Store
from tests.loopback.postgres import Postgres


def add_store_option(parser):
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="sqlite")


def database_server(store):
    return Postgres() if store == "postgres" else nullcontext()


@contextmanager
def opened(store, folder=None):
    """A new store, unless `folder` holds a SQLite one."""
    with (
        TemporaryDirectory() as temporary,
        database_server(store) as server,
        closing(Store(folder or Path(temporary), server and server.new_database())) as open_store,
    ):
        yield open_store
