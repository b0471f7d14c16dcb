"""A script that runs a stdio server, and ends its process group when the server or the gateway is gone.

Its stderr is a socket to the gateway. Reading from it returns once the gateway lets go or dies, even by kill -9.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

_GATEWAY = 2
_GRACE_SECONDS = 1


def main(command: list[str]) -> None:
    # A handler, since the server would inherit SIG_IGN.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        server = subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0)
    except OSError as error:
        sys.exit(f"can't run {command[0]}: {error.strerror}")
    os.close(0)
    os.close(1)
    relay = threading.Thread(target=_relay, args=(server.stderr,), daemon=True)
    relay.start()
    threading.Thread(target=_watch_gateway, daemon=True).start()
    status = server.wait()
    _signal_all(signal.SIGTERM)
    relay.join(_GRACE_SECONDS)
    _tell((f"\nended by signal {-status}\n" if status < 0 else f"\nexited with status {status}\n").encode())
    _signal_all(signal.SIGKILL)


def _relay(stderr: IO[bytes]) -> None:
    while chunk := stderr.read(65536):
        _tell(chunk)


def _tell(text: bytes) -> None:
    with suppress(OSError):
        while text:
            text = text[os.write(_GATEWAY, text) :]


def _watch_gateway() -> None:
    with suppress(OSError):
        os.read(_GATEWAY, 1)
    _signal_all(signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    _signal_all(signal.SIGKILL)


def _signal_all(number: int) -> None:
    """Signal the whole process group, which this script leads."""
    os.killpg(os.getpid(), number)


if __name__ == "__main__":
    main(sys.argv[1:])
