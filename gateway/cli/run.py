"""baton run and baton worker"""

import asyncio
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from channels.imports import import_aiohttp
from gateway.cli.shared import ConfigOption, config_of, fail
from gateway.config import Config
from gateway.util.logs import outage_in, start_logging
from gateway.util.secrets import Redactor

if TYPE_CHECKING:
    from gateway.store.database import Store

log = logging.getLogger(__name__)

_EXIT_SECONDS = 9
_MAX_REFUSALS = 3
"""Refused connections in a row after which a PostgreSQL that is up is given up on. One may come while it starts."""


LogFormat = Literal["text", "json"]
LogOption = Annotated[LogFormat, typer.Option(envvar="BATON_LOG_FORMAT", help="json is one object a line.")]


def log_to_file(config: Config, redact: Redactor, as_json: bool = False) -> None:
    """Send the log to chat.log, for when a chat takes up the terminal."""
    from logging.handlers import RotatingFileHandler

    handler = RotatingFileHandler(config.state_dir / "chat.log", maxBytes=2**20, backupCount=1, encoding="utf-8")
    start_logging(handler, redact, as_json)


def run(config_path: ConfigOption = None, log_format: LogOption = "text") -> None:
    _exit_on_sigterm()
    from gateway.cli.migrating import migrating_meanwhile
    from gateway.store import locks, vacuum

    config = config_of(config_path)
    redact = Redactor(config.secrets)
    bots = [name for name, channel in config.channels.items() if channel.enabled]
    in_terminal = not bots and sys.stdin.isatty() and sys.stdout.isatty()
    start_logging(logging.StreamHandler(), redact, log_format == "json")

    def serve(store: "Store") -> None:
        # Wait for both: `baton chat` takes the gateway lock briefly to poll it, and then releases the worker lock.
        held = [] if config.database else [locks.take_gateway_lock(config.state_dir, wait=1)]
        held += [each and locks.take_worker_lock(config.state_dir, wait=15) for each in held]
        if not all(held):
            fail(f"Baton is already running on {config.state_dir}. Stop it first, or talk to it with `baton chat`.")
        if in_terminal:
            log_to_file(config, redact, log_format == "json")
            typer.echo(f"No bot token is set in {config.env_path}, so this is the terminal chat.")
        else:
            log.info("Starting with agents %s and bots %s", ", ".join(config.agent_by_id), ", ".join(bots) or "(none)")
            if not bots:
                log.warning("No bot token is set. Add one to %s, or use `baton chat`.", config.env_path)
        if not config.database:
            vacuum.rewrite_if_wanted(config.state_dir)
        asyncio.run(_serve(config, store, redact, in_terminal))

    if not config.database:
        with migrating_meanwhile(config.state_dir):
            import_module("gateway.server.app")
    _with_store(config, redact, serve)


def worker(config_path: ConfigOption = None, log_format: LogOption = "text") -> None:
    _exit_on_sigterm()
    config = config_of(config_path)
    if not config.database:
        fail("A worker needs PostgreSQL. Set `database`, and move your data there with `baton db copy`.")
    start_logging(logging.StreamHandler(), redact := Redactor(config.secrets), log_format == "json")
    log.info("Starting as a worker with agents %s", ", ".join(config.agent_by_id))
    _with_store(config, redact, lambda store: asyncio.run(_serve(config, store, redact, worker_only=True)))


def _exit_on_sigterm() -> None:
    """Make SIGTERM exit at once, for while there is nothing to shut down."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _with_store(config: Config, redact: Redactor, serve: Callable[["Store"], None]) -> None:
    """Open the store and call `serve`. PostgreSQL is waited for: after a power cut, it starts when Baton does."""
    from gateway.store import postgres
    from gateway.store.database import Store
    from gateway.store.schema import StoreError

    import_aiohttp()
    refusals, logged = 0, ""
    while True:
        try:
            with closing(Store(config.state_dir, config.database)) as store:
                serve(store)
            return log.info("Stopped")
        except Exception as error:
            cause = outage_in(error) if config.database else None
            refusals = refusals + 1 if cause and postgres.is_up(config.database or "") else 0
            if cause is None or refusals == _MAX_REFUSALS:
                if isinstance(error, StoreError):
                    fail(redact(str(error)))
                raise
            if not refusals and logged != (logged := str(cause).partition("\n")[0]):
                log.warning("Waiting for PostgreSQL. If this lasts, check the server and `database`: %s", logged)
        _exit_on_sigterm()
        time.sleep(1)


async def _serve(
    config: Config, store: "Store", redact: Redactor, in_terminal: bool = False, *, worker_only: bool = False
) -> None:
    from gateway.admin.doctor.background import diagnose_unbilled
    from gateway.server.app import Gateway

    stop = asyncio.Event()

    def begin_to_stop(*_: object) -> None:
        stop.set()
        # A thread can't be cancelled. Every step is committed, so exiting without waiting for one loses nothing.
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, begin_to_stop)
    try:
        async with Gateway(config, store, redact, worker_only=worker_only, diagnose=diagnose_unbilled).running():
            if in_terminal:
                from gateway.cli.chat_screen import converse

                talk = asyncio.create_task(converse(config, store))
                talk.add_done_callback(begin_to_stop)
            await stop.wait()
            if in_terminal and not talk.cancel():
                talk.result()
    except Exception as error:
        if not (stop.is_set() and outage_in(error)):  # an outage while stopping must not restart the gateway
            raise
