"""The private network that the sandboxed commands of one request share. It has only a loopback interface."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gateway.util.addresses import loopback_addresses
from gateway.util.streams import Streams

_SOCKET_MAKER = str(Path(__file__).with_name("socket_maker.py"))
_HELPER_SECONDS = 10


class Loopback:
    """A network namespace, which exists while commands hold it. All but `connect` blocks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._namespaces: tuple[int, ...] = ()
        self._maker: socket.socket | None = None
        self._cleanup = ExitStack()

    @contextmanager
    def hold(self, bwrap: str) -> Iterator[tuple[int, ...]]:
        with self._lock:
            if not self._namespaces:
                self._namespaces = _new_namespaces(bwrap)
                for namespace in self._namespaces:
                    self._cleanup.callback(os.close, namespace)
            self._users += 1
        try:
            yield self._namespaces
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._namespaces, self._maker = (), None
                    self._cleanup.close()

    def new_socket(self, family: int = socket.AF_INET) -> socket.socket:
        """A non-blocking TCP socket in this network. Raises `OSError` if no command holds it."""
        with self._lock:
            if not self._namespaces:
                raise OSError("no command is running")
            maker = self._maker or self._start_maker()
            self._maker = None  # After a failure, the next call starts another.
            maker.send(bytes([family]))
            answer, descriptors, _, _ = socket.recv_fds(maker, 1, 1)
            self._maker = maker if answer else None
        if not descriptors:
            raise OSError("no socket could be made in the sandbox's network")
        made = socket.socket(fileno=descriptors[0])
        made.set_inheritable(False)
        made.setblocking(False)
        return made

    async def connect(self, host: str, port: int) -> Streams | None:
        """Connect to a server that a command runs. None if `host` is not a loopback name, or nothing listens."""
        for address in loopback_addresses(host):
            with suppress(OSError), ExitStack() as on_failure:
                family = socket.AF_INET if address.version == 4 else socket.AF_INET6
                made = on_failure.enter_context(await asyncio.to_thread(self.new_socket, family))
                await asyncio.get_running_loop().sock_connect(made, (str(address), port))
                on_failure.pop_all()
                return await asyncio.open_connection(sock=made)
        return None

    def _start_maker(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._cleanup.enter_context(ours).settimeout(_HELPER_SECONDS)
        with theirs:
            passed = (theirs.fileno(), *self._namespaces)
            maker = subprocess.Popen(
                [sys.executable, "-I", "-S", _SOCKET_MAKER, *map(str, passed)],
                stdin=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                pass_fds=passed,
                start_new_session=True,
            )
        self._cleanup.enter_context(maker)
        self._cleanup.callback(maker.kill)
        return ours


def _new_namespaces(bwrap: str) -> tuple[int, ...]:
    """Descriptors of a new user and a new network namespace. Joining the first gives the right to join the second."""
    argv = [bwrap, "--unshare-user", "--unshare-net", "--die-with-parent", "--ro-bind", "/", "/"]
    argv += ["/bin/sh", "-c", "echo $$; read _"]
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env={}, cwd="/"
    ) as holder:
        assert holder.stdout
        timer = threading.Timer(_HELPER_SECONDS, holder.kill)
        timer.start()
        said = holder.stdout.readline().decode(errors="replace").strip()
        timer.cancel()
        if not said.isdigit():
            holder.kill()
            raise OSError(said or "bwrap ended without a message")
        return tuple(os.open(f"/proc/{said}/ns/{name}", os.O_RDONLY) for name in ("user", "net"))
