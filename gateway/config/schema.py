"""The top of `agents.yaml`. To add a section: write its model, give it a field here, and take it out of NOT_YET."""

from collections.abc import Mapping
from pathlib import Path
from zoneinfo import ZoneInfo

import tzlocal
from pydantic import Field

from gateway.config.agents import AgentDefaults, Agents, AgentSettings, Limits, ModelSettings
from gateway.config.chats import Binding, ChannelSettings
from gateway.config.problems import Key
from gateway.config.values import KeyName, Person, PersonOrRole, Section, ZoneName


class SessionSettings(Section):
    main_key: KeyName = Field(default="main", description="The last part of the owner's session key.")


class WebSettings(Section):
    enabled: bool = Field(default=True, description="Serve /healthz.")
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: int = Field(default=8787, ge=0, le=65535, description="The port to listen on.")


class Settings(Section):
    """What the file may say."""

    state_dir: Path = Field(default=Path(".baton"), description="The folder of the database and private workspaces.")
    timezone: ZoneName | None = Field(default=None, description="Unset, the machine's.")
    owner: tuple[Person, ...] = Field(default=(), description="One person's id on each platform.")
    admins: tuple[PersonOrRole, ...] = Field(default=(), description="Who else may do what the owner may.")
    max_concurrent_runs: int = Field(default=64, gt=0, description="Runs at once; more wait.")
    channels: dict[KeyName, ChannelSettings] = Field(default={}, description="The bots, by name.")
    models: dict[str, ModelSettings] = Field(default={}, description="Model aliases.")
    agents: Agents = Field(default=Agents(), description="Who answers.")
    bindings: tuple[Binding, ...] = Field(default=(), description="Which chat reaches which agent.")
    session: SessionSettings = Field(default=SessionSettings(), description="Session keys.")
    web: WebSettings = Field(default=WebSettings(), description="The HTTP server.")


_AGENT_NOT_YET = ("sandbox", "compaction", "subagents", "skills", "mcp")
NOT_YET: dict[type[Section], tuple[str, ...]] = {
    Settings: ("database", "budget", "compaction", "sandbox", "worlds", "cron", "hooks", "mcp_servers", "tools"),
    AgentDefaults: _AGENT_NOT_YET,
    AgentSettings: (*_AGENT_NOT_YET, "description", "specializes_in", "reputation", "fee"),
    Limits: ("tokens_per_trigger", "usd_per_day"),
    SessionSettings: ("agent_to_agent",),
    WebSettings: ("public_url", "token"),
}
"""Reserved names. They are refused, because a setting that is accepted must do something."""


class Config(Settings):
    """The settings with their surroundings: paths are absolute, and each agent has the defaults merged in."""

    path: Path = Field(description="The file that was loaded.")
    env_path: Path = Field(description="The .env beside it, which need not exist.")
    env: Mapping[str, str] = Field(repr=False, description="The process's variables, over those of .env.")
    secrets: frozenset[str] = Field(repr=False, description="Text that must reach no log, prompt or chat.")
    lines: Mapping[Key, int] = Field(repr=False, description="The line of each setting in the file.")
    warnings: tuple[str, ...] = Field(description="What is allowed but probably not meant.")

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone) if self.timezone else tzlocal.get_localzone()

    @property
    def agent_by_id(self) -> dict[str, AgentSettings]:
        return {agent.id: agent for agent in self.agents.list}

    @property
    def default_agent(self) -> AgentSettings:
        return next((agent for agent in self.agents.list if agent.default), self.agents.list[0])
