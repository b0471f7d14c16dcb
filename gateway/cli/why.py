from typing import Annotated

import typer

from gateway.admin.maintenance.why import Inquiry, arrivals
from gateway.cli.shared import ConfigOption, JsonOption, config_of, printable, to_json, transaction
from gateway.config import platforms
from gateway.store import leases, locks


def why(
    place: Annotated[str | None, typer.Argument(help="CHANNEL:CHAT or a session key. Default: anywhere.")] = None,
    channel: str | None = None,
    chat: str | None = None,
    thread: str | None = None,
    user: Annotated[str | None, typer.Option(help="An id, with or without its platform.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000)] = 10,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    config = config_of(config_path)
    with transaction(config) as db:
        running = leases.is_running(db.connection()) if db.is_postgres else locks.gateway_is_running(config.state_dir)
        found = arrivals(db, limit, place, user, channel=channel, chat=chat, thread=thread)
        rows = list(map(Inquiry(db, running).explain, found))
    if as_json:
        return typer.echo(to_json(rows))
    for row in rows:
        where = ":".join(filter(None, [row["channel"], row["chat"], row["thread"]]))
        lines = [
            f"{row['sentAt'].astimezone(config.zone):%Y-%m-%d %H:%M:%S}  {where}  from {row['sender']}",
            ": ".join(filter(None, [row["status"], " ".join(row["reason"].split())])),
            row["advice"],
        ]
        typer.echo(printable("\n  ".join(filter(None, lines))))
    if not rows:
        hints = (each.unheard_hint for each in platforms.installed() if each.unheard_hint)
        typer.echo("; ".join(["No such message has reached Baton. `baton doctor` checks the bots", *hints]) + ".")
    if not running:
        typer.echo("The gateway is not running, so nothing new arrives. Start it with `baton run`.")
