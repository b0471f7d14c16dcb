"""One running command, as the gateway sees it: a supervisor process, its input and its output."""

import asyncio
import codecs
import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from gateway.agent.tool import ToolError
from gateway.backends.sandbox import limits
from gateway.util.secrets import Redactor, begun_secret_chars

Option = str | dict[str, str]
"""An argument for bubblewrap. The supervisor replaces {"open": path} with a descriptor of that path."""

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
# To start Python, and to find the git settings of the gateway's user.
_FOR_THE_SUPERVISOR = ("LD_LIBRARY_PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
_LAST_OUTPUT_SECONDS = 2
_MAX_NOTES = 5
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\0")


@dataclass(frozen=True)
class Job:
    """What the supervisor is to run, and how. It is sent as JSON."""

    argv: list[str]
    cwd: str = "/"
    env: dict[str, str] = field(default_factory=dict)
    options: list[Option] = field(default_factory=list)
    namespaces: tuple[int, ...] = ()
    mounted: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    swept: dict[str, str | list[str]] = field(default_factory=dict)
    """The arguments for `ledger.begin`. Empty outside the sandbox."""


class OutputBuffer:
    """Buffers a command's output, keeping its start and end. No cut and no read splits a secret."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = self._tail = ""
        self._dropped = 0

    def __bool__(self) -> bool:
        return bool(self._head)

    def add(self, data: bytes, final: bool = False) -> None:
        half = limits.KEPT_CHARS // 2
        text = self._decoder.decode(data, final)
        room = max(0, half - len(self._head))
        self._head += text[:room]
        self._tail += text[room:]
        self._dropped += max(0, len(self._tail) - half)
        self._tail = self._tail[-half:]

    def take(self, final: bool) -> str:
        self.add(b"", final)
        redact = Redactor(self._secrets)
        if self._dropped:
            margin = max(map(len, self._secrets), default=0)
            head, tail = redact(self._head), redact(self._tail)
            dropped = self._dropped + 2 * margin
            text = f"{head[: len(head) - margin]}\n[{dropped} characters were not kept]\n{tail[margin:]}"
        else:
            text = redact(self._head + self._tail)
        end = len(text) - (0 if final else begun_secret_chars(text, self._secrets))
        self._head, self._tail, self._dropped = text[end:], "", 0
        return _TERMINAL_CODES.sub("", text[:end])


class Command(asyncio.SubprocessProtocol):
    stderr = subprocess.STDOUT

    def __init__(self, text: str, seconds: float, background: bool, secrets: Collection[str]) -> None:
        self.id = os.urandom(3).hex()
        self.text = text
        self.seconds = seconds
        self.background = background
        self.role = "owner"  # of whoever started it
        self.workspace: Path | None = None
        self.rights: object = None
        """The `rights_of` the run that started it."""
        self.disarmed: list[str] = []
        self.notes: list[str] = []
        """Why connections were not made, which programs seldom print. Its reader clears them."""
        self.unread = OutputBuffer(secrets)
        self.outcome = ""
        """An exit code, or a word for why it was ended."""
        self.started = asyncio.Event()
        self.ended = asyncio.Event()
        self.news = asyncio.Event()
        """Set by output and by the end."""
        self._printed = 0
        self._supervisor: asyncio.StreamWriter | None = None
        self._input: asyncio.WriteTransport | None = None
        self._pipes_closed = asyncio.Event()

    @property
    def status(self) -> str:
        if not self.ended.is_set():
            return "Running"
        return {
            "stopped": "Ended on request",
            "time": f"Ended at its time limit of {self.seconds:g} s",
            "memory": f"Ended: it used more than {limits.MEMORY_BYTES // 1024**2} MiB of memory",
            "processes": f"Ended: it had more than {limits.PROCESSES} processes",
            "output": f"Ended: it printed more than {limits.OUTPUT_BYTES // 1_000_000} MB",
            "link": "Ended: a protected symlink was changed twice at once, and has been put back",
            "replaced": "Ended: a protected file was replaced from outside the sandbox. Run it again",
            "failed": "It could not be run",
        }.get(self.outcome, f"Exit code {self.outcome}")

    async def run(self, job: Job) -> None:
        """Run the job under a supervisor, and return when all of its processes are gone."""
        if self.outcome:
            return
        ours, theirs = socket.socketpair()
        with theirs:
            reader, supervisor = await asyncio.open_unix_connection(sock=ours)
            try:
                transport, _ = await asyncio.get_running_loop().subprocess_exec(
                    lambda: self,
                    *(sys.executable, "-I", "-S", "-X", "utf8", _SUPERVISOR, str(theirs.fileno())),
                    stdin=subprocess.PIPE if self.background else subprocess.DEVNULL,
                    stderr=self.stderr,
                    env={name: os.environ[name] for name in _FOR_THE_SUPERVISOR if name in os.environ},
                    pass_fds=(theirs.fileno(), *job.namespaces),
                    start_new_session=True,
                )
            except BaseException:
                supervisor.close()
                raise
        try:
            self._input = cast(asyncio.WriteTransport | None, transport.get_pipe_transport(0))
            if not self.outcome:
                allowed = {"seconds": self.seconds, "memory": limits.MEMORY_BYTES, "processes": limits.PROCESSES}
                told = {**vars(job), "limits": allowed, "background": self.background}
                supervisor.write(json.dumps(told).encode() + b"\n")
                self._supervisor = supervisor
                self.started.set()
                with suppress(ConnectionError):
                    outcome, *self.disarmed = (await reader.read()).decode().split("\n")
                    self.outcome = self.outcome or outcome
        finally:
            self._supervisor = None
            supervisor.close()
        # A process that got away from the supervisor may hold the pipes open.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pipes_closed.wait(), _LAST_OUTPUT_SECONDS)
        transport.close()

    def finish(self) -> None:
        self.outcome = self.outcome or "failed"
        for event in (self.started, self.ended, self.news):
            event.set()

    def stop(self, why: str = "stopped") -> None:
        self.outcome = self.outcome or why
        if self._supervisor:
            with suppress(OSError):
                self._supervisor.write_eof()

    def write(self, text: str, eof: bool) -> None:
        if self.outcome or not self._input or self._input.is_closing():
            raise ToolError(f"Its input is closed. {self.status}.")
        data = text.encode()
        if self._input.get_write_buffer_size() + len(data) > limits.INPUT_BYTES:
            raise ToolError(f"Nothing was written: at most {limits.INPUT_BYTES} bytes can wait to be read.")
        self._input.write(data)
        if eof:
            self._input.write_eof()

    def note(self, text: str) -> None:
        if (text := text[:300]) not in self.notes and len(self.notes) < _MAX_NOTES:
            self.notes.append(text)

    def take_output(self) -> str:
        self.news.clear()
        return self.unread.take(final=self.ended.is_set())

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        self.unread.add(cast(bytes, data))
        self.news.set()
        self.count_output(len(data))

    def count_output(self, size: int) -> None:
        self._printed += size
        if self._printed > limits.OUTPUT_BYTES:
            self.stop("output")

    def connection_lost(self, exc: Exception | None) -> None:
        self._pipes_closed.set()
