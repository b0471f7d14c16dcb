"""The client for providers with protocols of their own. It calls them through litellm."""

import copy
import functools
import gc
import os
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any

from gateway.agent.models.call import Call
from gateway.agent.models.client import Client
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.profiles import Json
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
    _follow_proxy_policy()
    return litellm


def _follow_proxy_policy() -> None:
    """Give litellm's clients our transport. Its own knows no SOCKS and no `.env`, and sends loopback to a proxy."""
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

    from channels import http, proxy

    handler: Any = AsyncHTTPHandler
    own_transport = handler.create_async_transport

    def create(*arguments: Any, **options: Any) -> Any:
        if not proxy.is_any_set():
            return own_transport(*arguments, **options)
        verify = options.get("ssl_context") or options.get("ssl_verify")
        return http.transport(**{} if verify is None else {"verify": verify})

    handler.create_async_transport = staticmethod(create)


class LiteLLMClient(Client):
    def _load_sdk(self) -> None:
        litellm = _litellm()
        if row := self._profile.litellm_row:
            litellm.model_cost.setdefault(self.endpoint.litellm_name, dict(row))
        # litellm reads regions, projects and the like only from the process environment.
        for name, value in self.endpoint.variables.items():
            os.environ.setdefault(name, value)

    async def _stream(self, call: Call, is_alive: Callable[[], None]) -> AsyncGenerator[Json]:
        endpoint = self.endpoint
        arguments = {
            # A copy, since litellm changes what it is given.
            **copy.deepcopy({name: value for name, value in call.body.items() if value is not None}),
            "model": endpoint.litellm_name,
            "api_base": endpoint.api_base,
            "api_key": endpoint.api_key,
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
        file = (recording.name, recording.content, recording.media_type)
        return (await self._call_once(_litellm().atranscription, params, file=file)).model_dump()

    async def _embed(self, texts: Sequence[str], params: Json) -> object:
        return (await self._call_once(_litellm().aembedding, params, input=list(texts))).model_dump()

    async def _speak(self, text: str, params: Json) -> bytes:
        return bytes((await self._call_once(_litellm().aspeech, params, input=text)).content)

    async def _call_once(self, function: Callable[..., Any], params: Json, **content: object) -> Any:
        arguments = {
            **copy.deepcopy(params),
            "model": self.endpoint.litellm_name,
            **content,
            "api_base": self.endpoint.api_base,
            "api_key": self.endpoint.api_key,
            "max_retries": 0,
        }
        try:
            return await function(**arguments)
        except Exception as error:
            raise _failure(error) from None

    async def close(self) -> None:
        if self._has_sdk:
            await _litellm().close_litellm_async_clients()


def _plain(chunk: Any, *, finished: bool) -> Json:
    usage = getattr(chunk, "usage", None)
    choices = [
        {"delta": choice.delta.model_dump(), "finish_reason": _reason(choice) if finished else None}
        for choice in chunk.choices[:1]
    ]
    return {"choices": choices, "usage": usage.model_dump() if usage and finished else None}


def _reason(choice: Any) -> Any:
    """The finish reason. litellm gives `stop` for every one that it doesn't know, and the provider's beside it."""
    native = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    return native if native and choice.finish_reason == "stop" else choice.finish_reason


def _failure(error: Exception) -> CallFailed:
    error = getattr(error, "original_exception", None) or error
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None)
    if isinstance(error, _litellm().ContextWindowExceededError):
        return CallFailed(413, str(error))
    return CallFailed(getattr(error, "status_code", None), str(error), headers)
