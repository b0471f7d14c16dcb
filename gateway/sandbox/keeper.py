"""A program that runs one command, holds it to its limits, and leaves none of its processes behind.

It is a process of its own so that it outlives a killed gateway, and imports only the standard library so that it starts
fast. Its argument is a socket. It reads a job from it, and answers with the outcome. If the socket closes first, the
command is ended.
"""

import ctypes
import json
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress

_POLL_SECONDS = 0.25
_PR_SET_CHILD_SUBREAPER = 36
_OPEN_FILES = 4096
_LINUX = sys.platform == "linux"


def parents() -> dict[int, int]:
    if not _LINUX:
        with os.popen("exec /bin/ps -axo pid=,ppid=,ucomm=") as table:
            return {int(row[0]): int(row[1]) for row in map(str.split, table) if row[2:] != ["ps"]}
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
            found[int(name)] = int(file.read(512).rpartition(b")")[2].split()[1])
    return found


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in parents().items():
        children.setdefault(parent, []).append(pid)
    tree = children.pop(os.getpid(), [])
    for pid in tree:
        tree.extend(children.pop(pid, ()))
    return tree


def memory_of(pids: list[int]) -> int:
    """What is in use, not what is reserved: Node, Go and Java reserve far more than they touch."""
    if not _LINUX:
        with os.popen(f"exec /bin/ps -o rss= -p {','.join(map(str, [os.getpid(), *pids]))}") as table:
            return 1024 * sum(map(int, table))
    kilobytes = 0
    for pid in pids:
        with suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
            kilobytes += sum(int(line.split()[1]) for line in file if line.startswith((b"RssAnon", b"RssShmem")))
    return 1024 * kilobytes


def open_exactly(path: str) -> int:
    """The path had no symlink in it, so one found now was swapped in by another command."""
    descriptor = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        raise OSError(f"{path} changed while the sandbox was set up")
    return descriptor


def options_file(options: list[str | dict[str, str]]) -> int:
    """For bubblewrap's --args, which keeps variables out of the process list."""
    file = os.memfd_create("options", 0)
    with open(file, "wb", closefd=False) as writer:
        for option in options:
            if isinstance(option, dict):
                os.set_inheritable(descriptor := open_exactly(option["open"]), True)
                option = str(descriptor)
            writer.write(os.fsencode(option) + b"\0")
    os.lseek(file, 0, os.SEEK_SET)
    return file


class Guards:
    """What mounts can't hold: a mount goes when the host replaces its file, and a symlink takes none."""

    def __init__(self, mounted: list[str], links: dict[str, str]) -> None:
        self._mounted = {path: open_exactly(path) for path in mounted}
        self._links = [(open_exactly(os.path.dirname(path)), os.path.basename(path), to) for path, to in links.items()]

    def any_replaced(self) -> bool:
        for path, descriptor in self._mounted.items():
            with suppress(OSError):
                if not os.path.samestat(os.lstat(path), os.fstat(descriptor)):
                    return True
        return False

    def restore_links(self) -> bool:
        restored = False
        for folder, name, target in self._links:
            with suppress(OSError):
                if os.readlink(name, dir_fd=folder) == target:
                    continue
            restored = True
            with suppress(OSError):
                os.rename(name, f"{name}.refused-{os.urandom(4).hex()}", src_dir_fd=folder, dst_dir_fd=folder)
            with suppress(OSError):
                os.symlink(target, name, dir_fd=folder)
        return restored


def start(argv: list[str], env: dict[str, str], namespaces: list[int]) -> int:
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
        os.execve(argv[0], argv, env)
    except (OSError, ValueError) as error:
        os.write(2, f"The command could not start: {error}\n".encode(errors="replace"))
    finally:
        os._exit(126)


def watch(pid: int, gateway: int, signals: int, limits: dict[str, float], guards: Guards) -> int | str:
    """The command's exit code, or why it has to end."""
    deadline = time.monotonic() + limits["seconds"]
    next_check = time.monotonic() + _POLL_SECONDS
    while True:
        ready, _, _ = select.select([gateway, signals], [], [], max(0, min(next_check, deadline) - time.monotonic()))
        if gateway in ready or (ready and set(os.read(signals, 4096)) != {signal.SIGCHLD}):
            return "stopped"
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
            if guards.restore_links():
                return "link"
            if guards.any_replaced():
                return "replaced"
            next_check = time.monotonic() + _POLL_SECONDS


def end_tree(leader: int) -> None:
    """Orphans become this process's children, so the tree is gone when it has none."""
    if not _LINUX:
        kill([*descendants(), -leader])
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                if not kill(descendants()):
                    return
                time.sleep(0.002)


def kill(pids: list[int]) -> bool:
    """False if all of them are another user's, as after sudo."""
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


def keep(gateway: int) -> int | str:
    os.set_inheritable(gateway, False)
    with open(gateway, "rb", closefd=False) as file:
        job = json.loads(file.readline())
    signals = listen_for_signals()
    if _LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    guards = Guards(job["mounted"], job["links"])
    argv = job["argv"]
    if job["options"]:
        argv[1:1] = ["--args", str(options_file(job["options"]))]
    os.chdir(job["cwd"])
    pid = start(argv, job["env"], job["namespaces"])
    try:
        os.close(0)  # So that the gateway notices when the command closes its input.
        outcome = watch(pid, gateway, signals, job["limits"], guards)
    finally:
        end_tree(pid)
    return "link" if guards.restore_links() else outcome


def main(gateway: int) -> None:
    try:
        outcome = keep(gateway)
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr)
        outcome = "failed"
    with suppress(OSError):
        os.write(gateway, str(outcome).encode())


if __name__ == "__main__":
    main(int(sys.argv[1]))
