from typing import Annotated, Literal

import typer

from gateway.cli.shared import ConfigOption, JsonOption, config_of, fail, print_rows, to_json, transaction
from gateway.server.web.api_exchange import cancel_requests
from gateway.store import tokens
from gateway.store.database import Db
from gateway.store.tokens import TokenRow

app = typer.Typer(no_args_is_help=True)
_WEB_TOKEN = "web"


@app.command()
def create(
    scope: Annotated[Literal["api", "metrics"], typer.Option(help="api opens /v1, and metrics opens /metrics.")],
    name: Annotated[str, typer.Option(help="A label for the list.")] = "",
    agent: Annotated[
        list[str] | None, typer.Option(help="An agent to reach, once for each. Default: all that no binding reserves.")
    ] = None,
    callers_of: Annotated[
        str | None, typer.Option(metavar="ID", help="Go on with the sessions of that token's users, or with `web`'s.")
    ] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a token and print it. It can't be shown again."""
    config = config_of(config_path)
    if scope != "api" and (agent or callers_of):
        fail("--agent and --callers-of go only with --scope api.")
    if unknown := [each for each in agent or () if each not in config.agent_by_id]:
        fail(f"There is no agent {unknown[0]!r}. The agents are: {', '.join(config.agent_by_id)}.")
    with transaction(config, write=True) as db:
        row, secret = tokens.create(db, scope, name, agent or (), _callers_of(db, callers_of))
        made = {"id": row.id, "scope": row.scope, "token": secret}
    typer.echo(to_json(made) if as_json else secret)
    if not as_json and typer.get_text_stream("stderr").isatty():
        typer.echo(f"It is shown only this once. To end it, run `baton token revoke {made['id']}`.", err=True)


def _callers_of(db: Db, token_id: str | None) -> str | None:
    """Return the `callers_of` for a new token: the id of the first token that has the same users as this one."""
    if token_id is None:
        return None
    if token_id == _WEB_TOKEN:
        return ""
    row = db.get(TokenRow, token_id)
    if row is None or row.scope != "api":
        fail(f"--callers-of takes an api token's id, which `baton token list` shows, or {_WEB_TOKEN}.")
    return row.callers_of


@app.command("list")
def list_tokens(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the valid tokens, without their secrets."""
    config = config_of(config_path)
    with transaction(config) as db:
        rows = [
            {
                "id": row.id,
                "scope": row.scope,
                "name": row.name or None,
                "agents": (list(row.agents) if as_json else ", ".join(row.agents)) or None,
                "callersOf": (row.callers_of or _WEB_TOKEN) if row.scope == "api" else None,
                "createdAt": row.created_at,
            }
            for row in tokens.valid(db)
        ]
    print_rows(config, rows, ["id", "scope", "name", "agents", "createdAt"], as_json, "No tokens.")


@app.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="As `baton token list` shows it.")],
    config_path: ConfigOption = None,
) -> None:
    """End a token at once, and cancel the work that it asked for."""
    config = config_of(config_path)
    with transaction(config, write=True) as db:
        if not tokens.revoke(db, token_id):
            fail("No valid token has that id. `baton token list` shows the ids.")
        cancel_requests(db, config, token_id)
    typer.echo(f"Revoked {token_id}.")
