"""Fires jobs when they are due. APScheduler holds one alarm, for the earliest due time in the store.

So the store is the only record of jobs, and ten thousand of them cost no more at the start than one.
"""

import asyncio
import importlib
from datetime import UTC, datetime, timedelta
from typing import Any

from gateway.agent.result import RunResult
from gateway.config import Config, LiveConfig
from gateway.sessions.runs import outcomes, waits
from gateway.sessions.runs.jobs import editing, firing, waiting
from gateway.store import jobs, scopes
from gateway.store.database import Db, Store
from gateway.store.tables import SessionRow
from gateway.util.clock import now
from gateway.util.workers import Workers

_CLOCK_SET_BACK = timedelta(seconds=2)


class Scheduler:
    def __init__(self, live_config: LiveConfig, store: Store, only_channel: str | None = None) -> None:
        self._live_config, self._store = live_config, store
        self._only_channel = only_channel
        self._passes: Workers[None] = Workers(self._fire_due)
        self._synced: object = None
        self._last_pass: datetime | None = None
        self._alarms: Any = None
        self._alarm_at: datetime | None = None
        store.subscribe("job", self._passes.wake)

    async def sweep(self) -> None:
        """Look for due jobs. An alarm doesn't count the time that a laptop sleeps, so it can't be relied on alone."""
        self._passes.wake(None)

    async def close(self, grace: float) -> None:
        await self._passes.close(grace)
        if self._alarms:
            self._alarms.shutdown(wait=False)

    async def _fire_due(self, _: None) -> None:
        store, config = self._store, self._live_config.current
        if self._synced is not config:
            await store.write(editing.sync_file, config, now())
            self._synced = config
        while True:
            at = await self._read_clock()
            due = await store.read(jobs.earliest_due, self._only_channel)
            if due is None or due > at:
                break
            await store.write_in(scopes.of_one_audience(), self._fire, config, at)
        if due and due != self._alarm_at:
            await self._set_alarm(due)

    def _fire(self, db: Db, config: Config, at: datetime) -> None:
        jobs.lock_due(db, at, firing.MAX_FIRED_AT_ONCE, self._only_channel)
        for run in waiting.overtaken(db, at):
            result = RunResult("error", "Its next firing took its place.", outage="model")
            outcomes.end(db, config, db.get_one(SessionRow, run.session_key), run, result)
        firing.fire_due(db, config, at, self._only_channel)

    async def _read_clock(self) -> datetime:
        """Return the time, after replanning jobs and waits if the clock was set back, even while Baton was off."""
        store, at = self._store, now()
        if self._last_pass is None or at < self._last_pass - _CLOCK_SET_BACK:
            if self._last_pass or (await store.read(jobs.latest_change) or at) > at + _CLOCK_SET_BACK:
                await store.write(firing.replan, at)
            await store.write(waits.follow_clock_back, (self._last_pass or at) - at)
        self._last_pass = at
        return at

    async def _set_alarm(self, due: datetime) -> None:
        if self._alarms is None:
            module = await asyncio.to_thread(importlib.import_module, "apscheduler.schedulers.asyncio")
            self._alarms = module.AsyncIOScheduler(timezone=UTC)
            self._alarms.start()
        self._alarm_at = due
        trigger = importlib.import_module("apscheduler.triggers.date").DateTrigger(due)
        self._alarms.add_job(self.sweep, trigger, id="next", replace_existing=True, misfire_grace_time=None)
