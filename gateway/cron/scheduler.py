"""Waking up when a job is due. APScheduler holds one alarm, for the earliest due time in the store.

So the store is the only record of jobs, and ten thousand of them cost no more at the start than one.
"""

import asyncio
import importlib
from datetime import UTC, datetime, timedelta
from typing import Any

from gateway.clock import now
from gateway.cron import editing, firing
from gateway.sessions.services import Services
from gateway.store import jobs
from gateway.workers import Workers

_CLOCK_SET_BACK = timedelta(minutes=1)


class Scheduler:
    def __init__(self, services: Services, only_channel: str | None = None) -> None:
        self._services = services
        self._only_channel = only_channel
        self._passes: Workers[None] = Workers(self._fire_due)
        self._synced: object = None
        self._last_pass = now()
        self._alarms: Any = None
        self._alarm_at: datetime | None = None
        services.store.listen("job", self._passes.wake)

    async def sweep(self) -> None:
        """An alarm counts the time awake, so after a laptop's sleep it is this that notices."""
        self._passes.wake(None)

    async def close(self, grace: float) -> None:
        await self._passes.close(grace)
        if self._alarms:
            self._alarms.shutdown(wait=False)

    async def _fire_due(self, _: None) -> None:
        store, config = self._services.store, self._services.config
        if self._synced is not config:
            await store.write(editing.sync_file, config, now())
            self._synced = config
        if now() < self._last_pass - _CLOCK_SET_BACK:
            await store.write(firing.replan, now())
        self._last_pass = now()
        while (due := await store.read(jobs.earliest_due, self._only_channel)) and due <= now():
            await store.write(lambda db: firing.fire_due(db, config, now(), self._only_channel))
        if due and due != self._alarm_at:
            await self._set_alarm(due)

    async def _set_alarm(self, due: datetime) -> None:
        if self._alarms is None:
            module = await asyncio.to_thread(importlib.import_module, "apscheduler.schedulers.asyncio")
            self._alarms = module.AsyncIOScheduler(timezone=UTC)
            self._alarms.start()
        self._alarm_at = due
        trigger = importlib.import_module("apscheduler.triggers.date").DateTrigger(due)
        self._alarms.add_job(self.sweep, trigger, id="next", replace_existing=True, misfire_grace_time=None)
