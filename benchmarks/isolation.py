"""Running a benchmark in a network namespace of its own, which has only loopback."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
_OUTER = "BATON_BENCHMARK_OUTER_NETWORK"
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def _network() -> str:
    return os.readlink("/proc/self/ns/net")


def is_inside() -> bool:
    return os.environ.get(_OUTER, _network()) != _network()


def is_possible() -> bool:
    trial = [*_UNSHARE, sys.executable, "-m", "benchmarks.isolation"]
    return bool(shutil.which("unshare")) and not subprocess.run(trial, capture_output=True, check=False).returncode


def run_again_inside() -> None:
    """Does not return."""
    os.execvpe("unshare", [*_UNSHARE, sys.executable, *sys.orig_argv[1:]], os.environ | {_OUTER: _network()})


def start_loopback() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


if __name__ == "__main__":
    start_loopback()
