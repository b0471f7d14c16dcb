"""Reads the table of processes. Used by the supervisor."""

import os
import sys
from contextlib import suppress

LINUX = sys.platform == "linux"


def _parents() -> dict[int, int]:
    if not LINUX:
        with os.popen("exec /bin/ps -axo pid=,ppid=,ucomm=") as table:
            return {int(row[0]): int(row[1]) for row in map(str.split, table) if row[2:] != ["ps"]}
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
            found[int(name)] = int(file.read(512).rpartition(b")")[2].split()[1])
    return found


def descendants(of: int | None = None) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in _parents().items():
        children.setdefault(parent, []).append(pid)
    tree = children.pop(of or os.getpid(), [])
    for pid in tree:
        tree.extend(children.pop(pid, ()))
    return tree


def memory_of(pids: list[int]) -> int:
    """The processes' resident memory in bytes. Node, Go and Java reserve far more than they use."""
    if not LINUX:
        with os.popen(f"exec /bin/ps -o rss= -p {','.join(map(str, [os.getpid(), *pids]))}") as table:
            return 1024 * sum(map(int, table))
    kilobytes = 0
    for pid in pids:
        with suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
            kilobytes += sum(int(line.split()[1]) for line in file if line.startswith((b"RssAnon", b"RssShmem")))
    return 1024 * kilobytes


def activity_of(pids: list[int]) -> object:
    """A value that equals an earlier one only if none of these processes has run in between."""
    switches = []
    try:
        for task in (f"/proc/{pid}/task/{thread}" for pid in pids for thread in os.listdir(f"/proc/{pid}/task")):
            with open(f"{task}/status", "rb") as file:
                status = dict(line.split(b":", 1) for line in file)
            counts = status[b"voluntary_ctxt_switches"], status[b"nonvoluntary_ctxt_switches"]
            if status[b"State"].split()[0] in (b"R", b"D") or not any(map(int, counts)):
                return object()
            switches.append((task, counts))
    except (OSError, KeyError, ValueError):
        return object()
    return switches or object()


def is_rebasing(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        program, *arguments = file.read().split(b"\0")
        return os.path.basename(program) == b"git" and b"rebase" in arguments
    return False
