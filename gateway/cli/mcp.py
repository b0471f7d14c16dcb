import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from mcp.client.oauth import OAuthError, PreRegistrationRequiredError

from gateway.backends.connectors.logins import Login
from gateway.backends.connectors.oauth import Authorizer
from gateway.cli.shared import ConfigOption, config_of, fail, printable
from gateway.config import Config
from gateway.config.problems import unknown
from gateway.util.secrets import Redactor

app = typer.Typer(no_args_is_help=True)
Server = Annotated[str, typer.Argument(help="A name from mcpServers.")]


@app.command()
def login(server: Server, config_path: ConfigOption = None) -> None:
    """Print the address at which to log in, and wait for the redirect. A running gateway needs no restart."""
    config = config_of(config_path)
    with _authorizer(config, server) as authorizer:
        if config.mcp_servers[server].has_own_authorization:
            fail(f"{server} has an Authorization header, which is sent instead of a login's token. Remove it first.")
        asyncio.run(authorizer.log_in(lambda address: typer.echo(f"To log in, open:\n{printable(address)}")))
    typer.echo(f"Logged in to {server}.")


@app.command()
def logout(server: Server, config_path: ConfigOption = None) -> None:
    """Delete a server's tokens, and ask it to revoke them."""
    with _authorizer(config_of(config_path), server) as authorizer:
        was_revoked = asyncio.run(authorizer.log_out())
    typer.echo(f"Logged out of {server}. " + ("Its tokens are revoked." if was_revoked else "No token was revoked."))


@contextmanager
def _authorizer(config: Config, server: str) -> Iterator[Authorizer]:
    if (settings := config.mcp_servers.get(server)) is None:
        fail(unknown("MCP server", server, config.mcp_servers))
    if not settings.url:
        fail(f"{server} is started by a command, so it takes its credentials from env. A login needs a url.")
    redact = Redactor(config.secrets)
    try:
        config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield Authorizer(Login(config, server), settings, redact)
    except PreRegistrationRequiredError as error:
        fail(
            f"{printable(error.issuer)} doesn't let clients register themselves. Register one there, with the redirect "
            f"http://localhost:PORT/callback, and set clientId and callbackPort in mcpServers.{server}.oauth."
        )
    except (OAuthError, OSError, ValueError) as error:
        fail(printable(redact(f"{server}: {error}")))
