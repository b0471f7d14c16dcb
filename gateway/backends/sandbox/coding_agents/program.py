"""A coding agent's program: where it is, and its process, whose standard streams carry JSON-RPC messages."""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from gateway.backends.sandbox.command import Command
from gateway.backends.sandbox.mounts import PROGRAMS
from gateway.backends.workspace.paths import real
from gateway.config import AgentSettings, Config
from gateway.util.secrets import Redactor
from gateway.util.text import well_formed

MAX_MESSAGE_BYTES = 10_000_000
NO_SDK = "The protocol's SDK is missing. Install Baton's extra `acp`."
_BACKSTOP_SECONDS = 86_400
"""Added to the run's time limit for the process, which also lives while the run waits for approvals."""
_LAST_WORDS_CHARS = 1_000
_UPDATES = ("agent_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update", "usage_update")


def has_sdk() -> bool:
    return find_spec("acp") is not None


def _path_or_name(config: Config, agent: AgentSettings) -> str:
    command = os.path.expanduser(agent.command or "")
    path = config.path.parent / command
    # The sandbox shows folders at their real paths. The program itself may be a link that has to keep its name.
    return str(real(path.parent) / path.name) if "/" in command else command


def why_not_found(config: Config, agent: AgentSettings) -> str:
    """Why the agent's `command` would not be found, and what to do. Empty if it would. This blocks."""
    found = shutil.which(_path_or_name(config, agent), path=agent.sandbox.env.get("PATH"))
    if not found:
        return f"The command `{agent.command}` is missing or not executable. Install it, or give its full path."
    shown = [*map(Path, PROGRAMS), *agent.sandbox.read_paths]
    if agent.checkout == "shared":
        shown += [each.workspace for each in config.agents.list if each.workspace and each.checkout == "shared"]
    for path in (real(Path(found).parent) / Path(found).name, real(Path(found))):
        if agent.sandbox.mode == "auto" and not any(map(path.is_relative_to, shown)):
            return f"The command `{agent.command}` is missing in the sandbox. Add {path.parent} to sandbox.readPaths."
    return ""


def command_line(config: Config, agent: AgentSettings) -> str:
    return shlex.join([_path_or_name(config, agent), *agent.args])


class Program(Command):
    """The running program. It is the SDK's `Transport`, and keeps from it what it would log a traceback for."""

    stderr = subprocess.PIPE

    def __init__(self, config: Config, agent: AgentSettings) -> None:
        seconds = agent.limits.run_timeout_seconds + _BACKSTOP_SECONDS
        super().__init__(f"exec {command_line(config, agent)}", seconds, background=True, secrets=config.secrets)
        self.redact = Redactor(config.secrets)
        self._lines = asyncio.StreamReader(MAX_MESSAGE_BYTES)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        if fd != 1:
            super().pipe_data_received(fd, data)
        elif not self.ended.is_set():
            self._lines.feed_data(cast(bytes, data))
            self.count_output(len(data))

    def finish(self) -> None:
        super().finish()
        self._lines.feed_eof()

    def last_words(self) -> str:
        """The end of what it printed beside the protocol, and the connections that it was refused."""
        return "\n".join([self.take_output()[-_LAST_WORDS_CHARS:].strip(), *self.notes]).strip()

    async def send(self, message: dict[str, Any]) -> None:
        await self.started.wait()
        if self._input and not self._input.is_closing():  # or it has ended, which `receive` reports
            self._input.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        while not self._lines.at_eof():
            await asyncio.sleep(0)  # a flood of messages must not hold up other chats
            line = b""
            try:
                message = well_formed(json.loads(line := await self._lines.readline()))
            except (ValueError, RecursionError):  # a banner or a log line, or a message over the limit
                self.unread.add(line)
                continue
            if isinstance(message, dict) and ("id" in message or _is_wanted(message)):
                return message
        return None

    async def close(self) -> None:
        if self._input:
            with suppress(OSError):
                self._input.write_eof()


def _is_wanted(notification: dict[str, Any]) -> bool:
    match notification:
        case {"method": "session/update", "params": {"update": {"sessionUpdate": kind}}}:
            return kind in _UPDATES
    return False
