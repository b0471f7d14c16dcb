"""Resolves a model name to its provider, server and key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gateway.config import Config

# Providers that refuse every call without a key. The first variable is the one that users are told to set.
_KEY_VARIABLES = {
    **{
        provider: (f"{provider.upper()}_API_KEY",)
        for provider in ("openai", "openrouter", "groq", "mistral", "deepseek", "xai", "cerebras", "moonshot")
    },
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
}
_BARE_NAMES = {"openai": re.compile(r"gpt-|chatgpt-|ft:gpt-|o\d"), "anthropic": re.compile("claude-")}
_VARIABLE_PREFIXES = {
    "bedrock": ("AWS_", "BEDROCK_"),
    "sagemaker": ("AWS_",),
    "vertex": ("VERTEX", "GOOGLE_"),
    "huggingface": ("HUGGINGFACE_", "HF_"),
    "openrouter": ("OPENROUTER_", "OR_"),
}
# Given no key at all, both SDKs would pick the provider's from the process environment.
_NO_KEY = "none"


@dataclass(frozen=True)
class Endpoint:
    name: str
    provider: str
    """Empty where litellm has to work it out."""
    model: str
    """As the provider names it."""
    api_base: str | None
    api_key: str | None = field(repr=False)
    key_variable: str | None
    """The variable that holds the key. None if the alias holds it, or the provider signs in another way."""
    params: Mapping[str, Any] = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    """The provider's other settings from the environment, such as a region."""

    @property
    def litellm_name(self) -> str:
        return f"{self.provider}/{self.model}" if self.provider else self.model

    @property
    def speaks_openai(self) -> bool:
        return self.provider == "openai" and not self.model.startswith("responses/")

    @property
    def uses_cache_markers(self) -> bool:
        return self.provider == "anthropic" or ("claude" in self.model and not self.speaks_openai)

    @property
    def missing_key(self) -> str | None:
        return None if self.api_key else self.key_variable


def resolve(name: str, config: Config) -> Endpoint:
    alias = config.models.get(name)
    own_base, own_key = (alias.api_base, alias.api_key) if alias else (None, None)
    params = alias.params if alias else {}
    provider, model = _split(alias.model if alias else name, has_server=bool(own_base))
    if own_base:
        return Endpoint(name, provider, model, own_base, own_key or _NO_KEY, None, params, {})

    variables = _variables_of(provider, config.env)
    bases = [variables.pop(f"{provider.upper()}_{suffix}", None) for suffix in ("BASE_URL", "API_BASE")]
    base = next(filter(None, bases), None)
    usual_key = variables.pop(f"{provider.upper()}_API_KEY", None)
    if own_key or provider not in _KEY_VARIABLES:
        return Endpoint(name, provider, model, base, own_key or usual_key, None, params, variables)
    candidates = _KEY_VARIABLES[provider]
    variable = next((each for each in candidates if config.env.get(each, "").strip()), candidates[0])
    return Endpoint(name, provider, model, base, config.env.get(variable, "").strip(), variable, params, variables)


def _split(name: str, *, has_server: bool) -> tuple[str, str]:
    provider, slash, model = name.partition("/")
    if slash:
        return provider, model
    known = (provider for provider, pattern in _BARE_NAMES.items() if pattern.match(name))
    return next(known, "openai" if has_server else ""), name


def _variables_of(provider: str, env: Mapping[str, str]) -> dict[str, str]:
    family = provider.partition("_")[0]
    # A name with no provider, such as us.anthropic.claude-…, is nearly always Bedrock's.
    prefixes = _VARIABLE_PREFIXES.get(family or "bedrock", (family.upper(),))
    return {name: value.strip() for name, value in env.items() if name.startswith(prefixes) and value.strip()}
