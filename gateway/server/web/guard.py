"""Guards the `web` port: checks the token, Host and Origin of requests, and adds security headers to answers."""

import asyncio
import html
import logging
import shlex
from pathlib import Path
from urllib.parse import urlsplit

from sqlalchemy.exc import SQLAlchemyError
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.config import Config, LiveConfig
from gateway.server.web import auth
from gateway.store import tokens
from gateway.store.database import Store
from gateway.util.secrets import Redactor

log = logging.getLogger(__name__)

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_SIGN_IN = "Run `baton dashboard` and open the link that it prints, or send a token as a bearer."
_SIGNED_OUT = Path(__file__).with_name("signed_out.html").read_text(encoding="utf-8")
_FOR_SIGNED_OUT = ("/static/style.css", "/static/icon.svg")


def is_open(path: str) -> bool:
    return path == "/healthz" or path.startswith("/hooks/")


def _scope_of(path: str) -> str | None:
    """Return the token scope that opens this path, or None where only the owner may go."""
    return "api" if path.startswith("/v1/") else "metrics" if path == "/metrics" else None


def refusal(path: str, status: int, text: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if not path.startswith("/v1/"):
        return PlainTextResponse(text, status, headers)
    code = "invalid_api_key" if status == 401 else None
    error = {"message": text, "type": "invalid_request_error", "param": None, "code": code}
    return JSONResponse({"error": error}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, live_config: LiveConfig, store: Store, redact: Redactor) -> None:
        self._app = app
        self._live_config, self._store, self._redact = live_config, store, redact
        self._known: tuple[Config, str] | None = None

    async def token(self) -> str | None:
        config = self._live_config.current
        if self._known is None or self._known[0] is not config:
            try:
                self._known = config, await asyncio.to_thread(auth.token_of, config)
            except OSError as error:
                log.error("Can't keep a web token in %s (%s). Set web.token.", config.state_dir, error)
                return None
            self._redact.add([self._known[1]])
        return self._known[1]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        path, public_url = scope["path"], self._live_config.current.web.public_url
        if not path.startswith("/hooks/") and is_public(public_url, Headers(scope=scope)):
            return await JSONResponse({"error": "Not found."}, 404)(scope, receive, send)
        answer = None if is_open(path) or path in _FOR_SIGNED_OUT else await self._intercept(Request(scope))
        await (answer or self._app)(scope, receive, send_with_headers)

    async def _intercept(self, request: Request) -> Response | None:
        """Return a refusal or redirect, or None to let the request in. `state.token` is None for the owner."""
        path, token = request.scope["path"], await self.token()
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        request.state.token = None
        if token is None:
            return refusal(path, 503, "The web token can't be read or stored. The gateway's log says why.")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return refusal(path, 403, "A page from another origin may not call the gateway.")
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return _check_browser(request, token, host, origin)
        # No browser adds a bearer by itself, so any Host will do.
        return None if auth.is_same(bearer.strip(), token) else await self._check_program(request, bearer.strip())

    async def _check_program(self, request: Request, bearer: str) -> Response | None:
        """Check a program's token, in the store each time, so that a new or revoked one counts at once."""
        path = request.scope["path"]
        try:
            found = await self._store.read(tokens.find, bearer)
        except SQLAlchemyError as error:
            log.error("A token could not be checked: %s", getattr(error, "orig", error))
            return refusal(path, 503, "The store failed; the gateway's log says why.")
        if found is None:
            return refusal(path, 401, "That token is wrong, or has been revoked.")
        if found.scope != _scope_of(path):
            return refusal(path, 403, f"That token has the scope {found.scope}, which does not open this path.")
        request.state.token = found
        return None


def _check_browser(request: Request, token: str, host: str, origin: str | None) -> Response | None:
    path = request.scope["path"]
    try:
        asked = urlsplit(f"//{host}")
        # Browsers share cookies between ports, and two gateways must not sign each other out.
        hostname, cookie = asked.hostname or "", f"baton-{asked.port or 0}"
    except ValueError:
        return refusal(path, 400, "The Host header is not a host.")
    if path == "/login" and auth.is_valid_pass(request.query_params.get("pass", ""), token, "link", hostname):
        welcome, value = RedirectResponse("/", 303), auth.make_pass(token, "cookie", hostname)
        secure = _is_secure(request)
        welcome.set_cookie(cookie, value, auth.LIFETIMES["cookie"], httponly=True, samesite="lax", secure=secure)
        return welcome
    if auth.is_valid_pass(request.cookies.get(cookie, ""), token, "cookie", hostname):
        if origin is None and request.method not in ("GET", "HEAD"):
            return refusal(path, 403, "A change that is made with the cookie needs an Origin header.")
        return RedirectResponse("/", 303) if path == "/login" else None
    is_named = bool(auth.dns_name(hostname)) and not path.startswith("/v1/")
    if "text/html" in request.headers.get("accept", "") and not path.startswith("/v1/"):
        return _signed_out(request, host, 403 if is_named else 401)
    if is_named:
        return refusal(path, 403, "Not signed in under this host name. Get a link with `baton dashboard --url URL`.")
    return refusal(path, 401, f"That link is wrong or has expired. {_SIGN_IN}" if path == "/login" else _SIGN_IN)


def _signed_out(request: Request, host: str, status: int) -> Response:
    why = (
        "That link is wrong or has expired." if request.scope["path"] == "/login" else "This browser is not signed in."
    )
    url = shlex.quote(f"{'https' if _is_secure(request) else 'http'}://{host}")
    page = _SIGNED_OUT.format(why=why, url=html.escape(url))
    return HTMLResponse(page, status, {"WWW-Authenticate": "Bearer"} if status == 401 else {})


def _is_secure(request: Request) -> bool:
    return "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))


def is_public(public_url: str | None, headers: Headers) -> bool:
    """Whether a request came through the public URL, from a tunnel or proxy. That is served only the webhooks."""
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
