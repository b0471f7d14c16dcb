"""The answers given to `baton init`, and the two files made from them."""

import asyncio
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from pydantic.alias_generators import to_camel

from channels.checks import Finding
from gateway.admin.doctor import connections
from gateway.admin.doctor.runner import run_checks
from gateway.agent.models.endpoint import Endpoint, resolve
from gateway.agent.models.facts import look_up
from gateway.cli.setup import team
from gateway.cli.setup.bots import TOKENS
from gateway.config import Config, ModelSettings, platforms
from gateway.config.chats import channel_settings
from gateway.sessions.runs.pricing import load_priced_config
from gateway.util.secrets import Redactor

OWN_KEY = "MODEL_API_KEY"
"""The key's variable for a model that has no provider's variable. A provider's key must not go to another server."""
_ALIAS = "own"


@dataclass
class Draft:
    path: Path
    model: str = ""
    api_base: str | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    plain: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each platform's settings that are no secrets."""
    owners: list[str] = field(default_factory=list)
    daily_cap: float | None = None
    embeddings: str | None = None
    team_for: Path | None = None
    """The repository on which a team of agents is to work."""

    @property
    def env_path(self) -> Path:
        return self.path.with_name(".env")

    @property
    def platforms(self) -> list[str]:
        return [name for name, tokens in TOKENS.items() if any(map(self.env.get, tokens.values()))]

    @property
    def pairing_platforms(self) -> list[str]:
        return [name for name in self.platforms if "dm_policy" not in platforms.get(name).defaults]

    def lacks_owner(self, platform: str) -> bool:
        return not any(owner.startswith(f"{platform}:") for owner in self.owners)

    @property
    def key_variable(self) -> str:
        return self._endpoint().key_variable or OWN_KEY

    def has_price(self) -> bool:
        return look_up(self._endpoint()).price is not None

    def check(self, platform: str | None = None) -> list[Finding]:
        """Try a platform's tokens, or with None the model."""
        variables = TOKENS[platform].values() if platform else [self.key_variable]
        for variable in variables:
            if re.search(r"[^!-~]|['\\]|\$\{", self.env.get(variable, "")):
                text = "It has a space or another character that no key has."
                return [Finding("error", text, "Copy it again, with nothing around it.", True, variable)]
        config = self._config()
        if platform:
            tokens = {name: self.env.get(variable, "") for name, variable in TOKENS[platform].items()}
            settings = channel_settings({"type": platform, **self.plain[platform], **tokens})
            check = connections.bot(platform, settings)
        else:
            check = connections.model(config, self._name)
        return asyncio.run(run_checks({platform or self.model: check}, Redactor(config.secrets)))

    def write(self) -> Config:
        """Write both files and load them. If anything fails, neither is left."""
        made = []
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            for path, mode, text in ((self.env_path, 0o600, self._dotenv()), (self.path, 0o644, self._yaml())):
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="utf-8") as file:
                    made.append(path)
                    file.write(text)
            return load_priced_config(self.path)
        except BaseException:
            for path in made:
                path.unlink()
            raise

    @property
    def _name(self) -> str:
        return _ALIAS if self.api_base or self.env.get(OWN_KEY) else self.model

    def _endpoint(self) -> Endpoint:
        return resolve(self._name, self._config())

    def _config(self) -> Config:
        alias = ModelSettings(model=self.model, api_base=self.api_base, api_key=self.env.get(OWN_KEY))
        return Config(
            models={_ALIAS: alias},
            path=self.path,
            env_path=self.env_path,
            env={**os.environ, **self.env},
            secrets=frozenset(value for value in self.env.values() if len(value) > 5),
            lines={},
            warnings=(),
        )

    def _dotenv(self) -> str:
        endpoint = self._endpoint()
        # The key was tried at this server, and must not go to the provider's from another shell.
        server = {f"{endpoint.provider.upper()}_API_BASE": endpoint.api_base} if not self.api_base else {}
        values = {**self.env, **{name: url for name, url in server.items() if url}}
        lines = (
            f"{name}={value if re.fullmatch(r'[-.:/_A-Za-z0-9]*', value) else repr(value)}"
            for name, value in values.items()
        )
        return "\n".join(["# Keys and tokens. Keep this file out of version control.", *lines, ""])

    def _yaml(self) -> str:
        lines = ["# A saved change applies at once. `baton doctor` checks it, and `baton schema` lists every setting."]
        lines += ["# ${NAMES} come from .env, beside this file.", ""]
        if self.owners:
            lines += [f"owner: {json.dumps(self.owners)}", ""]
        if self.daily_cap is not None:
            lines += ["budget:", f"  usdPerDay: {self.daily_cap:g} # over all model calls", ""]
        if self.platforms:
            note = " # a stranger gets a pairing code, and a group needs your /allow"
            lines.append("channels:" + note * bool(self.pairing_platforms))
            for platform in self.platforms:
                lines.append(f"  {platform}:")
                lines += [f"    {to_camel(name)}: ${{{variable}}}" for name, variable in TOKENS[platform].items()]
                lines += [f"    {to_camel(name)}: {json.dumps(value)}" for name, value in self.plain[platform].items()]
            lines.append("")
        if self.embeddings:
            lines += ["memory:", f"  embeddings: {json.dumps(self.embeddings)} # search goes by meaning too", ""]
        if self._name == _ALIAS:
            lines += ["models:", f"  {_ALIAS}:", f"    model: {json.dumps(self.model)}"]
            lines += [f"    apiBase: {json.dumps(self.api_base)}"] if self.api_base else []
            lines += [
                f"    apiKey: ${{{OWN_KEY}:-}}",
                "    # contextWindow: 32768 # lets a long chat be compacted in time",
            ]
            lines += ["    # price: {input: 0, output: 0} # USD per million tokens; a budget needs it", ""]
        lines += ["agents:", "  defaults:", f"    model: {json.dumps(self._name)}", "  list:"]
        if self.team_for:
            return "\n".join([*lines, team.as_yaml(self.team_for, self.path.parent)])
        lines += [
            "    - id: main # answers wherever no binding names another agent",
            "      # instructions: Be brief.",
            "",
        ]
        return "\n".join(lines)
