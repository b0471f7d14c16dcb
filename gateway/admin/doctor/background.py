"""Runs `baton doctor` for a gateway's dashboard."""

import asyncio
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE

from channels.checks import Finding
from gateway.config import Config

_BATON = (sys.executable, "-P", "-c", "from gateway.cli.main import main; main()")


async def diagnose_unbilled(config: Config) -> list[Finding]:
    """Run the checks that call no model. They import SDKs and start programs, so they get a process of their own."""
    command = (*_BATON, "doctor", "--json", "--no-models", "--config", str(config.path))
    try:
        process = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL)
        try:
            printed, _ = await process.communicate()
        finally:
            if process.returncode is None:
                process.terminate()
        return [Finding(**each) for each in json.loads(printed)["findings"]]
    except (OSError, ValueError):
        return [Finding("warning", "It did not finish.", "Run `baton doctor` to see why.", subject="doctor")]
