"""Every session's commands, from their start to their end."""

import asyncio
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from gateway.agent.tool import ToolError
from gateway.backends.resource import Resource
from gateway.backends.sandbox import ledger, limits
from gateway.backends.sandbox.command import Command, Job
from gateway.backends.sandbox.launch import LaunchContext, SessionSandbox, host_job, rights_of
from gateway.backends.sandbox.loopback import Loopback
from gateway.backends.sandbox.placeholders import Placeholders
from gateway.backends.workspace.folders import Folders
from gateway.config import AgentSettings, Config

log = logging.getLogger(__name__)

T = TypeVar("T")

# Threads of their own, so that a large workspace holds up neither the store nor DNS look-ups.
_THREADS = ThreadPoolExecutor(max_workers=8, thread_name_prefix="shell")
_TRIAL_SECONDS = 20


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)


async def sweep_after_crash(state_dir: Path) -> None:
    """Disarm what commands planted for git, if their supervisors were killed before they could."""
    try:
        _log_disarmed(await in_thread(ledger.recover, str(state_dir / ledger.FOLDER)))
    except OSError as error:
        log.error("What interrupted commands left for git could not be checked: %s", error)


def _log_disarmed(notes: list[str]) -> None:
    for note in notes:
        log.warning("Disabled, since a command may have made it and git would obey it: %r", note)


@dataclass
class _Shell:
    commands: list[Command] = field(default_factory=list)
    sandboxes: dict[object, SessionSandbox] = field(default_factory=dict)
    """One sandbox for each set of rights, so a run can't use the /tmp of one that may do more."""
    family: str = field(default_factory=lambda: os.urandom(4).hex())


class Shells(Resource):
    def __init__(self, config: Config) -> None:
        self.foreground_turn = asyncio.Semaphore(limits.FOREGROUND_AT_ONCE)
        self._fixed = tuple({*config.named_paths.values()})
        self._placeholders = Placeholders()
        self._shells: dict[str, _Shell] = {}
        self._loopbacks: WeakValueDictionary[Hashable, Loopback] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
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

    def loopback(self, key: Hashable) -> Loopback:
        """The network of the commands that are started with this key."""
        return self._loopbacks.setdefault(key, Loopback())

    async def start(
        self, session_key: str, agent: AgentSettings, folders: Folders, command: Command, network_key: Hashable = None
    ) -> None:
        """Start a command. Those with one `network_key` reach each other's servers; without one, it is alone."""
        sandboxed = agent.sandbox.mode == "auto" and not await self.obstacle(agent)
        if command.background:
            self._check_room(session_key)
        shell = self._shells.setdefault(session_key, _Shell())
        command.rights = rights_of(folders)
        if sandboxed and command.rights not in shell.sandboxes:
            shell.sandboxes[command.rights] = SessionSandbox(
                self._bwrap, self._placeholders, folders.scratch, shell.family
            )
        sandbox = shell.sandboxes[command.rights] if sandboxed else None
        ended = [each for each in shell.commands if each.ended.is_set()]
        for old in ended[: -limits.ENDED_PER_SESSION]:
            shell.commands.remove(old)
        command.workspace = folders.workspace
        shell.commands.append(command)
        loopback, hosts = self.loopback(network_key or command), agent.sandbox.network
        proxy = None
        if sandbox and hosts and hosts is not True:
            from gateway.backends.sandbox.egress import EgressProxy  # loads h11

            proxy = EgressProxy(hosts, loopback, command.note)
        context = LaunchContext(agent, folders, self._fixed, loopback, proxy)
        # A task of its own, which nothing cancels, so that what was set up is always taken down.
        task = asyncio.create_task(self._run(shell, sandbox, context, command))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    @staticmethod
    def settings(config: Config) -> object:
        """The settings whose change ends running commands, which could still write paths that are protected now."""
        resolved = (
            (agent.workspace, *agent.instructions_file, *agent.skills, *agent.sandbox.read_paths)
            for agent in config.agents.list
        )
        return {
            *config.named_paths.values(),
            *config.obeyed_files,
            *(path for paths in resolved for path in paths if path),
        }

    def session_keys(self) -> Collection[str]:
        return self._shells.keys()

    async def release(self, session_key: str) -> None:
        if shell := self._shells.pop(session_key, None):
            commands = list(shell.commands)
            for command in commands:
                command.stop()
            await asyncio.gather(*(command.ended.wait() for command in commands))
            for sandbox in shell.sandboxes.values():
                await in_thread(sandbox.remove)

    async def stop_those_that_reach(self, path: Path) -> None:
        """End the commands whose workspace holds a path that is about to become protected."""
        running = [each for shell in self._shells.values() for each in shell.commands if not each.ended.is_set()]
        reaching = [each for each in running if each.workspace and path.is_relative_to(each.workspace)]
        for command in reaching:
            command.stop("replaced")
        await asyncio.gather(*(command.ended.wait() for command in reaching))

    async def close(self) -> None:
        await super().close()
        if tasks := [*self._tasks, *filter(None, [self._trial])]:
            await asyncio.wait(tasks)

    def _check_room(self, session_key: str) -> None:
        running = {key: sum(not each.ended.is_set() for each in self.background(key)) for key in self._shells}
        if running.get(session_key, 0) >= limits.BACKGROUND_PER_SESSION:
            raise ToolError(f"A session can have {limits.BACKGROUND_PER_SESSION} background commands. End one first.")
        if sum(running.values()) >= limits.BACKGROUND_IN_ALL:
            raise ToolError(f"The gateway is at its limit of {limits.BACKGROUND_IN_ALL} background commands.")

    async def _run(
        self, shell: _Shell, sandbox: SessionSandbox | None, context: LaunchContext, command: Command
    ) -> None:
        cleanup = ExitStack()
        prepare: Callable[[], Job] = partial(host_job, context, command.text)
        if sandbox:
            prepare = partial(sandbox.job, context, command.text, cleanup)
        try:
            try:
                job = await in_thread(prepare)
                async with context.proxy.serving() if context.proxy else nullcontext():
                    await command.run(job)
                _log_disarmed(command.disarmed)
                if command.outcome == "link":
                    log.warning("A symlink was put back, as a command may have changed it. If you did, do it again.")
                if sandbox and not command.outcome.isdigit():
                    await sweep_after_crash(context.folders.state_dir)
            finally:
                await in_thread(cleanup.close)
        except (ToolError, OSError) as error:
            command.unread.add(os.fsencode(str(error)))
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
        """Run a real command and return any problem. A bwrap that starts may still lack an option or a namespace."""
        command = Command("echo works", _TRIAL_SECONDS, background=False, secrets=())
        temporary = await in_thread(lambda: tempfile.TemporaryDirectory(prefix="baton-"))
        try:
            home = Path(temporary.name)
            folders = Folders(home / "workspace", home / "memory", home / "scratch", home / "state")
            sandbox = SessionSandbox(self._bwrap, self._placeholders, folders.scratch, "trial")
            await self._run(_Shell([command]), sandbox, LaunchContext(AgentSettings(id="trial"), folders), command)
        finally:
            await in_thread(temporary.cleanup)
        said = " ".join(command.take_output().split())
        return "" if command.outcome == "0" and said.endswith("works") else said[:300] or command.status
