"""The web token, and the passes signed with it that a browser uses in its place. Quick to import."""

import hmac
import ipaddress
import os
import secrets
import tempfile
import time
from contextlib import suppress
from typing import Literal

from gateway.config import Config

Purpose = Literal["link", "cookie"]
LIFETIMES: dict[Purpose, int] = {"link": 10 * 60, "cookie": 30 * 24 * 3600}


def token_of(config: Config) -> str:
    """Return the web token, creating it if need be. Two processes that race get the same one. This blocks."""
    if config.web.token:
        return config.web.token
    path = config.state_dir / "web-token"
    if path.exists() and not path.read_text().strip():
        path.unlink(missing_ok=True)
    if not path.exists():
        config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=config.state_dir) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.link(draft.name, path)
    return path.read_text().strip()


def is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def dns_name(hostname: str) -> str:
    """Return the host name, or "" for localhost and an IP address, which nobody else's DNS can point here."""
    with suppress(ValueError):
        ipaddress.ip_address(hostname)
        return ""
    return "" if hostname == "localhost" else hostname


def _signed(token: str, purpose: Purpose, hostname: str, until: int) -> str:
    signature = hmac.new(token.encode(), f"{purpose} {dns_name(hostname)} {until}".encode(), "sha256")
    return f"{until}.{signature.hexdigest()[:32]}"


def make_pass(token: str, purpose: Purpose, hostname: str) -> str:
    return _signed(token, purpose, hostname, int(time.time()) + LIFETIMES[purpose])


def is_valid_pass(given: str, token: str, purpose: Purpose, hostname: str) -> bool:
    try:
        until = int(given.partition(".")[0])
    except ValueError:
        return False
    return until > time.time() and is_same(given, _signed(token, purpose, hostname, until))
