"""Translates models, fallbacks and their keys."""

from gateway.admin.openclaw.plan import Data, Plan, fault_in, present
from gateway.admin.openclaw.roster import Agent, Roster
from gateway.admin.openclaw.section import Section
from gateway.admin.openclaw.source import Source, object_in
from gateway.agent.models.profiles import profile_of
from gateway.config import ModelSettings
from gateway.config.environment import DEFAULT_MODELS

_PROVIDERS = {
    "google": "gemini",
    "google-gemini-cli": "gemini",
    "google-vertex": "vertex_ai",
    "openai-codex": "openai",
    "codex": "openai",
    "claude-cli": "anthropic",
    "amazon-bedrock": "bedrock",
    "together": "together_ai",
    "fireworks": "fireworks_ai",
    "lmstudio": "lm_studio",
    "nvidia": "nvidia_nim",
    "vercel-ai-gateway": "vercel_ai_gateway",
}
_APIS = {
    "openai-completions": ("openai", "chat"),
    "openai-responses": ("openai", "responses"),
    "anthropic-messages": ("anthropic", None),
    "google-generative-ai": ("gemini", None),
    "ollama": ("openai", "chat"),
}
"""The provider and the `api` that speak each of OpenClaw's protocols."""


class Models:
    def __init__(self, source: Source, roster: Roster, plan: Plan) -> None:
        self._source, self._roster, self._plan = source, roster, plan
        self._providers = source.config.section("models", "providers").entries()
        listed = roster.defaults.section("models").entries()
        self._nicknames = {name.lower(): model for model, entry in listed.items() if (name := entry.text("alias"))}
        state = source.state("config_machine_state") or ()
        stores = [object_in(row["value_json"]) for row in state if row["state_key"] == "authProfiles.store"]
        shared = self._keys_in(stores, "shared")
        own = {id: self._keys_in(self._stores(agent), id) for id, agent in roster.agents.items()}
        self._keys = {id: own[roster.default.id] | shared | keys for id, keys in own.items()}
        self.aliases: Data = {}
        for provider, section in self._providers.items():
            for model in section.items("models"):
                self._named(f"{provider}/{model.text('id')}", roster.default)
        for provider in self._keys[roster.default.id].keys() - self._providers.keys():
            self._provider_key(provider, roster.default)

    def written(self, agent: Agent) -> list[str]:
        """The agent's model and fallbacks, as OpenClaw names them. Its own model inherits no fallbacks."""
        if isinstance(agent.own.peek("model"), str):
            names = [agent.own.text("model")]
        else:
            model, usual = agent.own.section("model"), self._roster.defaults
            inherited = usual.text("model") if isinstance(usual.peek("model"), str) else None
            primary = model.text("primary") or inherited or usual.section("model").text("primary")
            names = [primary, *(model.texts("fallbacks") or ())]
        return [self._nicknames.get(name.lower(), name) for name in names if name]

    def settings(self, agent: Agent) -> Data:
        names = list(dict.fromkeys(filter(None, (self._named(name, agent) for name in self.written(agent)))))
        if names:
            return present({"model": names[0], "fallbacks": names[1:] or None})
        for variable in filter(self._source.variable, DEFAULT_MODELS):
            self._plan.env.setdefault(variable, self._source.variable(variable))
        self._plan.report.change(f"agent {agent.id}", "it has no model that could be brought, so it gets Baton's")
        return {}

    def _named(self, written: str, agent: Agent) -> str | None:
        """Return Baton's name for a model, with an alias and a key if it needs them."""
        provider, slash, model = written.partition("/")
        if not slash:
            offers = (name for name in self._providers if f"{name}/{written}" in self.aliases)
            if (offering := next(offers, None)) is None:
                return written
            provider, model = offering, written
        section = self._providers.get(provider)
        entry = next((each for each in section.items("models") if each.text("id") == model), None) if section else None
        if section and section.text("baseUrl"):
            name, alias = f"{provider}/{model}", self._on_own_server(provider, model, section, entry, agent)
            if alias is None:
                return None
        else:
            # OpenRouter's own models, such as openrouter/auto, have its name in their id.
            own_id = f"{provider}/{model}" if provider == "openrouter" and "/" not in model else model
            name = f"{(ours := _PROVIDERS.get(provider, provider))}/{own_id}"
            if not (profile := profile_of(ours, model, "provider", None)).base and not profile.keys:
                why = f"Baton has no address for {ours}. If `baton doctor` can't reach it, give it one under `models`"
                self._plan.report.change(f"model {written}", why)
            alias = present({"model": name, "api_key": self._provider_key(provider, agent)})
            if name != written:
                self._plan.report.change(f"model {written}", f"Baton calls it {name}")
        alias |= _facts(entry) if entry else {}
        if alias == {"model": name}:
            return name
        if fault := fault_in(ModelSettings, alias | {"api_base": section.text("baseUrl") or None if section else None}):
            self._plan.report.leave(f"model {written}", fault)
            return None
        is_agents_own = self.aliases.get(name, alias) != alias or ("api_key" in alias and "api_base" not in alias)
        self.aliases[name := f"{agent.name}/{name}" if is_agents_own else name] = alias
        return name

    def _on_own_server(
        self, provider: str, model: str, section: Section, entry: Section | None, agent: Agent
    ) -> Data | None:
        usual = {"anthropic": "anthropic-messages", "google": "google-generative-ai", "ollama": "ollama"}
        protocol = (entry.over(section) if entry else section).text("api") or usual.get(provider, "openai-completions")
        if protocol not in _APIS:
            self._plan.report.leave(f"model {provider}/{model}", f"Baton does not speak the protocol {protocol}")
            return None
        speaker, api = _APIS[protocol]
        url = section.text("baseUrl").rstrip("/")
        url = f"{url.removesuffix('/v1')}/v1" if protocol == "ollama" else url
        url = self._plan.unless_secret(f"{provider}_server_url", url, section.variables_in("baseUrl"))
        key = self._key(provider, agent) or self._source.variable(f"{provider.upper().replace('-', '_')}_API_KEY")
        # The provider's own variable would send this server's key to the provider.
        reference = self._plan.secret(f"model_{provider}_api_key", key)
        return present({"model": f"{speaker}/{model}", "api": api, "api_base": url, "api_key": reference})

    def _provider_key(self, provider: str, agent: Agent) -> str | None:
        """Put a provider's key in its variable. If another agent's key is there, return a reference to this one."""
        ours = _PROVIDERS.get(provider, provider)
        variables = [*profile_of(ours, "", "provider", None).keys, f"{ours.upper().replace('-', '_')}_API_KEY"]
        theirs = f"{provider.upper().replace('-', '_')}_API_KEY"
        key = self._key(provider, agent) or next(filter(None, map(self._source.variable, [*variables, theirs])), "")
        if not key and profile_of(ours, "", "provider", None).keys:
            self._plan.report.leave(f"key for {provider}", f"none was found, so add {variables[0]} to .env")
        if not key or self._plan.env.setdefault(variables[0], key) == key:
            return None
        return self._plan.secret(f"{agent.name}_{variables[0]}", key)

    def _key(self, provider: str, agent: Agent) -> str:
        section = self._providers.get(provider)
        key = self._source.secret(section, "apiKey") if section else ""
        key = key or self._keys[agent.id].get(provider, "")
        if not key and not (section and section.peek("apiKey")):
            repeated = Section(self._source.json(agent.folder / "models.json"), self._plan.report, self._source.env)
            key = self._source.secret(repeated.section("providers", provider), "apiKey")
        is_variable = key.isupper() and key.endswith(("_KEY", "_TOKEN"))  # OpenClaw takes a variable's bare name too
        return self._source.variable(key) if is_variable else key

    def _stores(self, agent: Agent) -> list[Data]:
        rows = self._source.rows(agent.database, "auth_profile_store") or ()
        return [*(object_in(row["store_json"]) for row in rows), self._source.json(agent.folder / "auth-profiles.json")]

    def _keys_in(self, stores: list[Data], whose: str) -> dict[str, str]:
        """Return each provider's first key."""
        keys: dict[str, str] = {}
        for store in stores:
            profiles = Section(store, self._plan.report, self._source.env, ("logins", whose)).section("profiles")
            for profile in profiles.entries().values():
                if profile.text("type") != "api_key":
                    profile.leave("an OAuth or subscription login can't be brought; use an API key")
                    continue
                key = self._source.secret(profile, "keyRef") or self._source.secret(profile, "key")
                if key and keys.setdefault(profile.text("provider"), key) != key:
                    profile.leave("Baton takes one key for a provider, and has the first")
        return keys


def _facts(entry: Section) -> Data:
    window, cost = entry.number("contextWindow"), entry.section("cost")
    price = {side: cost.number(side) or 0 for side in ("input", "output")}
    # OpenClaw writes zeros where it knows no price.
    return present({"context_window": int(window) if window else None, "price": price if any(price.values()) else None})
