"""Watches agents.yaml and .env, and applies them when they are saved."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from gateway.backends.sandbox.shells import sweep_after_crash
from gateway.config import Config, ConfigError, LiveConfig
from gateway.sessions.runs.pricing import load_priced_config
from gateway.store import outbox
from gateway.store.access import owners_dm
from gateway.store.database import Store
from gateway.store.tables import new_id

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_SETTLE_SECONDS = 0.2
_RETRY_SECONDS = 3
_MAX_PROBLEMS_SHOWN = 10


def _stamps(config: Config) -> list[object]:
    """Return values that change when a config file does. File events miss network folders, mounts and swapped links."""

    def stamp(path: Path) -> object:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    named = dict.fromkeys(path for agent in config.agents.list for path in agent.instructions_file)
    instructions = [*named, *(file for folder in named for file in sorted(folder.glob("*.md")))]
    targets = map(os.path.realpath, dict.fromkeys(config.named_paths.values()))
    return [*map(stamp, (config.path, config.env_path, *instructions)), *targets]


class Reloader:
    def __init__(self, live_config: LiveConfig, store: Store, apply: Callable[[Config], Awaitable[None]]) -> None:
        self._live_config, self._store = live_config, store
        self._apply = apply
        self._seen = _stamps(live_config.current)
        self._refused = ""
        self._retry_at = 0.0

    async def watch(self) -> None:
        await sweep_after_crash(self._live_config.current.state_dir)
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            stamps = await asyncio.to_thread(_stamps, self._live_config.current)
            # What was wrong may lie in another file, such as instructions that did not exist yet.
            if stamps == self._seen and not (self._refused and time.monotonic() > self._retry_at):
                continue
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            await asyncio.sleep(_SETTLE_SECONDS)  # an editor may be halfway through saving
            if await asyncio.to_thread(_stamps, self._live_config.current) == stamps:
                self._seen = stamps
                try:
                    await self._reload()
                except Exception:
                    log.exception("Applying the new settings failed")

    async def _reload(self) -> None:
        old = self._live_config.current
        try:
            new = await asyncio.to_thread(load_priced_config, old.path)
        except ConfigError as error:
            return await self._refuse(list(map(str, error.problems)))
        if not await asyncio.to_thread(lambda: old.path.read_bytes().strip()):
            return await self._refuse([f"{old.path} is empty"])
        is_changed = {"stateDir": old.state_dir != new.state_dir, "database": old.database != new.database}
        if fixed := [name for name in is_changed if is_changed[name]]:
            return await self._refuse([f"{name} changes only at a restart" for name in fixed])
        self._refused = ""
        await self._apply(new)
        log.info("Applied the new settings")

    async def _refuse(self, problems: list[str]) -> None:
        listed = "\n".join(problems[:_MAX_PROBLEMS_SHOWN]).replace("```", "")
        if listed == self._refused:
            return
        self._refused = listed
        log.error("The new settings have not been applied, and the last good ones stay in force:\n%s", listed)
        text = f"The saved settings have not been applied, so the last good ones stay in force.\n\n```\n{listed}\n```"
        delivery_id, config = f"config:{new_id()}", self._live_config.current
        await self._store.write(lambda db: outbox.post(db, delivery_id, owners_dm(db, config), text))
