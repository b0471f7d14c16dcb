"""Pairs the owner. The real gateway runs meanwhile, so their first message is answered like any other."""

import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import typer
from anyio.from_thread import start_blocking_portal

from gateway.cli.shared import exclusive, open_store, printable
from gateway.config import Config
from gateway.server.app import Gateway
from gateway.store import access, inbox, outbox
from gateway.store.database import Store
from gateway.util.logs import start_logging
from gateway.util.secrets import Redactor


@asynccontextmanager
async def _running(config: Config, store: Store) -> AsyncIterator[Gateway]:
    gateway = Gateway(config.model_copy(update={"web": config.web.model_copy(update={"enabled": False})}), store)
    async with gateway.running():
        yield gateway


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return met


def pair_owner(config: Config, platforms: list[str]) -> bool:
    """Ask for pairing codes, and return whether one was accepted. A code is only ever shown in its own chat."""
    connection_log = logging.StreamHandler()
    connection_log.addFilter(logging.Filter("gateway.server.connections"))
    start_logging(connection_log, Redactor(config.secrets))
    with (
        open_store(config) as store,
        exclusive(config.state_dir, "Baton is already running on {}. Write to the bot, and use `baton pair`."),
        start_blocking_portal() as portal,  # The gateway gets its own thread, so the prompt and Ctrl-C stay here.
        portal.wrap_async_context_manager(_running(config, store)) as gateway,
    ):
        channels = gateway.channels

        def connected() -> list[str]:
            return [name for name in platforms if name in channels and channels[name].health().ok]

        typer.echo("\nConnecting…")
        _wait_until(lambda: connected() == platforms, 20)  # some platforms miss a message written earlier
        paired = _ask_for_codes(store, connected())
        if paired:
            typer.echo("Answering your message…")
            if not _wait_until(lambda: _is_idle(store), 60):
                typer.echo("That takes a while. `baton run` will finish it.")
        return paired


def _ask_for_codes(store: Store, platforms: list[str]) -> bool:
    waiting = list(platforms)
    while waiting:
        typer.echo(f"Send the bot a direct message on {' or '.join(waiting)}. It replies with a code.")
        if not (code := typer.prompt("Your code (Enter to pair later)", "", show_default=False).strip(" `")):
            break
        with store.transaction() as db:
            request = access.accept_pairing(db, code, as_owner=True)
        if request is None:
            typer.echo("Nobody was given that code.")
            continue
        typer.echo(printable(f"{request.name} ({request.platform}:{request.user_id}) is now the owner."))
        waiting = [name for name in waiting if name != request.channel]
    return waiting != platforms


def _is_idle(store: Store) -> bool:
    with store.transaction(write=False) as db:
        busy = any(inbox.is_busy(db, session.key) for session in inbox.all_sessions(db))
        return not (busy or access.settled_pairings(db) or outbox.count_pending(db))
