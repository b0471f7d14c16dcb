"""The options, error handling and output that the commands share."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from gateway.config import Config, ConfigError
from gateway.util.secrets import Redactor

if TYPE_CHECKING:
    from gateway.store.database import Db, Store


def config_option(default: str) -> Any:
    """Make the `--config` option, which may stand before the command or after it."""

    def or_from_root(ctx: typer.Context, path: Path | None) -> Path | None:
        return path or ctx.find_root().obj

    return typer.Option("--config", "-c", help=f"Default: {default}.", callback=or_from_root)


ConfigOption = Annotated[Path | None, config_option("$BATON_CONFIG, ./agents.yaml, .baton/agents.yaml in . or ~")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Remove control characters, so that chat text cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub("", text)


def fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(1)


def config_of(path: Path | None) -> Config:
    """Load the config, or exit with its errors."""
    from gateway.sessions.runs.pricing import load_priced_config

    try:
        return load_priced_config(path)
    except ConfigError as error:
        fail(str(error))


def open_store(config: Config) -> "closing[Store]":
    from gateway.store.database import Store
    from gateway.store.schema import StoreError

    try:
        return closing(Store(config.state_dir, config.database))
    except StoreError as error:
        fail(Redactor(config.secrets)(str(error)))


@contextmanager
def transaction(config: Config, *, write: bool = False) -> Iterator["Db"]:
    with open_store(config) as store, store.transaction(write=write) as db:
        yield db


def to_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, default=datetime.isoformat)


def print_rows(
    config: Config, rows: Sequence[dict[str, Any]], columns: Sequence[str], as_json: bool, if_empty: str
) -> None:
    """Print whole rows as JSON, or `columns` as a table. Cells are never cut or wrapped, so ids can be copied."""
    if as_json or not rows:
        typer.echo(to_json(rows) if as_json else if_empty)
        return

    def cell(value: Any) -> str:
        if isinstance(value, datetime):
            return f"{value.astimezone(config.zone):%Y-%m-%d %H:%M}"
        text = f"{value:.4f}" if isinstance(value, float) else "-" if value is None else str(value)
        return " ".join(printable(text).split())

    table = [list(columns), *([cell(row[column]) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        typer.echo("  ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)).rstrip())


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn an error of the store, the config or a file into a message and exit status 1."""
    from sqlalchemy.exc import DBAPIError

    from gateway.admin.maintenance.archive import MaintenanceError
    from gateway.store import damage
    from gateway.store.schema import StoreError

    try:
        yield
    except (MaintenanceError, ConfigError, StoreError, OSError) as error:
        fail(printable(str(error)))
    except DBAPIError as error:
        fault = damage.fault_of(error)
        fail(printable(damage.message(fault) if fault else f"The store could not be used: {error.orig}"))


def print_counts(counts: Mapping[str, int]) -> None:
    for what, count in counts.items():
        if count:
            typer.echo(f"{count:>8}  {what}")


@contextmanager
def exclusive(state_dir: Path, refusal: str = "Baton is running on {}. Stop it first.") -> Iterator[None]:
    """Hold both locks of the state folder, or exit if another process has one."""
    from gateway.store import locks

    with ExitStack() as stack:
        for take in (locks.take_gateway_lock, locks.take_worker_lock):
            stack.callback((take(state_dir, 1) or fail(refusal.format(state_dir))).release)
        yield
