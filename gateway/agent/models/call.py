"""Builds what is sent for a request: it picks the protocol, prepares the turns, and encodes them."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Protocol

from gateway.agent.models import thinking
from gateway.agent.models.apis import chat, messages, responses
from gateway.agent.models.apis.shared import StreamDecoder
from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.entries import Image
from gateway.agent.models.facts import OUTPUT_LIMITS
from gateway.agent.models.profiles import Api, Json, Profile
from gateway.agent.models.prompt import Prompt, prompt_of
from gateway.agent.models.protocol import ModelFacts, Request
from gateway.agent.models.reply import Reply


class Wire(Protocol):
    """A module of `apis/`."""

    PATH: str

    @property
    def Decoder(self) -> Callable[[Reply], StreamDecoder]: ...

    def encode(self, prompt: Prompt, profile: Profile, params: Json) -> Json:
        """The request's body. A field that is None is left out."""


_WIRES: dict[Api, Wire] = {"chat": chat, "responses": responses, "messages": messages, "litellm": chat}
_FOR_LITELLM = (
    *("drop_params", "additional_drop_params", "allowed_openai_params", "custom_llm_provider", "api_key", "api_base"),
    *("num_retries", "max_retries", "request_timeout", "stream_timeout", "caching", "cache_control_injection_points"),
    *("input_cost_per_token", "output_cost_per_token", "base_model", "no-log", "headers"),
)
"""Arguments of litellm's that are no fields of a request."""


@dataclass(frozen=True)
class Call:
    api: Wire
    profile: Profile
    prompt: Prompt
    level: str | None
    body: Json


def call_of(
    request: Request,
    endpoint: Endpoint,
    profile: Profile,
    facts: ModelFacts,
    shown: Container[Image],
    *,
    drops_thinking: bool = False,
) -> Call:
    level = thinking.level_of(request.thinking, endpoint.params, profile)
    if profile.api_for_thinking and (level or endpoint.params.get("reasoning_effort")) not in (None, "off", "none"):
        profile = replace(profile, api=profile.api_for_thinking)
    own = () if drops_thinking else (endpoint.origin(profile.api), endpoint.name)
    prompt = prompt_of(request, profile.model_prefix + endpoint.model, profile, own, shown)
    params = {name: value for name, value in endpoint.params.items() if name not in ("timeout", *OUTPUT_LIMITS)}
    if profile.api != "litellm":
        params = _as_fields(params, profile)
    if "max_completion_tokens" in endpoint.params and profile.takes_either_limit:
        profile = replace(profile, limit_field="max_completion_tokens")
    if profile.window_field and facts.context_window:
        params.setdefault(profile.window_field, facts.context_window)
    wire = _WIRES[profile.api]
    return Call(
        wire, profile, prompt, level, wire.encode(prompt, profile, thinking.with_level(params, level, profile, prompt))
    )


def _as_fields(params: Json, profile: Profile) -> Json:
    """Turn params, which may be written as litellm's arguments, into fields of a request. None leaves one out."""
    fields = {profile.renamed.get(name, name): value for name, value in params.items() if name not in _FOR_LITELLM}
    if headers := params.get("headers"):
        fields["extra_headers"] = headers | (params.get("extra_headers") or {})
    return fields | dict.fromkeys([*(params.get("additional_drop_params") or ()), *profile.refused_params])
