"""Loaded by the gateway's Python in a soak. On SIGUSR1 it writes down its asyncio tasks, which /proc can't count."""

import asyncio
import signal
from pathlib import Path


def _count_tasks(*_):
    fresh = Path("tasks.new")
    fresh.write_text(str(len(asyncio.all_tasks())))
    fresh.replace("tasks")


signal.signal(signal.SIGUSR1, _count_tasks)
