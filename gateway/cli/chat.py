"""baton chat"""

import asyncio
import sys
from typing import Annotated

import typer

from gateway.cli.run import log_to_file
from gateway.cli.shared import ConfigOption, config_of, fail, open_store, plain_errors
from gateway.util.secrets import Redactor


def chat(
    message: Annotated[
        str | None, typer.Option("--message", "-m", help="Send this, print the answer and exit.")
    ] = None,
    config_path: ConfigOption = None,
) -> None:
    """Talk to your agent in the terminal, whether or not the gateway is running."""
    config = config_of(config_path)
    if message is not None and not message.strip():
        fail("The message is empty.")
    with plain_errors(), open_store(config) as store:
        log_to_file(config, Redactor(config.secrets))
        if message is None and sys.stdin.isatty():
            from gateway.cli.chat_screen import converse

            asyncio.run(converse(config, store))
        else:
            from gateway.cli.chat_client import run_script

            if not asyncio.run(run_script(config, store, [message] if message else sys.stdin.read().splitlines())):
                raise typer.Exit(1)
