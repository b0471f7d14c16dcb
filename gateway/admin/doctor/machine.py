"""Checks of what the machine has to provide."""

import asyncio
import os
import shutil
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from channels.checks import Check, Finding, failure
from gateway.agent.tool import ToolError
from gateway.backends import skills
from gateway.backends.sandbox.shells import Shells
from gateway.config import AgentSettings, Config
from gateway.tools.browser import is_installed


async def disk(config: Config) -> Check:
    workspaces = (agent.workspace for agent in config.agents.list if agent.sandbox.workspace_access == "rw")
    for folder in dict.fromkeys([config.state_dir, *filter(None, workspaces)]):
        yield await asyncio.to_thread(_free_space, folder)


def _free_space(folder: Path) -> Finding:
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        return Finding(
            "error", f"Baton can't write in {nearest}.", "Make it a folder of Baton's user, or name another."
        )
    free = shutil.disk_usage(nearest).free
    text = f"{free / 1e9:.2f} GB are free for {folder}."
    if free >= 1e9:
        return Finding("ok", text)
    return Finding("error" if free < 1e8 else "warning", text, "Make room, for example with `baton prune`.")


async def sandbox(config: Config, agent: AgentSettings) -> Check:
    shells = Shells(config)
    try:
        if obstacle := await shells.obstacle(agent):
            fix = "On Linux, install bubblewrap and allow user namespaces. Elsewhere, approve commands or deny exec."
            yield Finding("warning", f"{obstacle}, so commands run on the host and need approval.", fix)
        else:
            yield Finding("ok", "A command ran in bubblewrap.")
    finally:
        await shells.close()


async def browser() -> Check:
    if not is_installed():
        yield Finding("note", "Playwright is missing, so there is no browser.", "Install Baton's extra `browser`.")
        return
    from gateway.backends.fetching.chromium import launch

    async with AsyncExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="baton-", ignore_cleanup_errors=True))
        try:
            yield Finding("ok", f"Chromium {(await launch(Path(home), stack)).version} starts.")
        except ToolError as error:
            why = " ".join(str(error.__context__ or "").split())[:300]
            text = f"Chromium did not start ({why})." if why else "There is no Chromium."
            yield Finding("warning", text, failure(str(error)).fix)


async def skills_of(agent: AgentSettings) -> Check:
    library = await asyncio.to_thread(skills.installed, agent)
    yield Finding("ok", f"{len(library.skills)} loaded.")
    for problem in library.problems:
        yield Finding("warning", f"Skipped {problem}", "Correct it, or take its folder out of skills.")
