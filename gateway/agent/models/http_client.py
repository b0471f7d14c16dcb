"""The client for the protocols that Baton speaks itself. It uses plain HTTP, as SDKs would slow the start."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from pydantic_core import from_json, to_json

from gateway.agent.models.apis import messages
from gateway.agent.models.apis.shared import words_of
from gateway.agent.models.call import Call
from gateway.agent.models.client import DONE, Client
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.profiles import Json, Profile
from gateway.agent.models.speech import Recording

if TYPE_CHECKING:
    from httpx2 import AsyncByteStream, AsyncClient, Response, ServerSentEvent

_DRAIN_SECONDS = 0.1
_KEPT_BYTES = 4000
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class HttpClient(Client):
    _http: "AsyncClient"

    def _load_sdk(self) -> None:
        from channels.http import model_client

        self._http = model_client()

    async def _stream(self, call: Call, is_alive: Callable[[], None]) -> AsyncGenerator[Json]:
        from httpx2 import EventSource, HTTPError

        body, extra = dict(call.body), call.body.get("extra_body") or {}
        headers = {"content-type": "application/json", **self._headers(body, call.profile)}
        sent = {name: value for name, value in (body | extra).items() if value is not None and name != "extra_body"}
        async with self._post(call.api.PATH, call.profile, headers, content=to_json(sent)) as response:
            response.headers["content-type"] = "text/event-stream"  # small servers often leave it out
            start = bytearray()
            response.stream = _watched(response.stream, is_alive, start)
            events = cast("AsyncGenerator[ServerSentEvent]", aiter(EventSource(response, max_event_size=None)))
            async with aclosing(events):
                async for event in events:
                    if event.data.startswith("[DONE]"):
                        yield DONE
                        break
                    if event.data:
                        yield (fields := json.loads(event.data))
                        if fields.get("type") in _LAST_EVENTS:
                            break
                if _is_error_object(start):
                    raise CallFailed(None, start.decode(errors="replace"))
                # Only a connection that was read to its end is used again.
                with suppress(TimeoutError, HTTPError):
                    async with asyncio.timeout(_DRAIN_SECONDS):
                        async for _ in events:
                            pass

    async def _transcribe(self, recording: Recording, params: Json) -> object:
        profile = replace(self._profile, api="chat")
        headers, extra = self._headers(params, profile), params.pop("extra_body", None) or {}
        headers.pop("content-type", None)  # the form's own names its boundary
        fields = dict(_form_fields({**(profile.speech or {}), **params, **extra, "model": self.endpoint.model}))
        files = {"file": (recording.name, recording.content, recording.media_type)}
        async with self._post("/audio/transcriptions", profile, headers, data=fields, files=files) as response:
            await response.aread()
            return response.json() if "json" in response.headers.get("content-type", "") else response.text

    async def _embed(self, texts: Sequence[str], params: Json) -> object:
        profile = replace(self._profile, api="chat")
        headers, extra = self._headers(params, profile), params.pop("extra_body", None) or {}
        body = {**params, **extra, "model": self.endpoint.model, "input": list(texts)}
        async with self._post("/embeddings", profile, headers, json=body) as response:
            return from_json(await response.aread())

    async def _speak(self, text: str, params: Json) -> bytes:
        profile = replace(self._profile, api="chat")
        headers, extra = self._headers(params, profile) | {"accept": "*/*"}, params.pop("extra_body", None) or {}
        body = {**params, **extra, "model": self.endpoint.model, "input": text}
        async with self._post("/audio/speech", profile, headers, json=body) as response:
            return await response.aread()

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
        self, path: str, profile: Profile, headers: dict[str, str], **content: Any
    ) -> AsyncIterator["Response"]:
        """Stream a POST's response. Every error, also one in the caller's block, is raised as `CallFailed`."""
        from httpx2 import TimeoutException, TransportError

        if not (base := self.endpoint.api_base or profile.base):
            raise CallFailed(404, "it has no apiBase")
        try:
            url = _address(base, path, profile.base_ending)
            async with self._http.stream("POST", url, headers=headers, **content) as response:
                if not response.is_success:
                    await response.aread()
                    raise CallFailed(response.status_code, _refusal(response), response.headers)
                yield response
        except CallFailed:
            raise
        except TransportError as error:  # its own text may quote a header
            raise CallFailed(None, "Timed out" if isinstance(error, TimeoutException) else "Connection error") from None
        except Exception as error:
            raise CallFailed(None, str(error)) from None

    async def close(self) -> None:
        if self._has_sdk:
            self._has_sdk = False
            await self._http.aclose()


def _address(base: str, path: str, ending: str) -> str:
    """Join a server's address and a protocol's path, either of which may already hold part of the other."""
    base, mark, query = base.partition("?")
    base = base.rstrip("/").removesuffix(path).removesuffix(ending) + ending
    if path.startswith("/v1/"):
        base = base.removesuffix("/v1")
    return f"{base}{path}{mark}{query}"


def _watched(stream: Any, is_alive: Callable[[], None], start: bytearray) -> "AsyncByteStream":
    """Report every byte that arrives, and keep the first. Comments and empty lines are signs of life, but no events."""
    from httpx2 import AsyncByteStream

    class Watched(AsyncByteStream):
        async def __aiter__(self) -> AsyncIterator[bytes]:
            async for chunk in stream:
                is_alive()
                start.extend(chunk[: _KEPT_BYTES - len(start)])
                yield chunk

        async def aclose(self) -> None:
            await stream.aclose()

    return Watched()


def _is_error_object(start: bytearray) -> bool:
    """Whether JSON that is no answer came in place of a stream. Some servers refuse so, with status 200."""
    return start.lstrip().startswith(b"{") and b'"role"' not in start and b"\ndata:" not in start


def _refusal(response: "Response") -> str:
    try:
        body = response.json()
    except ValueError:
        return response.text.strip() or f"HTTP {response.status_code}"
    return words_of(body)


def _form_fields(values: Json, parent: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten values to form fields as OpenAI spells them: `name[key]` for a mapping, `name[]` for a list."""
    for key, value in values.items():
        name = f"{parent}[{key}]" if parent else key
        if isinstance(value, dict):
            yield from _form_fields(value, name)
        elif value is not None:
            yield f"{name}[]" if isinstance(value, list) else name, value
