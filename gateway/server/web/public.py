"""Limits requests that come through the public URL, from a tunnel or proxy, to the webhooks."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.config import LiveConfig


def is_public(public_url: str | None, headers: Headers) -> bool:
    if public_url is None:
        return False
    public = urlsplit(public_url)
    for host in ",".join([*headers.getlist("host"), *headers.getlist("x-forwarded-host")]).split(","):
        try:
            asked = urlsplit(f"//{host.strip()}")
            # A proxy on this very machine differs from the gateway only by its port.
            same_port = public.hostname not in ("localhost", "127.0.0.1", "::1") or asked.port == public.port
        except ValueError:
            return True
        if (asked.hostname or "").rstrip(".") == (public.hostname or "").rstrip(".") and same_port:
            return True
    return False


class HooksOnly:
    def __init__(self, app: ASGIApp, live_config: LiveConfig) -> None:
        self._app = app
        self._live_config = live_config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        public_url = self._live_config.current.web.public_url
        is_hidden = not scope["path"].startswith("/hooks/") and is_public(public_url, Headers(scope=scope))
        await (JSONResponse({"error": "Not found."}, 404) if is_hidden else self._app)(scope, receive, send)
