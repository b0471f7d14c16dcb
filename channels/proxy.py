"""The one proxy policy: which proxy, if any, a request goes through. Every HTTP client asks it for each request."""

import ipaddress
import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_SCHEMES = {"http": "http", "https": "https", "socks": "socks5", "socks5": "socks5", "socks5h": "socks5"}
_PORTS = {"http": 80, "https": 443, "socks5": 1080}
_ENTRY = re.compile(r"(?:\w+://)?(?:\[(?P<v6>[^]]*)\]|(?P<host>[^:]*))(?::(?P<port>\d{1,5}))?")

_configured: dict[str, str] = {}


def use_variables(env: Mapping[str, str]) -> None:
    """Take the proxy variables of a config's `.env`. They count where the process has none of that name."""
    _configured.clear()
    _configured.update({name: value for name in _VARIABLES if (value := _read(env, name))})


def is_any_set() -> bool:
    return any(map(_variable, _VARIABLES[:3]))


def proxy_for(url: str, own: str | None = None) -> str | None:
    """The proxy for a URL: a channel's `own`, or else the environment's. Raises `ValueError` for an unusable one."""
    parts = urlsplit(url)
    scheme, host = "https" if parts.scheme in ("https", "wss") else "http", (parts.hostname or "").rstrip(".")
    name = next(filter(_variable, (f"{scheme}_proxy", "all_proxy")), "")
    if not (own or name) or is_loopback(host):
        return None
    if own:
        return proxy_url(own)
    if any(_covers(entry, host, parts.port or _PORTS[scheme]) for entry in re.split(r"[,\s]+", _variable("no_proxy"))):
        return None
    try:
        return proxy_url(_variable(name))
    except ValueError as error:
        raise ValueError(f"{name.upper()} {error}") from None


def curl_variables(url: str) -> dict[str, str]:
    """Variables that make a program built on curl, such as git, choose the same proxy for a URL."""
    if not (is_any_set() and url.startswith(("http://", "https://"))):
        return {}
    chosen = re.sub(r"^socks5:", "socks5h:", proxy_for(url) or "")  # with the h, curl leaves the name to the proxy
    names = dict.fromkeys(_VARIABLES[:3], chosen) | {"no_proxy": "" if chosen else "*"}
    return names | {name.upper(): value for name, value in names.items()}


def proxy_url(written: str) -> str:
    """A proxy's URL, with its scheme and port filled in. The error never repeats it, since it may hold a password."""
    try:
        parts = urlsplit(written.strip() if "://" in written else f"http://{written.strip()}")
        scheme, port = _SCHEMES.get(parts.scheme), parts.port
        if scheme and parts.hostname and not re.search(r"\s", parts.hostname):
            return f"{scheme}://{parts.netloc.rstrip(':')}{'' if port else f':{_PORTS[scheme]}'}"
    except ValueError:
        pass
    raise ValueError("must be a URL such as http://host:3128 or socks5://host:1080")


def _read(env: Mapping[str, str], name: str) -> str:
    return env.get(name, "").strip() or env.get(name.upper(), "").strip()


def _variable(name: str) -> str:
    return _read(os.environ, name) or _configured.get(name, "")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback or address.is_unspecified if address else f".{host}".endswith(".localhost")


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY covers a host: `*`, a domain, an address or a network, perhaps with a port."""
    if parts := _ENTRY.fullmatch(entry):  # an IPv6 address without brackets has no port, and doesn't match
        if int(parts["port"] or port) != port:
            return False
        entry = parts["v6"] or parts["host"] or ""
    if entry == "*":
        return True
    if address := _address(host):
        try:
            return address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    return f".{host}".endswith("." + entry.lower().lstrip("*.").rstrip("."))
