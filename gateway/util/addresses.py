"""Decides which network addresses the web tools and sandboxed commands may connect to. It uses no network."""

import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address

# Listed here because `ipaddress.is_global` differs between Python's patch releases. The first match counts.
_RANGES = {
    "an unspecified": "0.0.0.0/8 ::/128",
    "a loopback": "127.0.0.0/8 ::1/128",
    "a private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10 64:ff9b:1::/48",
    "a link-local": "169.254.0.0/16 fe80::/10",
    "a carrier-grade NAT": "100.64.0.0/10",
    "a multicast": "224.0.0.0/4 ff00::/8",
    "a cloud platform's internal": "168.63.129.16/32",
    "a reserved": "192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 "
    "2001::/23 2001:db8::/32 3fff::/20 ::/3 4000::/2 8000::/1",
}
_NOT_PUBLIC = [(ip_network(text), kind) for kind, ranges in _RANGES.items() for text in ranges.split()]
_NAT64 = IPv6Network("64:ff9b::/96")
_NUMBER = r"(0x[0-9a-f]+|[0-9]+)"


def plain_host(host: str) -> str:
    return host.lower().removesuffix(".")


def literal(host: str) -> Address | None:
    """The address that a host spells out, also as 2130706433, 0x7f.1 or 0177.0.0.1. None for a name."""
    host = plain_host(host).strip("[]")
    with suppress(ValueError, OSError):
        if re.fullmatch(rf"{_NUMBER}(\.{_NUMBER}){{0,3}}", host):
            return IPv4Address(socket.inet_aton(host))
        return IPv6Address(host)
    return None


def _unmapped(address: Address) -> Address:
    return address.ipv4_mapped if isinstance(address, IPv6Address) and address.ipv4_mapped else address


def loopback_addresses(host: str) -> list[Address]:
    """The loopback addresses that a host stands for, found with no look-up. Empty for any other host."""
    if address := literal(host):
        address = _unmapped(address)
        return [address] if address.is_loopback or address.is_unspecified else []
    return [IPv4Address("127.0.0.1"), IPv6Address("::1")] if f".{plain_host(host)}".endswith(".localhost") else []


def kind_of(address: Address) -> str | None:
    """Why an address is not public, such as "a private", or None. An embedded IPv4 address is what counts."""
    address = _unmapped(address)
    if isinstance(address, IPv6Address):
        address = IPv4Address(address.packed[-4:]) if address in _NAT64 else address.sixtofour or address
    return next((kind for network, kind in _NOT_PUBLIC if address in network), None)


@dataclass(frozen=True)
class AllowedHost:
    """One entry of allowHosts or of `sandbox.network`."""

    target: str | IPv4Network | IPv6Network
    port: int | None

    @classmethod
    def parse(cls, entry: str) -> "AllowedHost":
        with_port = re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", entry)
        host, port = (with_port[1], int(with_port[2])) if with_port else (entry, None)
        if port is not None and not 0 < port < 65536:
            raise ValueError("a port is from 1 to 65535")
        with suppress(ValueError):
            return cls(ip_network(host.removeprefix("[").removesuffix("]"), strict=False), port)
        with suppress(UnicodeError):
            name = plain_host(host.encode("idna").decode())
            if re.fullmatch(r"[\w-]+(\.[\w-]+)*", name) and not re.fullmatch(_NUMBER, name.rpartition(".")[2]):
                return cls(name, port)
        raise ValueError("write a host name, an address or a range, such as wiki.lan, 10.0.0.0/8 or [::1]:3000")

    @property
    def is_loopback(self) -> bool:
        if isinstance(self.target, str):
            return bool(loopback_addresses(self.target))
        return self.target.is_loopback or any(each in self.target for each in loopback_addresses("localhost"))

    def covers(self, host: str, address: Address | None, port: int) -> bool:
        if isinstance(self.target, str):
            return self.target == plain_host(host) and self.port in (None, port)
        return address is not None and _unmapped(address) in self.target and self.port in (None, port)


def listed_targets(listed: Sequence[AllowedHost], host: str, port: int) -> list[str]:
    """What to connect to for a host, if only `listed` may be reached: its name, or the addresses that it spells."""
    if any(each.covers(host, None, port) for each in listed):
        return [host]
    addresses = loopback_addresses(host) or filter(None, [literal(host)])
    return [str(address) for address in addresses if any(each.covers(host, address, port) for each in listed)]


class AddressRule:
    def __init__(self, allow_hosts: Iterable[str], *, trust_proxy: bool = False) -> None:
        self._allowed = [AllowedHost.parse(entry) for entry in allow_hosts]
        self._trust_proxy = trust_proxy

    def lets_proxy_resolve(self, host: str, port: int) -> bool:
        """Whether the user's proxy may be given this name, whose address is then never checked here."""
        if literal(host) or loopback_addresses(host):
            return False
        return self._trust_proxy or any(each.covers(host, None, port) for each in self._allowed)

    def refusal(self, host: str, address: str, port: int) -> str | None:
        """Why connecting to `address`, which `host` resolved to, is refused. None if it is allowed."""
        parsed = ip_address(address)
        kind = kind_of(parsed)
        if kind is None or any(each.covers(host, parsed, port) for each in self._allowed):
            return None
        return f"{endpoint(host, port)} is {kind} address, and tools.webFetch.allowHosts does not list it"


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


ANYWHERE = AddressRule(["0.0.0.0/0", "::/0"], trust_proxy=True)
"""Allows every address. For servers that the config itself names."""
