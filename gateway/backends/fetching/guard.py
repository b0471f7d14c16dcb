"""Enforces the address rule at the moment that a socket is made."""

import socket
from typing import Any

from gateway.util.addresses import AddressRule, endpoint


class Guard:
    """Makes one connection's sockets. It checks the resolved address, so DNS can't change it after the check."""

    def __init__(self, rule: AddressRule, host: str, port: int) -> None:
        self._rule = rule
        self._host = host
        self._port = port
        self._refusal: str | None = None
        self._passed = False

    def socket_for(self, found: tuple[Any, ...]) -> socket.socket:
        """A socket for one row of `getaddrinfo`. A refusal is an OSError, after which the caller tries the next row."""
        family, kind, protocol, _, (address, port, *_) = found
        if refusal := self._rule.refusal(self._host, address, port):
            self._refusal = refusal
            raise PermissionError(refusal)
        self._passed = True
        return socket.socket(family, kind, protocol)

    def explain_failure(self) -> str:
        if self._passed:
            return f"Could not connect to {endpoint(self._host, self._port)}."
        return f"Refused: {self._refusal}." if self._refusal else f"The host {self._host} was not found."
