"""The client for OpenAI's chat completions. It uses plain HTTP, as OpenAI's SDK would slow the start."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, cast

from pydantic_core import to_json

from gateway.agent.models.client import Client
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.messages import Json
from gateway.agent.models.speech import Recording

if TYPE_CHECKING:
    from httpx2 import AsyncClient, Response, ServerSentEvent

_DRAIN_SECONDS = 0.1
_REFUSES_MAX_TOKENS = re.compile(r"gpt-[5-9]|o\d")
_ACCOUNT_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}


class OpenAIClient(Client):
    _http: "AsyncClient"
    _refuses_max_tokens = False

    def _load_sdk(self) -> None:
        from channels.http import model_client

        self._http = model_client()

    async def _stream(self, prompt: Json, params: Json, max_output_tokens: int | None) -> AsyncGenerator[Json]:
        from httpx2 import EventSource, HTTPError

        headers, body = self._headers(params), self._body(prompt, params, max_output_tokens)
        headers = {"content-type": "application/json", **headers}
        async with self._post("chat/completions", headers, content=to_json(body)) as response:
            response.headers["content-type"] = "text/event-stream"  # small servers often leave it out
            events = cast("AsyncGenerator[ServerSentEvent]", aiter(EventSource(response, max_event_size=None)))
            async with aclosing(events):
                async for event in events:
                    if event.data.startswith("[DONE]"):
                        break
                    if event.data:
                        yield _chunk(event.data)
                # Only a connection that was read to its end is used again.
                with suppress(TimeoutError, HTTPError):
                    async with asyncio.timeout(_DRAIN_SECONDS):
                        await anext(events, None)

    def _body(self, prompt: Json, params: Json, max_output_tokens: int | None) -> Json:
        extra = params.pop("extra_body", None) or {}
        body = {"stream_options": {"include_usage": True}, **params, **extra}
        if max_output_tokens:
            # Many other servers know only the older name.
            newer = (
                not self.endpoint.api_base or self._refuses_max_tokens or _REFUSES_MAX_TOKENS.match(self.endpoint.model)
            )
            body["max_completion_tokens" if newer else "max_tokens"] = max_output_tokens
        body |= {"model": self.endpoint.model, **prompt, "stream": True}
        if "tools" not in body:
            body |= {"tool_choice": None, "parallel_tool_calls": None}
        return {name: value for name, value in body.items() if value is not None}

    def _learn_from(self, refusal: str, limit: int) -> bool:
        if "max_completion_tokens" in refusal and not self._refuses_max_tokens:
            self._refuses_max_tokens = True
            return True
        return super()._learn_from(refusal, limit)

    async def _transcribe(self, recording: Recording, params: Json) -> object:
        headers, extra = self._headers(params), params.pop("extra_body", None) or {}
        headers.pop("content-type", None)  # the form's own names its boundary
        fields = dict(_form_fields({**params, **extra, "model": self.endpoint.model}))
        files = {"file": (recording.name, recording.content, recording.media_type)}
        async with self._post("audio/transcriptions", headers, data=fields, files=files) as response:
            await response.aread()
            return response.json() if "json" in response.headers.get("content-type", "") else response.text

    def _headers(self, params: Json) -> dict[str, str]:
        variables = self.endpoint.variables
        headers = {
            "Authorization": f"Bearer {self.endpoint.api_key}",
            "Accept": "application/json",
            "User-Agent": "Baton",
        }
        headers |= {header: variables[name] for name, header in _ACCOUNT_HEADERS.items() if name in variables}
        given = {name.lower(): value for name, value in (headers | (params.pop("extra_headers", None) or {})).items()}
        return {name: str(value) for name, value in given.items() if value is not None}

    @asynccontextmanager
    async def _post(self, path: str, headers: dict[str, str], **content: Any) -> AsyncIterator["Response"]:
        """Stream a POST's response. Every error, also one in the caller's block, is raised as `CallFailed`."""
        from httpx2 import TimeoutException, TransportError

        try:
            base, mark, query = (self.endpoint.api_base or "https://api.openai.com/v1").partition("?")
            url = f"{base.rstrip('/')}/{path}{mark}{query}"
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


def _chunk(data: str) -> Json:
    chunk: Json = json.loads(data)
    if isinstance(chunk, dict) and (error := chunk.get("error")):
        code = error.get("code") if isinstance(error, dict) else None  # it may name its status
        raise CallFailed(code if isinstance(code, int) else None, _words_of(error))
    return chunk


def _refusal(response: "Response") -> str:
    try:
        body = response.json()
    except ValueError:
        return response.text.strip() or f"HTTP {response.status_code}"
    return _words_of(body.get("error", body) if isinstance(body, dict) else body)


def _words_of(error: object) -> str:
    return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)


def _form_fields(values: Json, parent: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten values to form fields as OpenAI spells them: `name[key]` for a mapping, `name[]` for a list."""
    for key, value in values.items():
        name = f"{parent}[{key}]" if parent else key
        if isinstance(value, dict):
            yield from _form_fields(value, name)
        elif value is not None:
            yield f"{name}[]" if isinstance(value, list) else name, value
