"""The top level of `agents.yaml`, and the loaded `Config`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field

from gateway.config.agents import Agents, AgentSettings, CompactionSettings, ModelSettings, Sandbox
from gateway.config.chats import Binding, ChannelSettings, channel_settings
from gateway.config.ids import Person, PersonOrRole
from gateway.config.jobs import CronJob, Hook
from gateway.config.mcp import McpServer, ServerName
from gateway.config.problems import Key
from gateway.config.scripts import scripts_in, shell_words
from gateway.config.services import GitHub, Memory, ToolServices
from gateway.config.values import KeyName, Name, Section, Url, ZoneName
from gateway.util.clock import machine_zone


def _database(url: str) -> str:
    scheme, colon, rest = url.partition("://")
    if not colon or scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise ValueError("this must be a URL such as postgresql://baton@db/baton; leave it out for SQLite")
    return f"postgresql://{rest}"


class Budget(Section):
    usd_per_day: float | None = Field(default=None, ge=0, description="For the whole gateway.")
    guests_usd_per_day: float | None = Field(default=None, ge=0, description="For all guests together.")
    per_guest_usd_per_day: float | None = Field(default=None, ge=0, description="For each guest.")


class World(Section):
    id: Name = Field(description="The last part of its session key.")
    agent_id: str = Field(description="The agent that folds its updates into a snapshot; a member too.")
    members: tuple[str, ...] = Field(default=(), description="The other agents that read and update it.")
    public: bool = Field(default=False, description="Every chat of its agents sees it, not only the owner's.")
    epoch_turns: int = Field(default=1000, gt=0, description="Updates between snapshots.")
    max_state_tokens: int = Field(default=4000, ge=50, description="The most of it that a run is given.")

    @property
    def key(self) -> str:
        return f"agent:{self.agent_id}:world:{self.id}"


class AgentToAgent(Section):
    max_ping_pong_turns: int = Field(default=5, ge=0, description="Round trips after a first reply.")


class SessionSettings(Section):
    main_key: KeyName = Field(default="main", description="The last part of the owner's session key.")
    agent_to_agent: AgentToAgent = Field(default=AgentToAgent(), description="Talk between sessions.")


class WebSettings(Section):
    enabled: bool = Field(default=True, description="Serve the dashboard, the API, the hooks and /healthz.")
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: int = Field(default=8787, ge=0, le=65535, description="The port to listen on.")
    public_url: Url | None = Field(default=None, description="A tunnel or proxy. Its host is served /hooks/* only.")
    token: str | None = Field(
        default=None, min_length=16, repr=False, description="Unset, one is made and kept in stateDir."
    )


class Settings(Section):
    """Everything that `agents.yaml` may hold."""

    state_dir: Path = Field(default=Path(".baton"), description="The folder of the database and private workspaces.")
    database: Annotated[str, AfterValidator(_database)] | None = Field(
        default=None, repr=False, description="A PostgreSQL URL. Unset, SQLite in stateDir."
    )
    timezone: ZoneName | None = Field(default=None, description="Unset, the machine's.")
    owner: tuple[Person, ...] = Field(default=(), description="One person's id on each platform.")
    admins: tuple[PersonOrRole, ...] = Field(default=(), description="Who else may do what the owner may.")
    members: tuple[PersonOrRole, ...] = Field(
        default=(), description="Teammates, whose sandboxed commands need no approval. They can approve nothing."
    )
    max_concurrent_runs: int = Field(default=64, gt=0, description="Runs at once; more wait.")
    budget: Budget = Field(default=Budget(), description="USD a day, over every model call.")
    channels: dict[KeyName, Annotated[ChannelSettings, BeforeValidator(channel_settings)]] = Field(
        default={}, description="The bots, by name."
    )
    models: dict[str, ModelSettings] = Field(default={}, description="Model aliases.")
    agents: Agents = Field(default=Agents(), description="Who answers.")
    sandbox: Sandbox = Field(default=Sandbox(), description="The same as agents.defaults.sandbox.")
    compaction: CompactionSettings = Field(
        default=CompactionSettings(), description="The same as agents.defaults.compaction."
    )
    bindings: tuple[Binding, ...] = Field(default=(), description="Which chat reaches which agent.")
    session: SessionSettings = Field(default=SessionSettings(), description="Session keys.")
    worlds: tuple[World, ...] = Field(default=(), description="State that several agents share.")
    cron: tuple[CronJob, ...] = Field(default=(), description="Work that starts by itself.")
    hooks: tuple[Hook, ...] = Field(default=(), description="Work that other programs start.")
    mcp_servers: dict[ServerName, McpServer] = Field(default={}, description="Connectors, by name.")
    tools: ToolServices = Field(default=ToolServices(), description="What the web and voice tools use.")
    memory: Memory = Field(default=Memory(), description="How memory and earlier talk are searched.")
    github: GitHub = Field(default=GitHub(), description="For the pull_request tool.")
    web: WebSettings = Field(default=WebSettings(), description="The HTTP server.")


class Config(Settings):
    """The loaded settings, with their file and environment. Paths are absolute, and agents have the defaults."""

    path: Path = Field(description="The file that was loaded.")
    env_path: Path = Field(description="The .env beside it, which need not exist.")
    env: Mapping[str, str] = Field(repr=False, description="The process's variables, over those of .env.")
    secrets: frozenset[str] = Field(repr=False, description="Text that must reach no log, prompt or chat.")
    lines: Mapping[Key, int] = Field(repr=False, description="The line of each setting in the file.")
    warnings: tuple[str, ...] = Field(description="What is allowed but probably not meant.")
    named_paths: Mapping[Key, Path] = Field(default={}, repr=False, description="Paths with their symlinks still in.")

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone) if self.timezone else machine_zone()

    @cached_property
    def agent_by_id(self) -> dict[str, AgentSettings]:
        return {agent.id: agent for agent in self.agents.list}

    @property
    def default_agent(self) -> AgentSettings:
        return next((agent for agent in self.agents.list if agent.default), self.agents.list[0])

    @property
    def named_models(self) -> list[str]:
        used = (name for agent in self.agents.list for name in agent.models)
        return list(dict.fromkeys([*self.models, *used]))

    def servers_of(self, agent: AgentSettings) -> list[str]:
        """The agent's MCP servers, apart from those that are disabled."""
        return [name for name in agent.mcp if self.mcp_servers[name].is_on]

    @cached_property
    def obeyed_files(self) -> tuple[Path, ...]:
        """The files that Baton runs or follows: scripts of gates and MCP servers, instructions and skills.

        The paths are as written, with symlinks not resolved.
        """
        commands = [shell_words(gate) for gate in {job.gate for job in self.cron if job.gate}]
        folder = self.path.parent
        scripts = {path for words in commands for path in scripts_in(words, folder)}
        for server in self.mcp_servers.values():
            scripts.update(scripts_in(server.words(folder), server.cwd or folder))
        obeyed = {"instructions_file", "skills", "env_file"}  # a variable can make a server run anything
        named = {path for key, path in self.named_paths.items() if obeyed & {*key}}
        return tuple(sorted(scripts | named))


@dataclass
class LiveConfig:
    """The settings in force. A reload replaces `current`, so read it anew for each piece of work."""

    current: Config
