"""Pairing the owner. The real gateway runs meanwhile, so their first message is stored and answered like any other."""

import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing

import typer
from anyio.from_thread import start_blocking_portal

from gateway.cli.shared import fail, open_store, printable
from gateway.config import Config
from gateway.server.app import Gateway
from gateway.store import access, inbox, locks, outbox
from gateway.store.database import Store
from gateway.util.logs import start_logging
from gateway.util.secrets import Redactor


@asynccontextmanager
async def _running(config: Config, store: Store) -> AsyncIterator[Gateway]:
    gateway = Gateway(config.model_copy(update={"web": config.web.model_copy(update={"enabled": False})}), store)
    async with gateway.running():
        yield gateway


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return met


def pair_owner(config: Config, platforms: list[str]) -> bool:
    """Only the code makes an owner. It is sent to the writer's own chat, and never shown here."""
    troubles = logging.StreamHandler()
    troubles.addFilter(logging.Filter("gateway.server.connections"))
    start_logging(troubles, Redactor(config.secrets))
    with ExitStack() as stack:
        store = stack.enter_context(closing(open_store(config)))
        for take in (locks.take_gateway_lock, locks.take_worker_lock):
            if not (lock := take(config.state_dir, 1)):
                fail(f"Baton is already running on {config.state_dir}. Write to the bot, and use `baton pair`.")
            stack.callback(lock.release)
        # In a thread of its own, so that the question and Ctrl-C stay with this one.
        portal = stack.enter_context(start_blocking_portal())
        channels = stack.enter_context(portal.wrap_async_context_manager(_running(config, store))).channels

        def connected() -> list[str]:
            return [name for name in platforms if name in channels and channels[name].health().ok]

        typer.echo("\nConnecting…")
        _wait(lambda: connected() == platforms, 20)  # some platforms would miss a message written before this.
        paired = _take_codes(store, connected())
        if paired:
            typer.echo("Answering your message…")
            if not _wait(lambda: _is_idle(store), 60):
                typer.echo("That takes a while. `baton run` will finish it.")
        return paired


def _take_codes(store: Store, platforms: list[str]) -> bool:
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
