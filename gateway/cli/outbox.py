from typing import Annotated

import typer

from gateway.cli.shared import ConfigOption, JsonOption, config_of, fail, print_rows, printable, transaction
from gateway.store import outbox
from gateway.store.tables import OutboxRow
from gateway.util.secrets import Redactor

app = typer.Typer(no_args_is_help=True)

_UNDELIVERED = ["pending", "failed"]


@app.command("list")
def list_outbox(
    everything: Annotated[bool, typer.Option("--all", help="Those that have arrived too.")] = False,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the messages that are waiting or were given up."""
    config = config_of(config_path)
    with transaction(config) as db:
        rows = [
            {
                "id": row.id,
                "state": "dropped" if row.dropped else row.state,
                "channel": row.channel,
                "chat": row.chat_label,
                "thread": row.thread,
                "attempts": row.attempts,
                "error": row.error,
                "text": row.text if as_json else row.text[:60],
                "file": row.file_name,
                "receipts": row.receipts,
                "createdAt": row.created_at,
                "sentAt": row.sent_at,
            }
            for row in outbox.listing(db, [*_UNDELIVERED, "sent"] if everything else _UNDELIVERED)
        ]
    columns = ["id", "state", "channel", "chat", "attempts", "createdAt", "text", "error"]
    print_rows(config, rows, columns, as_json, "Nothing is waiting.")


@app.command()
def show(id: int, config_path: ConfigOption = None) -> None:
    """Print a message's whole text."""
    config = config_of(config_path)
    with transaction(config) as db:
        if (row := db.get(OutboxRow, id)) is None:
            fail(f"There is no message {id}. See `baton outbox list --all`.")
        typer.echo(printable(Redactor(config.secrets)(row.text)))


@app.command()
def retry(
    ids: Annotated[list[int] | None, typer.Argument(help="Default: all that have not arrived.")] = None,
    config_path: ConfigOption = None,
) -> None:
    """Try again now, and for another day."""
    with transaction(config_of(config_path), write=True) as db:
        rows = [row for row in outbox.listing(db, _UNDELIVERED) if not ids or row.id in ids]
        if missing := set(ids or ()) - {row.id for row in rows}:
            fail(f"Not waiting or failed: {', '.join(map(str, sorted(missing)))}. See `baton outbox list`.")
        for row in rows:
            outbox.retry(db, row)
    typer.echo(f"{len(rows)} to be sent again.")
