"""A program that runs one command, holds it to its limits, and leaves none of its processes behind.

It is a process of its own so that it outlives a killed gateway, and imports only the standard library and the modules
beside it that do the same, so that it starts fast. Its argument is a socket. It reads a job from it, and answers with
the outcome and a line for each thing that it disarmed. If the socket closes first, the command is ended.
"""

import ctypes
import json
import os
import resource
import select
import signal
import stat
import sys
import time
from contextlib import suppress

sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 4)))

from gateway.backends.sandbox.exactly import open_exactly
from gateway.backends.sandbox.guards import Guards, hold_links
from gateway.backends.sandbox.processes import LINUX, descendants, memory_of

_POLL_SECONDS = 0.25
_PR_SET_CHILD_SUBREAPER = 36
_OPEN_FILES = 4096


def options_file(options: list[str | dict[str, str]]) -> int:
    """Write the options to a memory file for bubblewrap's --args, which keeps them out of the process list."""
    file = os.memfd_create("options", 0)
    with open(file, "wb", closefd=False) as writer:
        for option in options:
            if isinstance(option, dict):
                os.set_inheritable(descriptor := open_exactly(option["open"]), True)
                if stat.S_ISLNK(os.fstat(descriptor).st_mode):
                    raise OSError(f"{option['open']} changed while the sandbox was set up")
                option = str(descriptor)
            writer.write(os.fsencode(option) + b"\0")
    os.lseek(file, 0, os.SEEK_SET)
    return file


def start(argv: list[str], env: dict[str, str], namespaces: list[int], links: list[str]) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # If the machine runs out of memory, the kernel picks this before the gateway.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")
        for namespace in namespaces:
            if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
                raise OSError(f"can't join the session's network: {os.strerror(ctypes.get_errno())}")
            os.close(namespace)
        if links:
            hold_links(links)
        os.execve(argv[0], argv, env)
    except (OSError, ValueError) as error:
        os.write(2, f"The command could not start: {error}\n".encode(errors="replace"))
    finally:
        os._exit(126)


def watch(pid: int, gateway: int, signals: int, limits: dict[str, float], guards: Guards) -> int | str:
    """Wait for the command. Returns its exit code, or the reason why it has to be ended."""
    deadline = time.monotonic() + limits["seconds"]
    next_check = time.monotonic() + _POLL_SECONDS
    while True:
        pause = max(0, min(next_check, deadline) - time.monotonic())
        ready, _, _ = select.select([gateway, signals, *guards.events], [], [], pause)
        if gateway in ready or (signals in ready and set(os.read(signals, 4096)) != {signal.SIGCHLD}):
            return "stopped"
        if guards.noticed():
            return "replaced"
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
        if time.monotonic() >= deadline:
            return "time"
        if time.monotonic() >= next_check:
            tree = descendants()
            if len(tree) > limits["processes"]:
                return "processes"
            if memory_of(tree) > limits["memory"]:
                return "memory"
            if guards.replaced():
                return "replaced"
            next_check = time.monotonic() + _POLL_SECONDS


def end_tree(leader: int) -> None:
    """Kill every descendant. Orphans become this process's children, so all are gone when it has none."""
    if not LINUX:
        kill([*descendants(), -leader])
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                if not kill(descendants()):
                    return
                time.sleep(0.002)


def kill(pids: list[int]) -> bool:
    """Kill the processes. Returns False if all of them are another user's, as after sudo."""
    refused = 0
    for pid in pids:
        try:
            os.kill(pid, signal.SIGKILL)
        except OSError as error:
            refused += isinstance(error, PermissionError)
    return not pids or refused < len(pids)


def listen_for_signals() -> int:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return reader


def supervise(gateway: int) -> list[int | str]:
    os.set_inheritable(gateway, False)
    with open(gateway, "rb", closefd=False) as file:
        job = json.loads(file.readline())
    signals = listen_for_signals()
    if LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    guards = Guards(job["mounted"], job["links"])
    argv = job["argv"]
    if job["options"]:
        argv[1:1] = ["--args", str(options_file(job["options"]))]
    os.chdir(job["cwd"])
    sweeper = None
    if job["swept"]:
        from gateway.backends.sandbox import ledger
        from gateway.backends.sandbox.sweeper import Sweeper

        sweeper = Sweeper(ledger.begin(**job["swept"], mounted=[*job["mounted"], *job["links"]]), job["background"])
    pid = start(argv, job["env"], job["namespaces"], list(job["links"]))
    try:
        os.close(0)  # So that the gateway notices when the command closes its input.
        if sweeper:
            sweeper.start()
        outcome = watch(pid, gateway, signals, job["limits"], guards)
        was_idle = bool(sweeper and isinstance(outcome, str) and sweeper.is_idle())
    finally:
        end_tree(pid)
    if not sweeper:
        return [outcome]
    suspect = guards.suspect()
    if not was_idle and guards.restore_links(suspect):
        outcome = "link"
    sweeper.finish([] if was_idle else suspect)
    return [outcome, *sweeper.notes]


def main(gateway: int) -> None:
    try:
        lines = supervise(gateway)
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr)
        lines = ["failed"]
    with suppress(OSError):
        os.write(gateway, "\n".join(map(str, lines)).encode(errors="replace"))


if __name__ == "__main__":
    main(int(sys.argv[1]))
