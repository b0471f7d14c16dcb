"""Runs checks concurrently, each with a timeout."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import replace

from channels.checks import Check, Finding

TIMEOUT_SECONDS = 60.0


async def run_checks(
    checks: Mapping[str, Check], redact: Callable[[str], str], seconds: float = TIMEOUT_SECONDS
) -> list[Finding]:
    async def run(subject: str, check: Check) -> list[Finding]:
        found = []
        try:
            async with asyncio.timeout(seconds), aclosing(check):
                async for finding in check:
                    found.append(finding)
        except TimeoutError:
            found.append(Finding("error", f"No answer in {seconds:g} s.", "Check that it is up and can be reached."))
        except Exception as error:
            text = f"The check failed ({type(error).__name__}: {error})."
            found.append(Finding("error", text, "Check its settings. If they are right, this is a bug in Baton."))
        return [replace(each, subject=subject, text=redact(each.text), fix=redact(each.fix)) for each in found]

    return [each for found in await asyncio.gather(*map(run, checks, checks.values())) for each in found]
