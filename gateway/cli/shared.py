"""What the commands have in common."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from gateway.config import Config, ConfigError
from gateway.util.secrets import Redactor

if TYPE_CHECKING:
    from gateway.store.database import Db, Store

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="Default: $BATON_CONFIG, ./agents.yaml, ~/.baton/agents.yaml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Chat text must not be able to drive the terminal."""
    return _CONTROL_CHARACTERS.sub("", text)


def fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(1)


def config_of(ctx: typer.Context, path: Path | None) -> Config:
    """`--config` may stand before the command or after it."""
    from gateway.sessions.runs.pricing import load_priced_config

    try:
        return load_priced_config(path or ctx.find_root().obj)
    except ConfigError as error:
        fail(str(error))


def open_store(config: Config) -> "Store":
    from gateway.store.database import Store
    from gateway.store.schema import StoreError

    try:
        return Store(config.state_dir, config.database)
    except StoreError as error:
        fail(Redactor(config.secrets)(str(error)))


@contextmanager
def transaction(config: Config, *, write: bool = False) -> Iterator["Db"]:
    with closing(open_store(config)) as store, store.transaction(write=write) as db:
        yield db


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, default=datetime.isoformat)


def print_rows(
    config: Config, rows: Sequence[dict[str, Any]], columns: Sequence[str], as_json: bool, none: str
) -> None:
    """All of each row as JSON, or some columns as a table whose keys and ids are never cut or wrapped."""
    if as_json or not rows:
        typer.echo(to_json(rows, indent=2) if as_json else none)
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
