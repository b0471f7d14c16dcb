"""What Discord's answers have said about its rate limits, so that no request is made only to be refused."""

import json
import time

import aiohttp
from discord.http import Route

_EVERY_ROUTE = ""
_DEFAULT_PAUSE = 5.0


class Limits:
    """When each exhausted route may be used again. Too many refusals get the machine's address banned."""

    def __init__(self) -> None:
        self._free_at: dict[str, float] = {}

    def global_pause(self) -> float:
        return self._pause(_EVERY_ROUTE)

    def pause(self, route: Route) -> float:
        """The seconds until a request may be made. Interactions are outside the global limit."""
        return max(self._pause(_key(route)), 0 if route.webhook_token else self.global_pause())

    async def note(self, route: Route | None, response: aiohttp.ClientResponse) -> float:
        """Learn from an answer, and return the pause that it asks for. The websocket has no route."""
        headers, is_global, pause = response.headers, False, 0.0
        if response.status == 429:
            try:
                body = dict(json.loads(await response.read()))
            except (ValueError, TypeError):
                body = {"global": "Via" not in headers}  # a page of Cloudflare's, which has banned the address
            is_global = bool(body.get("global") or headers.get("X-RateLimit-Global"))
            pause = max(_seconds(body.get("retry_after")), _seconds(headers.get("Retry-After"))) or _DEFAULT_PAUSE
        elif headers.get("X-RateLimit-Remaining") == "0":
            pause = _seconds(headers.get("X-RateLimit-Reset-After"))
        if pause and route:
            now, key = time.monotonic(), _EVERY_ROUTE if is_global else _key(route)
            self._free_at = {other: at for other, at in self._free_at.items() if at > now}
            self._free_at[key] = now + max(pause, self._pause(key))
        return pause

    def _pause(self, key: str) -> float:
        return max(self._free_at.get(key, 0) - time.monotonic(), 0)


def _key(route: Route) -> str:
    return f"{route.key}:{route.major_parameters}"


def _seconds(value: str | float | None) -> float:
    try:
        return float(value or 0)
    except ValueError:
        return 0
