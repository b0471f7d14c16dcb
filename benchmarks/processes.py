"""What a process and its descendants use, read from Linux's /proc."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_TICKS = os.sysconf("SC_CLK_TCK")
# Places in /proc/<pid>/stat, counted from after the program's name.
_PARENT, _REAPED_USER, _REAPED_SYSTEM, _THREADS = 1, 13, 14, 17


@dataclass
class Use:
    cpu_seconds: float = 0
    megabytes: float = 0
    """Resident."""
    threads: int = 0
    handles: int = 0


def use_of(root: int) -> Use:
    stats, use = _stats(), Use()
    if root not in stats:
        raise ProcessLookupError(f"the process {root} has ended")
    tree = [root]
    for pid in tree:
        tree += [child for child, stat in stats.items() if int(stat[_PARENT]) == pid]
        with suppress(OSError):  # a child may end at any moment
            reaped = int(stats[pid][_REAPED_USER]) + int(stats[pid][_REAPED_SYSTEM])
            use.cpu_seconds += _cpu_seconds(pid) + reaped / _TICKS
            resident = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
            use.megabytes += int(resident[1]) / 1024 if resident else 0
            use.threads += int(stats[pid][_THREADS])
            use.handles += len(os.listdir(f"/proc/{pid}/fd"))
    return use


def _stats() -> dict[int, list[str]]:
    stats = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            stats[int(name)] = Path(f"/proc/{name}/stat").read_text(errors="replace").rpartition(")")[2].split()
    return stats


def _cpu_seconds(pid: int) -> float:
    """The clock that clock_getcpuclockid(3) names. /proc counts only in ticks of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)
