"""baton chat"""

import asyncio
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.backup import plain_errors
from gateway.cli.run import log_to_file
from gateway.cli.shared import ConfigOption, config_of, fail, open_store, printable
from gateway.config import Config
from gateway.util.secrets import Redactor

if TYPE_CHECKING:
    from gateway.store.database import Store


def chat(
    ctx: typer.Context,
    message: Annotated[
        str | None, typer.Option("--message", "-m", help="Send this, print the answer and exit.")
    ] = None,
    config_path: ConfigOption = None,
) -> None:
    """Talk to your agent in the terminal, whether or not the gateway is running."""
    config = config_of(ctx, config_path)
    if message is not None and not message.strip():
        fail("The message is empty.")
    with plain_errors(), closing(open_store(config)) as store:
        log_to_file(config, Redactor(config.secrets))
        if message is None and sys.stdin.isatty():
            from gateway.cli.chat_screen import converse

            asyncio.run(converse(config, store))
        elif not asyncio.run(_script(config, store, [message] if message else sys.stdin.read().splitlines())):
            raise typer.Exit(1)


async def _script(config: Config, store: "Store", messages: list[str]) -> bool:
    from gateway.cli.chat_client import ChatClient

    def show(text: str, preview: bool) -> None:
        if not preview:
            typer.echo(printable(text))

    async with ChatClient(config, store, show, interactive=False) as client:
        return all([await client.ask(text) for text in messages if text.strip()])
