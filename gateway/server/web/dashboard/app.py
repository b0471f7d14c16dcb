"""The dashboard's routes."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import parse_qsl

from fastapi import FastAPI, Request
from sqlalchemy.exc import OperationalError
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.staticfiles import StaticFiles

from gateway.server.web.bodies import read_body
from gateway.server.web.dashboard import chat, costs, decisions, jobs, overview, routes, sessions, timeline
from gateway.server.web.dashboard.page_request import PageError, PageRequest, Values, found
from gateway.server.web.dashboard.rendering import environment
from gateway.server.web.deps import WebDeps
from gateway.store.database import Db

_MAX_FORM_BYTES = 1024 * 1024
_PAGES: dict[str, Callable[[Db, PageRequest], Values]] = {
    "overview": overview.page,
    "sessions": sessions.listing,
    "session": sessions.transcript,
    "request": sessions.model_request,
    "timeline": timeline.listing,
    "trigger": timeline.tree,
    "costs": costs.page,
    "jobs": jobs.page,
    "approvals": decisions.page,
    "route": routes.page,
    "chat": chat.page,
}
_ACTIONS: dict[str, Callable[[Db, PageRequest], str]] = {
    "cancel": timeline.cancel,
    "job": jobs.act,
    "approval": decisions.decide,
    "pairing": decisions.pair,
}


def build(deps: WebDeps) -> FastAPI:
    app = FastAPI(openapi_url=None)
    templates = environment(deps.live_config, deps.redact)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    def with_fields(fields: Mapping[str, str]) -> PageRequest:
        if any("\0" in value for value in fields.values()):
            raise PageError("A field has a NUL character in it.")
        return PageRequest(
            deps.live_config.current, deps.catalog, deps.web_channel, dict(deps.channel_health()), fields
        )

    # Pages are read on threads of their own, so that a slow one never holds up the store's thread and the chats.
    def render(name: str, page_request: PageRequest) -> Response:
        with deps.store.transaction(write=False) as db:
            try:
                values, status = found(_PAGES.get(name), "page")(db, page_request), 200
            except PageError as error:
                name, values, status = "problem", {"problem": str(error)}, error.status
            values |= {"request": page_request, "config": page_request.config, "undecided": decisions.count(db)}
        body = templates.get_template(f"{name}.html").render(values).encode()
        return HTMLResponse(body, status, {"ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'})

    @app.exception_handler(PageError)
    async def refuse(_request: Request, error: PageError) -> Response:
        return PlainTextResponse(deps.redact(str(error)), error.status)

    @app.exception_handler(OperationalError)
    async def store_failed(_request: Request, error: OperationalError) -> Response:
        return PlainTextResponse(deps.redact(f"The store failed: {error.orig}"), 503)

    @app.get("/request.json")
    def request_as_json(request: Request) -> Response:
        with deps.store.transaction(write=False) as db:
            prompt = sessions.model_request(db, with_fields(request.query_params))["prompt"]
        return Response(deps.redact(json.dumps(prompt, indent=2)), media_type="application/json")

    @app.get("/")
    @app.get("/{name}")
    async def show(request: Request) -> Response:
        name = request.path_params.get("name", "overview")
        page = await asyncio.to_thread(render, name, with_fields(request.query_params))
        return Response(status_code=304) if request.headers.get("if-none-match") == page.headers["etag"] else page

    @app.post("/do/{name}")
    async def act(name: str, request: Request) -> Response:
        page_request = with_fields(await _form(request))
        if name == "say":
            await deps.receive(chat.incoming(page_request))
            return PlainTextResponse("")
        return PlainTextResponse(await deps.store.write(found(_ACTIONS.get(name), "action"), page_request))

    return app


async def _form(request: Request) -> dict[str, str]:
    if (body := await read_body(request, _MAX_FORM_BYTES)) is None:
        raise PageError("That is over the limit of 1 MB.", 413)
    return dict(parse_qsl(body.decode(errors="replace")))
