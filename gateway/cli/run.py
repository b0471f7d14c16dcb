"""baton run"""

import asyncio
import logging
import os
import signal
import sys
import threading
from contextlib import closing
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.shared import ConfigOption, config_of, fail, open_store
from gateway.config import Config
from gateway.logs import start_logging
from gateway.secrets import Redactor

if TYPE_CHECKING:
    from gateway.store.database import Store

log = logging.getLogger(__name__)

_EXIT_WITHIN = 9


class LogFormat(StrEnum):
    text = "text"
    json = "json"


LogOption = Annotated[LogFormat, typer.Option(envvar="BATON_LOG_FORMAT", help="json is one object a line.")]


def log_to_file(config: Config, redact: Redactor, as_json: bool = False) -> None:
    """For when the terminal is taken up by a chat."""
    from logging.handlers import RotatingFileHandler

    handler = RotatingFileHandler(config.state_dir / "chat.log", maxBytes=2**20, backupCount=1, encoding="utf-8")
    start_logging(handler, redact, as_json)


def run(ctx: typer.Context, config_path: ConfigOption = None, log_format: LogOption = LogFormat.text) -> None:
    """Start the gateway."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until there is something to wind down
    from gateway import locks

    config = config_of(ctx, config_path)
    redact = Redactor(config.secrets)
    bots = [name for name, channel in config.channels.items() if channel.enabled]
    in_terminal = not bots and sys.stdin.isatty() and sys.stdout.isatty()
    with closing(open_store(config)) as store:
        # A chat looks at the first lock for an instant now and then, and gives up the second when it finds it taken.
        held = [] if config.database else [locks.take_gateway_lock(config.state_dir, wait=1)]
        held += [each and locks.take_worker_lock(config.state_dir, wait=15) for each in held]
        if not all(held):
            fail(f"Baton is already running on {config.state_dir}. Stop it first, or talk to it with `baton chat`.")
        if in_terminal:
            log_to_file(config, redact, log_format is LogFormat.json)
            typer.echo(f"No bot token is set in {config.env_path}, so this is the terminal chat.")
        else:
            start_logging(logging.StreamHandler(), redact, log_format is LogFormat.json)
            log.info("Starting with agents %s and bots %s", ", ".join(config.agent_by_id), ", ".join(bots) or "(none)")
            if not bots:
                log.warning("No bot token is set. Add one to %s, or use `baton chat`.", config.env_path)
        asyncio.run(_serve(config, store, redact, in_terminal))
        log.info("Stopped")


def worker(ctx: typer.Context, config_path: ConfigOption = None, log_format: LogOption = LogFormat.text) -> None:
    """Run sessions for the gateways on a PostgreSQL store. It connects no bot."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    config = config_of(ctx, config_path)
    if not config.database:
        fail("A worker needs PostgreSQL. Set `database`, and move your data there with `baton db copy`.")
    start_logging(logging.StreamHandler(), redact := Redactor(config.secrets), log_format is LogFormat.json)
    with closing(open_store(config)) as store:
        log.info("Starting as a worker with agents %s", ", ".join(config.agent_by_id))
        asyncio.run(_serve(config, store, redact, worker_only=True))
        log.info("Stopped")


async def _serve(
    config: Config, store: "Store", redact: Redactor, in_terminal: bool = False, *, worker_only: bool = False
) -> None:
    from gateway.app import Gateway

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with Gateway(config, store, redact, worker_only=worker_only).running():
        if in_terminal:
            from gateway.cli.chat_screen import converse

            talk = asyncio.create_task(converse(config, store))
            talk.add_done_callback(lambda _: stop.set())
        await stop.wait()
        _exit_anyway_soon()
        if in_terminal and not talk.cancel():
            talk.result()


def _exit_anyway_soon() -> None:
    """A thread can't be cancelled. Every step is committed, so leaving without it loses nothing."""
    timer = threading.Timer(_EXIT_WITHIN, os._exit, [0])
    timer.daemon = True
    timer.start()
