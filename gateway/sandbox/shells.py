"""Every session's commands, from their start to their end."""

import asyncio
import logging
import shutil
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from gateway.config import AgentSettings, Config
from gateway.sandbox import limits
from gateway.sandbox.command import Command, Job
from gateway.sandbox.launch import Jail, Setting, host_job
from gateway.sandbox.placeholders import Placeholders
from gateway.tools.folders import Folders
from gateway.tools.tool import ToolError

log = logging.getLogger(__name__)

T = TypeVar("T")

# Threads of their own, so that a large workspace holds up neither the store nor DNS look-ups.
_THREADS = ThreadPoolExecutor(max_workers=8, thread_name_prefix="shell")
_TRIAL_SECONDS = 20


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)


@dataclass
class _Shell:
    jail: Jail | None
    commands: list[Command] = field(default_factory=list)


class Shells:
    def __init__(self, config: Config) -> None:
        self.foreground_turn = asyncio.Semaphore(limits.FOREGROUND_AT_ONCE)
        named = ((agent.workspace, *agent.sandbox.read_paths) for agent in config.agents.list)
        self._fixed = tuple({path for paths in named for path in paths if path})
        self._placeholders = Placeholders()
        self._shells: dict[str, _Shell] = {}
        self._lives: set[asyncio.Task[None]] = set()
        self._bwrap = ""
        self._trial: asyncio.Task[str] | None = None

    async def obstacle(self, agent: AgentSettings) -> str:
        """Why the agent's commands can't have the sandbox that its settings ask for. Empty if nothing is amiss."""
        if agent.sandbox.mode == "off":
            return ""
        self._trial = self._trial or asyncio.create_task(self._try_bubblewrap())
        return await asyncio.shield(self._trial)

    def background(self, session_key: str) -> list[Command]:
        shell = self._shells.get(session_key)
        return [command for command in shell.commands if command.background] if shell else []

    async def start(self, session_key: str, agent: AgentSettings, folders: Folders, command: Command) -> None:
        sandboxed = agent.sandbox.mode == "auto" and not await self.obstacle(agent)
        if command.background:
            self._check_room(session_key)
        if session_key not in self._shells:
            jail = Jail(self._bwrap, self._placeholders, folders.scratch) if sandboxed else None
            self._shells[session_key] = _Shell(jail)
        shell = self._shells[session_key]
        ended = [each for each in shell.commands if each.ended.is_set()]
        for old in ended[: -limits.ENDED_PER_SESSION]:
            shell.commands.remove(old)
        shell.commands.append(command)
        # A task of its own, which nothing cancels, so that what was set up is always taken down.
        life = asyncio.create_task(self._live(shell, Setting(agent, folders, self._fixed), command))
        self._lives.add(life)
        life.add_done_callback(self._lives.discard)

    @staticmethod
    def settings(config: Config) -> object:
        return {path for agent in config.agents.list for path in (agent.workspace, *agent.sandbox.read_paths) if path}

    def session_keys(self) -> Collection[str]:
        return self._shells.keys()

    async def release(self, session_key: str) -> None:
        if shell := self._shells.pop(session_key, None):
            commands = list(shell.commands)
            for command in commands:
                command.stop()
            await asyncio.gather(*(command.ended.wait() for command in commands))
            if shell.jail:
                await in_thread(shell.jail.remove)

    async def close(self) -> None:
        await asyncio.gather(*map(self.release, list(self._shells)))
        if tasks := [*self._lives, *filter(None, [self._trial])]:
            await asyncio.wait(tasks)

    def _check_room(self, session_key: str) -> None:
        running = {key: sum(not each.ended.is_set() for each in self.background(key)) for key in self._shells}
        if running.get(session_key, 0) >= limits.BACKGROUND_PER_SESSION:
            raise ToolError(f"A session can have {limits.BACKGROUND_PER_SESSION} background commands. End one first.")
        if sum(running.values()) >= limits.BACKGROUND_IN_ALL:
            raise ToolError(f"The gateway is at its limit of {limits.BACKGROUND_IN_ALL} background commands.")

    async def _live(self, shell: _Shell, setting: Setting, command: Command) -> None:
        cleanup = ExitStack()
        prepare: Callable[[], Job] = partial(host_job, setting, command.text)
        if shell.jail:
            prepare = partial(shell.jail.job, setting, command.text, cleanup)
        try:
            try:
                await command.run(await in_thread(prepare))
            finally:
                await in_thread(cleanup.close)
        except (ToolError, OSError) as error:
            command.unread.add(str(error).encode(errors="replace"))
        except Exception:
            log.exception("Running a command failed")
        finally:
            command.finish()
            if not command.background:
                shell.commands.remove(command)

    async def _try_bubblewrap(self) -> str:
        self._bwrap = await in_thread(lambda: shutil.which("bwrap") or "")
        problem = await self._trial_run() if self._bwrap else "bwrap is not on PATH"
        if not problem:
            return ""
        log.warning("bubblewrap can't run here (%s). Commands run without a sandbox, and need approval.", problem)
        return f"bubblewrap can't run here ({problem})"

    async def _trial_run(self) -> str:
        """The same way as every command, since a bwrap that starts may still lack an option or a namespace."""
        command = Command("echo works", _TRIAL_SECONDS, background=False, secrets=())
        temporary = await in_thread(lambda: tempfile.TemporaryDirectory(prefix="baton-"))
        try:
            home = Path(temporary.name)
            folders = Folders(home / "workspace", home / "memory", home / "scratch", home / "state")
            shell = _Shell(Jail(self._bwrap, self._placeholders, folders.scratch), [command])
            await self._live(shell, Setting(AgentSettings(id="trial"), folders), command)
        finally:
            await in_thread(temporary.cleanup)
        said = " ".join(command.take_output().split())
        return "" if command.outcome == "0" and said.endswith("works") else said[:300] or command.status
