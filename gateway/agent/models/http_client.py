"""The client for the protocols that Baton speaks itself. It uses plain HTTP, as SDKs would slow the start."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib import import_module
from io import BytesIO
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from gateway.agent.models.apis import messages
from gateway.agent.models.apis.shared import words_of
from gateway.agent.models.call import Call
from gateway.agent.models.client import DONE, Client
from gateway.agent.models.events import EventReader
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.profiles import Json, Profile
from gateway.agent.models.speech import Recording

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession

_DRAIN_SECONDS = 0.1
_KEPT_BYTES = 4000
_LARGE_BYTES = 2**19
"""A larger body is sent in pieces, so that the event loop goes on meanwhile."""
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class HttpClient(Client):
    _http: "ClientSession | None" = None

    def _load_sdk(self) -> None:
        import_module("gateway.agent.models.transport")

    async def _stream(self, call: Call, is_alive: Callable[[], None]) -> AsyncGenerator[Json]:
        from aiohttp import ClientError

        from gateway.agent.models.transport import read_some

        body, extra = dict(call.body), call.body.get("extra_body") or {}
        headers = self._headers(body, call.profile)
        sent = {name: value for name, value in (body | extra).items() if value is not None and name != "extra_body"}
        async with self._post(call.api.PATH, call.profile, headers, sent) as response:
            reader, start, is_over = EventReader(), b"", False
            while not is_over:
                chunk = await read_some(response)
                is_alive()  # comments and empty lines are signs of life, but no events
                start, is_over = start + chunk[: _KEPT_BYTES - len(start)], not chunk
                for data in reader.feed(chunk):
                    yield (fields := DONE if data.startswith("[DONE]") else json.loads(data))
                    if fields is DONE or fields.get("type") in _LAST_EVENTS:
                        is_over = True
                        break
            if _is_error_object(start):
                raise CallFailed(None, start.decode(errors="replace"))
            if not response.content.is_eof():  # only a connection that was read to its end is used again
                with suppress(TimeoutError, ClientError):
                    async with asyncio.timeout(_DRAIN_SECONDS):
                        await response.content.wait_eof()

    async def _transcribe(self, recording: Recording, params: Json) -> object:
        from aiohttp import FormData

        profile = replace(self._profile, api="chat")
        headers, extra = self._headers(params, profile), params.pop("extra_body", None) or {}
        headers.pop("content-type", None)  # the form's own names its boundary
        fields = _form_fields({**(profile.speech or {}), **params, **extra, "model": self.endpoint.model})
        form = FormData(list(fields), quote_fields=False)
        form.add_field("file", BytesIO(recording.content), filename=recording.name, content_type=recording.media_type)
        async with self._post("/audio/transcriptions", profile, headers, form) as response:
            text = await response.text(errors="replace")
            return json.loads(text) if "json" in response.content_type else text

    async def _embed(self, texts: Sequence[str], params: Json) -> object:
        profile = replace(self._profile, api="chat")
        headers, extra = self._headers(params, profile), params.pop("extra_body", None) or {}
        body = {**params, **extra, "model": self.endpoint.model, "input": list(texts)}
        async with self._post("/embeddings", profile, headers, body) as response:
            return from_json(await response.read())

    async def _speak(self, text: str, params: Json) -> bytes:
        profile = replace(self._profile, api="chat")
        headers, extra = self._headers(params, profile) | {"accept": "*/*"}, params.pop("extra_body", None) or {}
        body = {**params, **extra, "model": self.endpoint.model, "input": text}
        async with self._post("/audio/speech", profile, headers, body) as response:
            return await response.read()

    def _headers(self, params: Json, profile: Profile) -> dict[str, str]:
        """The request's headers. It takes `extra_headers` out of the params."""
        endpoint, key = self.endpoint, self.endpoint.api_key or "none"
        headers = {"Authorization": f"Bearer {key}", "Accept": "application/json", "User-Agent": "Baton"}
        if profile.api == "messages":
            is_token = (endpoint.key_variable or "").endswith("_AUTH_TOKEN")
            headers = messages.with_own_headers(headers, key, is_token=is_token)
        headers |= {
            header: endpoint.variables[name] for name, header in profile.headers.items() if name in endpoint.variables
        }
        given = {name.lower(): value for name, value in (headers | (params.pop("extra_headers", None) or {})).items()}
        return {name: str(value) for name, value in given.items() if value is not None}

    @asynccontextmanager
    async def _post(
        self, path: str, profile: Profile, headers: dict[str, str], body: Any
    ) -> AsyncIterator["ClientResponse"]:
        """Stream a POST's response. Every error, also one in the caller's block, is raised as `CallFailed`."""
        from aiohttp import ClientError

        from gateway.agent.models import transport

        if not (base := self.endpoint.api_base or profile.base):
            raise CallFailed(404, "it has no apiBase")
        if self._http is None:
            self._http = transport.new_session()
        try:
            address = _address(base, path, profile.base_ending)
            if isinstance(body, dict):
                headers, body = {"content-type": "application/json", **headers}, to_json(body)
                body = BytesIO(body) if len(body) > _LARGE_BYTES else body
            async with await transport.post(self._http, address, headers, body) as response:
                if response.status == 407:
                    raise CallFailed(None, "The proxy refused the login")
                if not 200 <= response.status < 300:
                    refusal = _refusal(response.status, await transport.read_refusal(response))
                    raise CallFailed(response.status, refusal, response.headers)
                yield response
        except CallFailed:
            raise
        except (ClientError, OSError) as error:
            raise CallFailed(None, transport.reason_of(error)) from None
        except Exception as error:
            raise CallFailed(None, str(error)) from None

    async def close(self) -> None:
        session, self._http = self._http, None
        if session:
            await session.close()


def _address(base: str, path: str, ending: str) -> str:
    """Join a server's address and a protocol's path, either of which may already hold part of the other."""
    base, mark, query = base.partition("?")
    base = base.rstrip("/").removesuffix(path).removesuffix(ending) + ending
    if path.startswith("/v1/"):
        base = base.removesuffix("/v1")
    return f"{base}{path}{mark}{query}"


def _is_error_object(start: bytes) -> bool:
    """Whether JSON that is no answer came in place of a stream. Some servers refuse so, with status 200."""
    return start.lstrip().startswith(b"{") and b'"role"' not in start and b"\ndata:" not in start


def _refusal(status: int, text: str) -> str:
    try:
        body = json.loads(text)
    except ValueError:
        return text.strip() or f"HTTP {status}"
    return words_of(body)


def _form_fields(values: Json, parent: str = "") -> Iterator[tuple[str, str]]:
    """Flatten values to form fields as OpenAI spells them: `name[key]` for a mapping, `name[]` for a list."""
    for key, value in values.items():
        name = f"{parent}[{key}]" if parent else key
        if isinstance(value, dict):
            yield from _form_fields(value, name)
        elif value is not None:
            name, items = (f"{name}[]", value) if isinstance(value, list) else (name, [value])
            yield from ((name, item if isinstance(item, str) else json.dumps(item)) for item in items)
