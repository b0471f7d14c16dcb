"""The processes, and what is done to them and to the platforms."""

import asyncio
import signal
from collections import Counter
from contextlib import suppress

MOMENTS = ("after a tool call", "before a receipt", "at random")
_AIM_SECONDS = 3
_TAKEOVER_SECONDS = 25
"""A pause so long that others have taken over the work when the process wakes."""


class Faults:
    def __init__(self, baton, platforms, postgres, random):
        self.counts = Counter()
        self._baton, self._platforms, self._postgres, self._random = baton, platforms, postgres, random
        self._processes = {}  # process -> its command, oldest first
        self._aim, self._victims, self._struck = None, [], asyncio.Event()

    async def start(self):
        for command in ("run", "run", "worker") if self._postgres else ("run",):
            await self._spawn(command)

    async def close(self):
        for process in self._processes:
            _signal(process, signal.SIGKILL)
            await process.wait()

    def check_alive(self):
        for process, command in self._processes.items():
            if process.returncode is not None:
                raise SystemExit(
                    f"`baton {command}` ended by itself ({process.returncode}):\n{self._baton.log[-3000:]}"
                )

    def reached(self, moment):
        """The servers call this while the gateway waits for their answer, so a kill lands in that very gap."""
        if moment == self._aim:
            self._strike(moment)

    async def round(self, index, seconds, kill):
        """One fault of each kind, each at some time in the next seconds."""
        random = self._random
        pause = _TAKEOVER_SECONDS if self._postgres and index % 10 == 1 else random.uniform(0.5, 2)
        faults = [self._pause(pause), self._lose_receipts()]
        for platform in self._platforms:
            status = random.choice([429, 429, 500, 502, 503, 504])
            faults += [self._drop(platform), self._fail_sends(platform, status, random.uniform(0.5, 2))]
        if self._postgres and index % 3 == 0:
            faults.append(self._restart_postgres())
        timed = [_after(random.uniform(0, seconds), fault) for fault in faults]
        if kill:
            timed.append(_after(random.uniform(0.3, 0.7) * seconds, self._kill(MOMENTS[index % len(MOMENTS)])))
        await asyncio.gather(*timed)

    async def _spawn(self, command):
        with open(self._baton.folder / "baton.log", "ab") as log:
            self._processes[await self._baton.spawn(command, stdout=log, stderr=log)] = command

    def _choose(self):
        """The older `baton run` is most often the one that leads."""
        if not self._postgres:
            return list(self._processes)
        runs, workers = ([each for each, its in self._processes.items() if its == name] for name in ("run", "worker"))
        return self._random.choice([runs[:1], runs[:1], runs[1:], workers, runs[:1] + workers])

    def _strike(self, moment):
        self._aim, self._victims = None, self._choose()
        for process in self._victims:
            _signal(process, signal.SIGKILL)
        self.counts[f"kills {moment}"] += 1
        self._struck.set()

    async def _kill(self, moment):
        self.check_alive()
        self._struck.clear()
        if moment != "at random":
            self._aim = moment
            with suppress(TimeoutError):
                await asyncio.wait_for(self._struck.wait(), _AIM_SECONDS)
        if not self._struck.is_set():
            self._strike("at random")
        for process in self._victims:
            await process.wait()
            await self._spawn(self._processes.pop(process))

    async def _pause(self, seconds):
        self.counts["pauses"] += 1
        for process in (paused := self._choose()):
            _signal(process, signal.SIGSTOP)
        await asyncio.sleep(seconds)
        for process in paused:
            _signal(process, signal.SIGCONT)

    async def _drop(self, platform):
        self.counts["dropped sockets"] += platform.connected
        await platform.drop_connections()

    async def _fail_sends(self, platform, status, seconds):
        self.counts["spells of 429" if status == 429 else "spells of 5xx"] += 1
        platform.fail_sends_with = status
        await asyncio.sleep(seconds)
        platform.fail_sends_with = None

    async def _lose_receipts(self):
        for platform in self._platforms:
            self.counts["lost receipts"] += not platform.lose_receipts
            platform.lose_receipts = 1

    async def _restart_postgres(self):
        self.counts["PostgreSQL restarts"] += 1
        await asyncio.to_thread(self._postgres.restart)


def _signal(process, number):
    with suppress(ProcessLookupError):
        process.send_signal(number)


async def _after(seconds, fault):
    await asyncio.sleep(seconds)
    await fault
