"""What a check says, and running checks side by side."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Literal

Level = Literal["ok", "note", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    level: Level
    text: str
    fix: str = ""
    wrong_key: bool = False
    """Only another key or token can help."""
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.level:<8}{self.subject}: {self.text}" + (f"\n{'':<8}Fix: {self.fix}" if self.fix else "")


Check = AsyncGenerator[Finding]
SECONDS = 60.0


def failure(
    advice: str, otherwise: str = "Check the network, and apiUrl if it is set.", *, key: bool = False
) -> Finding:
    """The errors of adapters and models say what happened in their first sentence, and what to do in the rest."""
    text, *fix = re.split(r"(?<=\.)\s+(?![^(]*\))", advice, maxsplit=1)
    return Finding("error", text, fix[0] if fix else otherwise, wrong_key=key)


async def run_checks(
    checks: Mapping[str, Check], redact: Callable[[str], str], seconds: float = SECONDS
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
