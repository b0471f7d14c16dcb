"""A program that joins a sandbox's network, and makes sockets there for the gateway, whose threads can't join one.

Its arguments are a socket and the namespaces. It answers each byte, an address family, with a new socket.
"""

import ctypes
import os
import socket
import sys


def main(channel: int, *namespaces: int) -> None:
    for namespace in namespaces:
        if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
            sys.exit(os.strerror(ctypes.get_errno()))
    with socket.socket(fileno=channel) as gateway:
        while family := gateway.recv(1):
            try:
                with socket.socket(family[0]) as made:
                    socket.send_fds(gateway, [family], [made.fileno()])
            except OSError:  # A kernel without IPv6.
                gateway.send(family)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
