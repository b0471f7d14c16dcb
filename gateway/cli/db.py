import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from gateway.admin.maintenance import postgres
from gateway.admin.maintenance.archive import DATABASE
from gateway.cli.shared import ConfigOption, config_of, exclusive, fail, plain_errors, print_counts
from gateway.store import leases
from gateway.store.database import Store
from gateway.store.schema import copy_database

app = typer.Typer(no_args_is_help=True)


@app.command()
def copy(
    url: Annotated[str | None, typer.Argument(help="An empty PostgreSQL database. Default: `database`.")] = None,
    config_path: ConfigOption = None,
) -> None:
    """Copy the SQLite store in stateDir to PostgreSQL, and verify every row."""
    config = config_of(config_path)
    url = url or config.database or fail("Name the database: give its URL, or set `database` in agents.yaml.")
    if not (file := config.state_dir / DATABASE).is_file():
        fail(f"There is no SQLite store in {config.state_dir}, so there is nothing to copy.")
    with plain_errors(), ExitStack() as stack:
        name = postgres.name_of(url)
        stack.enter_context(exclusive(config.state_dir))
        with postgres.reading(url) as connection:
            if leases.is_running(connection):
                fail(postgres.RUNNING)
        # Opening a store migrates it, and the original is to stay as it is.
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".copy-", dir=config.state_dir)))
        copy_database(file, work / DATABASE)
        source = stack.enter_context(closing(Store(work)))
        target = stack.enter_context(closing(Store(config.state_dir, url)))
        with source.transaction(write=False) as sqlite, target.transaction() as db:
            if postgres.holds_data(db, sqlite):
                fail(f"{name} holds data already. Name an empty database.")
            counts = postgres.fill(db, sqlite, config.state_dir)
    print_counts(counts)
    typer.echo(f"Copied to {name}, and every row verified.")
    if url != config.database:
        typer.echo(f"To use it, set `database` in {config.path}.")
    typer.echo(f"{file} is unchanged. Delete it once all is well: `prune` and `erase` won't reach it.")
