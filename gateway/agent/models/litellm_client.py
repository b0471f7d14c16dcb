"""The client for providers that don't speak OpenAI's protocol. It calls them through litellm."""

import copy
import functools
import gc
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from gateway.agent.models.client import Client
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.messages import Json
from gateway.agent.models.speech import Recording

_NO_TIMEOUT = 24 * 3600  # the limits on silence are ours


@functools.cache
def _litellm() -> Any:
    # Without these it downloads its tables and loads whichever .env it finds.
    os.environ.update(LITELLM_OFFLINE_MODE="true", LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION")
    gc.disable()  # collections during the import would stall the event loop
    try:
        import litellm

        litellm.suppress_debug_info = True
        # A first call builds schemas for most of a second. This one, which goes nowhere, does it off the event loop.
        greeting = [{"role": "user", "content": "Hello"}]
        list(litellm.completion("anthropic/warm-up", greeting, api_key="none", stream=True, mock_response="Hello"))
    finally:
        gc.enable()
    # Lets it mend a history for a provider, such as by turning thinking off for a turn that another model began.
    litellm.modify_params = True
    return litellm


class LiteLLMClient(Client):
    def _load_sdk(self) -> None:
        _litellm()
        # litellm reads regions, projects and the like only from the process environment.
        for name, value in self.endpoint.variables.items():
            os.environ.setdefault(name, value)

    async def _stream(self, prompt: Json, params: Json, max_output_tokens: int | None) -> AsyncGenerator[Json]:
        endpoint = self.endpoint
        arguments = {
            **copy.deepcopy(params),  # litellm changes what it is given
            **({"max_tokens": max_output_tokens} if max_output_tokens else {}),
            **prompt,
            "model": endpoint.litellm_name,
            "api_base": endpoint.api_base,
            # A bearer token goes in another header, and litellm takes it from the environment.
            "api_key": None if endpoint.key_variable == "ANTHROPIC_AUTH_TOKEN" else endpoint.api_key,
            "stream": True,
            "stream_options": {"include_usage": True},
            "timeout": _NO_TIMEOUT,
            "max_retries": 0,
        }
        try:
            async with aclosing(await _litellm().acompletion(**arguments)) as stream:
                async for chunk in stream:
                    # When a stream ends early, litellm makes up an ordinary finish for it.
                    finished = stream.received_finish_reason or stream.received_any_finish_reason
                    yield _plain(chunk, finished=bool(finished or stream.intermittent_finish_reason))
        except Exception as error:
            raise _failure(error) from None

    async def _transcribe(self, recording: Recording, params: Json) -> object:
        arguments = {
            **copy.deepcopy(params),
            "model": self.endpoint.litellm_name,
            "file": (recording.name, recording.content, recording.media_type),
            "api_base": self.endpoint.api_base,
            "api_key": self.endpoint.api_key,
            "max_retries": 0,
        }
        try:
            return (await _litellm().atranscription(**arguments)).model_dump()
        except Exception as error:
            raise _failure(error) from None

    async def close(self) -> None:
        if self._has_sdk:
            await _litellm().close_litellm_async_clients()


def _plain(chunk: Any, *, finished: bool) -> Json:
    usage = getattr(chunk, "usage", None)
    choices = [
        {"delta": choice.delta.model_dump(), "finish_reason": choice.finish_reason if finished else None}
        for choice in chunk.choices[:1]
    ]
    return {"choices": choices, "usage": usage.model_dump() if usage and finished else None}


def _failure(error: Exception) -> CallFailed:
    error = getattr(error, "original_exception", None) or error
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None)
    if isinstance(error, _litellm().ContextWindowExceededError):
        return CallFailed(413, str(error))
    return CallFailed(getattr(error, "status_code", None), str(error), headers)
