"""What differs between providers and models, as one table. No other module names a provider's habits."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

from gateway.agent.models.price_table import compatible_providers

Json = dict[str, Any]
Api = Literal["chat", "responses", "messages", "litellm"]
Levels = Mapping[str, Sequence[Json]]
"""For each level of thinking, the request's fields that ask for it. If a server refuses one set, the next is tried."""

PORTABLE_ID = "[A-Za-z0-9_-]{1,40}"
_ON = ("low", "medium", "high", "xhigh", "max")
"""The last two come only from an alias's `reasoning_effort`."""


def _efforts(*off: str, nested: bool = False) -> Levels:
    def fields(effort: str) -> Json:
        return {"reasoning": {"effort": effort}} if nested else {"reasoning_effort": effort}

    return {"off": [fields(effort) for effort in off], **{level: [fields(level)] for level in _ON}}


def _switch(on: Json, off: Json) -> Levels:
    return {"off": [off], **{level: [on] for level in _ON}}


_ENABLED, _DISABLED = ({"thinking": {"type": state}} for state in ("enabled", "disabled"))
_ADAPTIVE = {level: [{"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}] for level in _ON}
_BUDGETS = {
    level: [{"thinking": {"type": "enabled", "budget_tokens": tokens}}]
    for level, tokens in zip(_ON, (2048, 8192, 16_384, 24_576, 31_000), strict=True)
}


@dataclass(frozen=True)
class Profile:
    """How to talk to one model."""

    api: Api = "litellm"
    api_for_thinking: Api | None = None
    """The protocol to use instead when it is asked to think."""
    base: str | None = None
    """The provider's own server."""
    base_variable: str = ""
    """The variable that names another server, if that is not `<PROVIDER>_API_BASE`."""
    base_ending: str = ""
    """Added to a server's address that lacks it."""
    keys: tuple[str, ...] = ()
    """The variables that may hold its key, which it can't do without. Users are told to set the first."""
    variables: tuple[str, ...] = ()
    """The prefixes of its other variables, if they don't start with its name."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The header that each of those variables is sent as."""
    model_prefix: str = ""
    """Put before the model's name in a request."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Its own names for some of an alias's params."""
    refused_params: tuple[str, ...] = ()
    speech: Json | None = None
    """The fields of a request for a transcript, if it takes OpenAI's."""
    thinking: Levels = field(default_factory=lambda: _efforts("none", "low"))
    effort_is_level: bool = False
    """An alias's `reasoning_effort` is taken as a level, since the server lacks that field or its values."""
    reasoning_content: Literal["never", "with_calls", "always"] = "never"
    """Which turns that field goes back in."""
    binds_thinking: bool = False
    """It takes a thinking block back only while everything before the block is unchanged."""
    encrypts_reasoning: bool = True
    """In Responses, it can be asked for its reasoning in encrypted form."""
    alternates: bool = False
    """The user and the assistant must take turns."""
    call_id: str = PORTABLE_ID
    cache_markers: bool = False
    stream_options: bool = True
    """It has to be asked for a stream's token counts."""
    limit_field: str = "max_tokens"
    takes_either_limit: bool = False
    """An alias may choose `max_completion_tokens` as that field."""
    window_field: str | None = None
    """The field that tells it the context window."""
    usual_window: int | None = None
    """The window that it is told if the alias states none, since a larger one costs memory."""
    litellm_row: Json | None = None
    """What litellm is told of a model that its table lacks. It would ask the server, and block the event loop."""
    hides_pings: bool = False
    """What it sends to keep a stream open does not reach us."""


@dataclass(frozen=True)
class _Where:
    """The models that a row is about. Each pattern matches whole, except that of the model."""

    provider: str = ".*"
    model: str = ""
    api: str = ".*"
    server: str = ".*"
    """Where the server's address comes from: provider, variable or alias."""
    flag: str = ""
    """A flag that the model has in litellm's table."""
    no_flag: str = ""


def _serves(provider: str, base: str | None, *names: str, **more: Any) -> tuple[_Where, Json]:
    """The row of a provider with chat completions. One that has no server of its own needs no key."""
    usual = (f"{provider.upper()}_API_KEY",) if base else ()
    return _Where(provider), {"api": "chat", "base": base, "keys": names or usual, **more}


_OPENAI_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
_OPENROUTER_HEADERS = {"OR_SITE_URL": "HTTP-Referer", "OR_APP_NAME": "X-Title"}
_FIREWORKS_KEYS = ("FIREWORKS_API_KEY", "FIREWORKS_AI_API_KEY", "FIREWORKSAI_API_KEY", "FIREWORKS_AI_TOKEN")
_TOGETHER_KEYS = ("TOGETHER_API_KEY", "TOGETHER_AI_API_KEY", "TOGETHERAI_API_KEY", "TOGETHER_AI_TOKEN")
_HUGGING_FACE = {"base": "https://router.huggingface.co", "base_ending": "/v1", "base_variable": "HF_API_BASE"}
_CLAUDE_BEFORE_BINDING = r"claude-(\d|\w+-4\b|(sonnet|opus)-5(?![-.][5-9]\b)|(fable|mythos)-(5(?![-.]\d\b)|preview))"

# Every row that matches applies, in order. An alias's `api` wins over the table's.
_TABLE: list[tuple[_Where, Json]] = [
    # Providers.
    _serves("openai", "https://api.openai.com/v1", headers=_OPENAI_HEADERS, speech={}, takes_either_limit=True),
    _serves("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", api="messages"),
    _serves(
        "openrouter", "https://openrouter.ai/api/v1", variables=("OPENROUTER_", "OR_"), headers=_OPENROUTER_HEADERS
    ),
    _serves("cerebras", "https://api.cerebras.ai/v1"),
    _serves("codestral", "https://codestral.mistral.ai/v1"),
    _serves("dashscope", "https://dashscope.aliyuncs.com/compatible-mode/v1"),
    _serves("deepinfra", "https://api.deepinfra.com/v1/openai"),
    _serves("deepseek", "https://api.deepseek.com"),
    _serves(
        "featherless_ai",
        "https://api.featherless.ai/v1",
        "FEATHERLESS_AI_API_KEY",
        "FEATHERLESS_API_KEY",
        base_variable="FEATHERLESS_API_BASE",
    ),
    _serves(
        "fireworks_ai", "https://api.fireworks.ai/inference/v1", *_FIREWORKS_KEYS, base_variable="FIREWORKS_API_BASE"
    ),
    _serves(
        "friendliai",
        "https://api.friendli.ai/serverless/v1",
        "FRIENDLIAI_API_KEY",
        "FRIENDLI_TOKEN",
        base_variable="FRIENDLI_API_BASE",
    ),
    _serves("groq", "https://api.groq.com/openai/v1", speech={"response_format": "verbose_json"}),
    _serves("hosted_vllm", None),
    _serves("hyperbolic", "https://api.hyperbolic.xyz/v1"),
    _serves("lambda_ai", "https://api.lambda.ai/v1", "LAMBDA_API_KEY", base_variable="LAMBDA_API_BASE"),
    _serves("litellm_proxy", None),
    _serves("llamafile", "http://127.0.0.1:8080/v1", keys=()),
    _serves("lm_studio", "http://127.0.0.1:1234/v1", keys=()),
    _serves("meta_llama", "https://api.llama.com/compat/v1", "LLAMA_API_KEY", base_variable="LLAMA_API_BASE"),
    _serves("minimax", "https://api.minimax.io/v1"),
    _serves("mistral", "https://api.mistral.ai/v1", base_ending="/v1"),
    _serves("moonshot", "https://api.moonshot.ai/v1"),
    _serves("nebius", "https://api.studio.nebius.ai/v1"),
    _serves("novita", "https://api.novita.ai/v3/openai"),
    _serves("nscale", "https://inference.api.nscale.com/v1"),
    _serves("nvidia_nim", "https://integrate.api.nvidia.com/v1", keys=()),
    _serves("perplexity", "https://api.perplexity.ai", "PERPLEXITYAI_API_KEY", "PERPLEXITY_API_KEY"),
    _serves("sambanova", "https://api.sambanova.ai/v1"),
    _serves("together_ai", "https://api.together.ai/v1", *_TOGETHER_KEYS),
    _serves("vercel_ai_gateway", "https://ai-gateway.vercel.sh/v1", "VERCEL_AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN"),
    _serves("wandb", "https://api.inference.wandb.ai/v1"),
    _serves("xai", "https://api.x.ai/v1"),
    _serves("zai", "https://api.z.ai/api/paas/v4"),
    (_Where("gemini"), {"keys": ("GEMINI_API_KEY", "GOOGLE_API_KEY")}),
    (_Where("vertex.*"), {"variables": ("VERTEX", "GOOGLE_")}),
    (_Where("huggingface"), {"variables": ("HUGGINGFACE_", "HF_")}),
    # A name of three parts starts with the host that is to serve it, and litellm looks up what that host calls it.
    (
        _Where("huggingface", "^[^/]+/[^/]+$"),
        {"api": "chat", "keys": ("HF_TOKEN", "HUGGINGFACE_API_KEY"), **_HUGGING_FACE},
    ),
    # A name with no provider, such as us.anthropic.claude-…, is nearly always Bedrock's.
    (_Where("(bedrock|sagemaker).*|"), {"variables": ("AWS_", "BEDROCK_")}),
    # Models that refuse chat completions: always, with tools, or with tools and thinking.
    (_Where("openai|xai", server="provider|variable", flag="responses_only"), {"api": "responses"}),
    (_Where("openai", r"^(ft:)?gpt-(5\.([6-9]|\d\d)|[6-9])", server="provider|variable"), {"api": "responses"}),
    (_Where("openai", r"^gpt-5\.[45]", server="provider|variable"), {"api_for_thinking": "responses"}),
    # Where a provider offers the protocol that an alias asks for.
    (_Where("deepseek", api="messages"), {"base": "https://api.deepseek.com/anthropic"}),
    (_Where("minimax", api="messages"), {"base": "https://api.minimax.io/anthropic"}),
    (_Where("moonshot", api="messages"), {"base": "https://api.moonshot.ai/anthropic"}),
    (_Where("zai", api="messages"), {"base": "https://api.z.ai/api/anthropic"}),
    (_Where("gemini", api="chat"), {"base": "https://generativelanguage.googleapis.com/v1beta/openai"}),
    (_Where("ollama(_chat)?", api="chat|responses|messages"), {"base": "http://127.0.0.1:11434", "base_ending": "/v1"}),
    # How to ask for a level of thinking.
    (_Where("openai|azure", flag="supports_reasoning", model=r"^(gpt-|o\d)"), {"thinking": _efforts("low")}),
    (_Where(flag="supports_minimal_reasoning_effort", model="gpt-"), {"thinking": _efforts("minimal", "low")}),
    (_Where(flag="supports_none_reasoning_effort"), {"thinking": _efforts("none", "low")}),
    (_Where(model="gpt-oss|gemini-2.5-pro"), {"thinking": _efforts("low")}),
    (_Where("deepseek|mistral"), {"effort_is_level": True}),
    (_Where("openrouter|vercel_ai_gateway"), {"thinking": _efforts("none", "low", nested=True)}),
    (_Where("openrouter", flag="thinking_always_on"), {"thinking": _efforts("low", nested=True)}),
    (_Where("mistral"), {"thinking": _switch({"reasoning_effort": "high"}, {"reasoning_effort": "none"})}),
    (_Where("dashscope"), {"thinking": _switch({"enable_thinking": True}, {"enable_thinking": False})}),
    (_Where("moonshot|zai"), {"thinking": _switch(_ENABLED, _DISABLED)}),
    (_Where(api="messages"), {"thinking": {**_BUDGETS, "off": [_DISABLED]}, "effort_is_level": True}),
    (_Where(model="claude", api="messages|litellm"), {"thinking": _BUDGETS}),
    (
        _Where(api="messages|litellm", flag="supports_adaptive_thinking"),
        {"thinking": {**_ADAPTIVE, "off": [_DISABLED, *_ADAPTIVE["low"]]}},
    ),
    (
        _Where(model="claude", api="messages|litellm", flag="thinking_always_on"),
        {"thinking": {**_ADAPTIVE, "off": _ADAPTIVE["low"]}},
    ),
    (
        _Where("(?!ollama).*", flag="supports_function_calling", no_flag="supports_reasoning"),
        {"thinking": {}, "encrypts_reasoning": False},
    ),
    (
        _Where("deepseek|openai", "^deepseek-(v[4-9]|flash|chat|reasoner)", api="chat"),
        {"thinking": {**_efforts(), "off": [_DISABLED]}},
    ),
    # What goes back.
    (_Where("openai|hosted_vllm|litellm_proxy|minimax|ollama_chat|zai"), {"reasoning_content": "with_calls"}),
    (_Where("deepseek|moonshot"), {"reasoning_content": "always"}),
    (_Where("openai|litellm_proxy", "^deepseek-(v[4-9]|flash|reasoner)"), {"reasoning_content": "always"}),
    (_Where(model="claude"), {"binds_thinking": True}),
    (_Where(model=_CLAUDE_BEFORE_BINDING), {"binds_thinking": False}),
    # The shape of a request.
    (_Where("(?!openai$).*", "claude"), {"cache_markers": True}),
    (_Where(api="messages"), {"cache_markers": True}),
    (_Where(model="claude", api="litellm"), {"hides_pings": True}),
    (_Where("openai", server="provider"), {"limit_field": "max_completion_tokens"}),
    (_Where("openai", r"^(gpt-[5-9]|o\d)"), {"limit_field": "max_completion_tokens"}),
    (_Where("mistral|codestral"), {"alternates": True, "call_id": "[A-Za-z0-9]{9}", "stream_options": False}),
    (_Where("mistral|codestral"), {"renamed": {"seed": "random_seed"}}),
    (_Where("perplexity"), {"alternates": True}),
    (_Where("fireworks_ai", "^[^/#]+$"), {"model_prefix": "accounts/fireworks/models/"}),
    (
        _Where("fireworks_ai", "^([^/#]+-fast|auto(-instant)?|firerouter(/.*)?)$"),
        {"model_prefix": "accounts/fireworks/routers/"},
    ),
    (_Where("fireworks_ai", "^(models|routers)/"), {"model_prefix": "accounts/fireworks/"}),
    (_Where("fireworks_ai", "^FW-"), {"model_prefix": ""}),  # on Azure
    (_Where("ollama(_chat)?", api="litellm"), {"window_field": "num_ctx", "usual_window": 32_768}),
    (_Where("ollama(_chat)?"), {"litellm_row": {"litellm_provider": "ollama", "mode": "chat"}}),
]
BARE_NAMES = {"openai": r"gpt-|chatgpt-|ft:gpt-|o\d", "anthropic": "claude-"}
"""The providers whose models may be named without them."""


@cache
def _listed(provider: str) -> list[tuple[_Where, Json]]:
    """The provider's row, if litellm lists it as one that needs only an address and a key."""
    listed = compatible_providers().get(provider)
    if not listed or {"model_base_urls", "model_supported_endpoints"} & set(listed):
        return []
    keys = [listed["api_key_env"]] if isinstance(listed["api_key_env"], str) else listed["api_key_env"]
    limit_field = listed.get("param_mappings", {}).get("max_tokens", "max_tokens")
    return [
        _serves(
            provider, listed["base_url"], *keys, base_variable=listed.get("api_base_env", ""), limit_field=limit_field
        )
    ]


def profile_of(provider: str, model: str, server: str, api: Api | None, flags: Container[str] = ()) -> Profile:
    chosen: Json = {"api": api, "api_for_thinking": None} if api else {}
    profile = Profile(**chosen)
    for where, changes in [*_listed(provider), *_TABLE]:
        if (
            re.fullmatch(where.provider, provider)
            and re.search(where.model, model, re.IGNORECASE)
            and re.fullmatch(where.api, profile.api)
            and re.fullmatch(where.server, server)
            and (not where.flag or where.flag in flags)
            and where.no_flag not in flags
        ):
            profile = replace(profile, **changes | chosen)
    return profile
