"""The loopback that a session's commands share."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_HOLDER_SECONDS = 10


class Loopback:
    """A private network namespace. Open descriptors keep it alive, so it needs no process. This blocks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._namespaces: tuple[int, ...] = ()

    @contextmanager
    def hold(self, bwrap: str) -> Iterator[tuple[int, ...]]:
        with self._lock:
            self._namespaces = self._namespaces or _new_namespaces(bwrap)
            self._users += 1
        try:
            yield self._namespaces
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    for namespace in self._namespaces:
                        os.close(namespace)
                    self._namespaces = ()


def _new_namespaces(bwrap: str) -> tuple[int, ...]:
    """Descriptors of a new user and a new network namespace. Joining the first gives the right to join the second."""
    argv = [bwrap, "--unshare-user", "--unshare-net", "--die-with-parent", "--ro-bind", "/", "/"]
    argv += ["/bin/sh", "-c", "echo $$; read _"]
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env={}, cwd="/"
    ) as holder:
        assert holder.stdout
        timer = threading.Timer(_HOLDER_SECONDS, holder.kill)
        timer.start()
        said = holder.stdout.readline().decode(errors="replace").strip()
        timer.cancel()
        if not said.isdigit():
            holder.kill()
            raise OSError(said or "bwrap ended without a message")
        return tuple(os.open(f"/proc/{said}/ns/{name}", os.O_RDONLY) for name in ("user", "net"))
