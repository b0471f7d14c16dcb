"""Moves a bot's rows and folders when its channel gets a new name in agents.yaml."""

import asyncio
import logging

from gateway.config import Config
from gateway.server.renaming import folders, rows
from gateway.server.renaming.plan import Plan, make_plan
from gateway.store.database import Db, Store
from gateway.store.tables import BotRow

__all__ = ["Plan", "apply", "make_plan"]

log = logging.getLogger(__name__)


async def apply(store: Store, config: Config, plan: Plan) -> None:
    """Carry out a plan, while nothing sends or fires for the names that move. After a crash it is planned again."""

    def write(db: Db) -> None:
        if plan.moves:
            folders.pack(config.state_dir, rows.sessions_of(db, plan.moves), plan.moves)
            rows.rename(db, plan.moves)
        for channel, fingerprint in plan.fingerprints.items():
            db.merge(BotRow(channel=channel, fingerprint=fingerprint))

    if plan.moves or plan.fingerprints:
        await store.write(write)
    await asyncio.to_thread(folders.unpack, config.state_dir)
    for old, new in plan.moves.items():
        if new in config.channels:
            log.info("The channel %s is now called %s, and its chats, people and jobs have followed", old, new)
        else:
            log.warning("The name %s is now another bot's. What the earlier bot had is kept until it is back", old)
