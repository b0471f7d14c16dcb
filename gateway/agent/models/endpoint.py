"""Resolves a model name to its provider, server and key."""

import hashlib
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gateway.agent.models.profiles import BARE_NAMES, Api, Profile, profile_of
from gateway.config import Config

# Given no key at all, litellm would pick the provider's from the process environment.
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
    api: Api | None = None
    """The protocol that the user chose."""
    has_own_server: bool = False

    @property
    def litellm_name(self) -> str:
        return f"{self.provider}/{self.model}" if self.provider else self.model

    @property
    def missing_key(self) -> str | None:
        return None if self.api_key else self.key_variable

    def profile(self, flags: Container[str] = ()) -> Profile:
        server = "alias" if self.has_own_server else "variable" if self.api_base else "provider"
        return profile_of(self.provider, self.model, server, self.api, flags)

    def origin(self, api: Api) -> str:
        """Identify the maker of a reply. The server is a digest, because an address may hold a secret."""
        return f"{api} {self.litellm_name} {self._server_digest}"

    @cached_property
    def _server_digest(self) -> str:
        return hashlib.sha256((self.api_base or "").rstrip("/").encode()).hexdigest()[:8]


def resolve(name: str, config: Config) -> Endpoint:
    alias = config.models.get(name)
    own_base, own_key, api = (alias.api_base, alias.api_key, alias.api) if alias else (None, None, None)
    params = alias.params if alias else {}
    provider, model = _split(alias.model if alias else name, has_server=bool(own_base))
    if provider == "openai" and model.startswith("responses/"):
        model, api = model.removeprefix("responses/"), api or "responses"
    if own_base:
        return Endpoint(name, provider, model, own_base, own_key or _NO_KEY, None, params, {}, api, has_own_server=True)

    profile = profile_of(provider, model, "provider", api)
    prefixes = profile.variables or (provider.partition("_")[0].upper(),)
    variables = {
        name: value.strip() for name, value in config.env.items() if name.startswith(prefixes) and value.strip()
    }
    bases = [variables.pop(f"{provider.upper()}_{suffix}", None) for suffix in ("BASE_URL", "API_BASE")]
    base = next(filter(None, [*bases, config.env.get(profile.base_variable, "").strip()]), None)
    usual_key = variables.pop(f"{provider.upper()}_API_KEY", None)
    if own_key or not profile.keys:
        return Endpoint(name, provider, model, base, own_key or usual_key, None, params, variables, api)
    variable = next((each for each in profile.keys if config.env.get(each, "").strip()), profile.keys[0])
    return Endpoint(name, provider, model, base, config.env.get(variable, "").strip(), variable, params, variables, api)


def _split(name: str, *, has_server: bool) -> tuple[str, str]:
    provider, slash, model = name.partition("/")
    if slash:
        return provider, model
    known = (provider for provider, pattern in BARE_NAMES.items() if re.match(pattern, name))
    return next(known, "openai" if has_server else ""), name
