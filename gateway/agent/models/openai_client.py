"""Servers that speak OpenAI's chat completions, through the OpenAI SDK alone: it is far lighter than litellm."""

import json
import re
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from gateway.agent.models.client import Client
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.messages import Json
from gateway.agent.models.speech import Recording

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_CONNECT_SECONDS = 10
_REFUSES_MAX_TOKENS = re.compile(r"gpt-[5-9]|o\d")


class OpenAIClient(Client):
    _sdk: "AsyncOpenAI"

    def _load_sdk(self) -> None:
        from openai import AsyncOpenAI, Timeout

        self._sdk = AsyncOpenAI(
            api_key=self.endpoint.api_key,
            organization=self.endpoint.variables.get("OPENAI_ORG_ID"),
            project=self.endpoint.variables.get("OPENAI_PROJECT_ID"),
            max_retries=0,
            timeout=Timeout(None, connect=_CONNECT_SECONDS),
            base_url=self.endpoint.api_base or "https://api.openai.com/v1",
        )

    async def _stream(self, prompt: Json, params: Json, max_output_tokens: int | None) -> AsyncGenerator[Json]:
        from openai import AsyncStream

        headers = params.pop("extra_headers", None) or {}
        try:
            # Plain dicts in and out: the SDK's typed models cost more CPU than all the rest of a call.
            stream = await self._sdk.post(
                "/chat/completions",
                body=self._body(prompt, params, max_output_tokens),
                options={"headers": headers},
                cast_to=object,
                stream=True,
                stream_cls=AsyncStream[object],
            )
            async with stream:
                async for chunk in stream:
                    yield chunk  # type: ignore[misc]
        except Exception as error:
            raise _failure(error) from None

    def _body(self, prompt: Json, params: Json, max_output_tokens: int | None) -> Json:
        extra = params.pop("extra_body", None) or {}
        body = {"stream_options": {"include_usage": True}, **params, **extra}
        if max_output_tokens:
            # Many other servers know only the older name.
            newer = not self.endpoint.api_base or _REFUSES_MAX_TOKENS.match(self.endpoint.model)
            body["max_completion_tokens" if newer else "max_tokens"] = max_output_tokens
        body |= {"model": self.endpoint.model, **prompt, "stream": True}
        if "tools" not in body:
            body |= {"tool_choice": None, "parallel_tool_calls": None}
        return {name: value for name, value in body.items() if value is not None}

    async def _transcribe(self, recording: Recording, params: Json) -> object:
        headers, extra = params.pop("extra_headers", None) or {}, params.pop("extra_body", None) or {}
        fields = {**params, **extra, "model": self.endpoint.model}
        try:
            return await self._sdk.post(
                "/audio/transcriptions",
                body={name: value for name, value in fields.items() if value is not None},
                files=[("file", (recording.name, recording.content, recording.media_type))],
                options={"headers": {**headers, "Content-Type": "multipart/form-data"}},
                cast_to=object,
            )
        except Exception as error:
            raise _failure(error) from None

    async def close(self) -> None:
        if self._has_sdk:
            self._has_sdk = False
            await self._sdk.close()


def _failure(error: Exception) -> CallFailed:
    from openai import APIError, APIStatusError

    body = error.body if isinstance(error, APIError) else None
    detail = json.dumps(body, ensure_ascii=False) if isinstance(body, dict) else str(body or error)
    if isinstance(error, APIStatusError):
        return CallFailed(error.status_code, detail, error.response.headers)
    code = body.get("code") if isinstance(body, dict) else None  # an error inside a stream may name its status
    return CallFailed(code if isinstance(code, int) else None, detail)
