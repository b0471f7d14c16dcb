"""The dashboard's routes."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import parse_qsl

from fastapi import FastAPI, Request
from sqlalchemy.exc import OperationalError
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.staticfiles import StaticFiles

from gateway.engine.runner.attachments import MAX_DOWNLOAD_BYTES
from gateway.server.web.bodies import read_body
from gateway.server.web.dashboard import (
    cancelling,
    chat,
    costs,
    decisions,
    documents,
    jobs,
    memory,
    overview,
    people,
    replies,
    routes,
    sessions,
    timeline,
)
from gateway.server.web.dashboard.checkup import Checkup
from gateway.server.web.dashboard.names import Names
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
    "people": people.page,
    "memory": memory.page,
    "file": documents.page,
    "outbox": replies.page,
    "route": routes.page,
    "chat": chat.page,
}
_ACTIONS: dict[str, Callable[[Db, PageRequest], str]] = {
    "cancel": cancelling.cancel,
    "job": jobs.act,
    "approval": decisions.decide,
    "pairing": decisions.pair,
    "refuse": decisions.refuse,
    "access": people.act,
    "token": people.revoke_token,
    "pin": memory.pin,
    "resend": replies.send_again,
    "discard": replies.discard,
}
"""Each is one transaction, and a repeat of its request changes nothing."""
_FILE_ACTIONS: dict[str, Callable[[PageRequest], str]] = {"save": documents.save, "undo": documents.undo}


class _Dashboard:
    def __init__(self, deps: WebDeps) -> None:
        self._deps = deps
        self._templates = environment(deps.live_config, deps.redact)
        self._checkup = Checkup(deps.diagnose, deps.live_config)

    def _with_fields(self, fields: Mapping[str, str]) -> PageRequest:
        if any("\0" in value for value in fields.values()):
            raise PageError("A field has a NUL character in it.")
        deps, findings = self._deps, self._checkup.findings
        config, health = deps.live_config.current, dict(deps.channel_health())
        return PageRequest(config, deps.catalog, deps.web_channel, health, deps.redact, findings, fields)

    def _render(self, name: str, request: PageRequest) -> Response:
        with self._deps.store.transaction(write=False) as db:
            try:
                values, status = found(_PAGES.get(name), "page")(db, request), 200
            except PageError as error:
                name, values, status = "problem", {"problem": str(error)}, error.status
            values |= {"request": request, "config": request.config, "undecided": decisions.count(db)}
            body = self._templates.get_template(f"{name}.html").render(values, names=Names(db, request.config)).encode()
        return HTMLResponse(body, status, {"ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'})

    async def show(self, request: Request) -> Response:
        if (name := request.path_params.get("name", "overview")) == "overview":
            self._checkup.keep_fresh()
        # Pages are read on threads of their own, so that a slow one never holds up the store's thread and the chats.
        page = await asyncio.to_thread(self._render, name, self._with_fields(request.query_params))
        return Response(status_code=304) if request.headers.get("if-none-match") == page.headers["etag"] else page

    def request_as_json(self, request: Request) -> Response:
        with self._deps.store.transaction(write=False) as db:
            prompt = sessions.model_request(db, self._with_fields(request.query_params))["prompt"]
        return Response(self._deps.redact(json.dumps(prompt, indent=2)), media_type="application/json")

    def attachment(self, request: Request) -> Response:
        """Serve a file of the chat. Anything but an image is only a download, so that it never runs as a page."""
        file = chat.attachment(self._with_fields(request.query_params))
        media_type, how = (file.image_type, "inline") if file.image_type else ("application/octet-stream", "attachment")
        return FileResponse(file.path, media_type=media_type, filename=file.name, content_disposition_type=how)

    async def upload(self, request: Request) -> Response:
        if (content := await read_body(request, MAX_DOWNLOAD_BYTES)) is None:
            raise PageError(chat.LIMITS, 413)
        await asyncio.to_thread(chat.keep_upload, self._with_fields(request.query_params), content)
        return PlainTextResponse("")

    async def act(self, name: str, request: Request) -> Response:
        if (body := await read_body(request, _MAX_FORM_BYTES)) is None:
            raise PageError("That is over the limit of 1 MB.", 413)
        form = self._with_fields(dict(parse_qsl(body.decode(errors="replace"))))
        return PlainTextResponse(self._deps.redact(await self._do(name, form)))

    async def _do(self, name: str, form: PageRequest) -> str:
        if name == "say":
            message = await asyncio.to_thread(chat.incoming, form)
            if message.command:
                await self._deps.store.write(chat.keep_command, form, message)
            await self._deps.receive(message)
            return ""
        if name == "check":
            await asyncio.shield(self._checkup.start())
            return "Checked."
        if name in _FILE_ACTIONS:
            return await asyncio.to_thread(_FILE_ACTIONS[name], form)
        return await self._deps.store.write(found(_ACTIONS.get(name), "action"), form)


def build(deps: WebDeps) -> FastAPI:
    app, dashboard = FastAPI(openapi_url=None), _Dashboard(deps)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.get("/request.json")(dashboard.request_as_json)
    app.get("/attachment")(dashboard.attachment)
    app.get("/")(dashboard.show)
    app.get("/{name}")(dashboard.show)
    app.post("/upload")(dashboard.upload)
    app.post("/do/{name}")(dashboard.act)

    @app.exception_handler(PageError)
    async def refuse(_request: Request, error: PageError) -> Response:
        return PlainTextResponse(deps.redact(str(error)), error.status)

    @app.exception_handler(OperationalError)
    async def store_failed(_request: Request, error: OperationalError) -> Response:
        return PlainTextResponse(deps.redact(f"The store failed: {error.orig}"), 503)

    @app.exception_handler(OSError)
    async def disk_failed(_request: Request, error: OSError) -> Response:
        return PlainTextResponse(f"The gateway's disk failed: {error.strerror}.", 503)

    @app.exception_handler(ClientDisconnect)
    async def left(_request: Request, _error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    return app
