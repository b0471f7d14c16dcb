"""baton pair and baton unpair"""

from typing import Annotated

import typer

from gateway.cli.shared import ConfigOption, JsonOption, config_of, fail, print_rows, printable, transaction
from gateway.config import Config, platforms
from gateway.sessions.runs.revoke import revoke, still_let_in_by
from gateway.store import access


def pair(
    code: Annotated[str | None, typer.Argument(help="Without one, list who is waiting, in or blocked.")] = None,
    owner: Annotated[
        bool, typer.Option("--owner", help="The code is your own: link that account as the owner.")
    ] = False,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    config = config_of(config_path)
    if code is None:
        if owner:
            fail("--owner needs the code that the bot gave you.")
        return _list(config, as_json)
    with transaction(config, write=True) as db:
        request = access.accept_pairing(db, code, as_owner=owner)
    if request is None:
        fail(f"Nobody is waiting with the code {code}. Codes last an hour; writing to the bot again gives a new one.")
    has_role = f"{request.platform}:{request.user_id}" in (*config.owner, *config.admins)
    role = "the owner" if owner else f"{'let in' if has_role else 'a guest'} on {request.channel}"
    typer.echo(printable(f"{request.name} ({request.platform}:{request.user_id}) is now {role}."))


def _list(config: Config, as_json: bool) -> None:
    with transaction(config) as db:
        rows: list[dict[str, str | None]] = [
            {"state": "waiting", "id": f"{row.channel}:{row.user_id}", "code": row.code, "name": row.name}
            for row in access.waiting_pairings(db)
        ]
        rows += [
            {"state": row.kind, "id": f"{row.scope}:{row.subject}", "code": None, "name": row.name}
            for row in access.grant_rows(db)
        ]
        rows += [{"state": "blocked", "id": row.label, "code": None, "name": ""} for row in access.block_rows(db)]
    print_rows(config, rows, ["state", "id", "code", "name"], as_json, "Nobody is waiting or paired.")


def unpair(
    who: Annotated[str, typer.Argument(help="A person or a group, as CHANNEL:ID. `baton pair` lists them.")],
    config_path: ConfigOption = None,
) -> None:
    config = config_of(config_path)
    scope, colon, subject = who.partition(":")
    with transaction(config, write=True) as db:
        scopes = {*config.channels, *platforms.entry_points(), *(row.scope for row in access.grant_rows(db))}
        if not colon or (scope and scope not in scopes):  # an id by itself, which may have colons of its own
            scope, subject = "", who
        revoked = revoke(db, config, scope or None, subject)
    for row in revoked:
        typer.echo(f"Revoked the {row.kind} {row.scope}:{row.subject}.")
    with transaction(config) as db:
        settings = still_let_in_by(db, config, scope or None, subject, revoked)
    if settings:
        fail(f"{config.path} lets {who} in: {'; '.join(settings)}. Change that, or send /block {who} to the bot.")
    if not revoked:
        fail(f"{who} is not paired. `baton pair` lists who is.")
