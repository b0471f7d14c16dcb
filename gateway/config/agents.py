"""The `models` and `agents` sections."""

import re
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, JsonValue, PlainValidator, TypeAdapter, ValidationError

from gateway.config.credentials import clean_key
from gateway.config.environment import DEFAULT_MODELS
from gateway.config.services import Allowance
from gateway.config.values import Name, Section, ToolPattern, Url, one_of

WorkspaceAccess = Literal["none", "ro", "rw"]
ThinkingLevel = Literal["off", "low", "medium", "high"]
THINKING_LEVELS = get_args(ThinkingLevel)
_Api = Literal["chat", "responses", "messages"]


class Price(Section):
    input: float = Field(ge=0, description="USD per million input tokens.")
    output: float = Field(ge=0, description="USD per million output tokens.")


class ModelSettings(Section):
    model: str = Field(description="The model, as `provider/model`.")
    api: Annotated[_Api, one_of("api", get_args(_Api))] | None = Field(
        default=None, description="The protocol to speak. Unset, the one that the model needs."
    )
    api_base: Url | None = Field(default=None, repr=False, description="The server, if not the provider's own.")
    api_key: Annotated[str, AfterValidator(clean_key)] | None = Field(
        default=None, repr=False, description="Unset, the provider's variable is used."
    )
    context_window: int | None = Field(default=None, gt=0, description="In tokens. Unset, from litellm's table.")
    price: Price | None = Field(default=None, description="Unset, from litellm's table.")
    params: dict[str, JsonValue] = Field(default={}, repr=False, description="Passed on with every request.")


class ToolSettings(Section):
    kept_when_empty = ("allow",)

    allow: tuple[ToolPattern, ...] = Field(default=("*",), description="The tools it has. Empty allows nothing.")
    deny: tuple[ToolPattern, ...] = Field(default=(), description="The tools it never has. Wins over allow.")
    ask: tuple[ToolPattern, ...] = Field(default=(), description="Each call needs the owner's approval.")
    owner_only: tuple[ToolPattern, ...] = Field(
        default=("exec", "browser", "message", "group:mcp"), description="Refused in runs that a guest started."
    )


class Limits(Section):
    max_steps: int = Field(default=50, gt=0, description="Model calls in one run.")
    run_timeout_seconds: float = Field(default=1800, gt=0, description="How long one run may take.")
    tokens_per_trigger: int = Field(default=2_000_000, gt=0, description="For one message or job, children included.")
    usd_per_day: float | None = Field(default=None, ge=0, description="What this agent may spend in a day.")


class Subagents(Section):
    kept_when_empty = ("allow_agents",)

    allow_agents: tuple[str, ...] = Field(default=("*",), description="The agents it may spawn, besides itself.")
    grant: tuple[str, ...] = Field(default=(), description="Agents that keep their own tools when it spawns them.")
    max_depth: int = Field(default=2, ge=0, description="Levels of children below a chat or a job.")
    max_children: int = Field(default=8, gt=0, description="Running at once per parent; more wait.")
    run_timeout_seconds: float = Field(default=900, gt=0, description="A child's time, unless the spawn names one.")
    archive_after_minutes: float = Field(default=60, ge=0, description="When a finished child leaves the lists.")
    selection: Annotated[Literal["efficiency", "market"], one_of("selection", ("efficiency", "market"))] = Field(
        default="efficiency", description='How agentId "auto" ranks the specialists.'
    )


class MemoryFlush(Section):
    enabled: bool = Field(default=True, description="Let the model save notes before a compaction.")
    soft_threshold_tokens: int = Field(default=4000, ge=0, description="How long before it.")


class CompactionSettings(Section):
    enabled: bool = Field(default=True, description="Compact without being asked to.")
    reserve_tokens: int = Field(default=20_000, ge=0, description="Compact when less than this is left of the window.")
    keep_recent_tokens: int = Field(default=10_000, ge=0, description="What stays word for word.")
    memory_flush: MemoryFlush = Field(default=MemoryFlush(), description="The flush.")
    smart_zone_tokens: int = Field(default=120_000, gt=0, description="Compact by here even in a larger window.")
    model: str | None = Field(default=None, description="For summaries, flushes and handoffs. Unset, the agent's.")


def _network(value: object) -> tuple[str, ...] | bool:
    if isinstance(value, str) and re.search("[.:]", value):
        value = [value]
    if isinstance(value, list | tuple):
        return TypeAdapter(tuple[Allowance, ...]).validate_python(value)
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError("write true, false or a list of hosts, such as [packages.example.org]") from None


class Sandbox(Section):
    mode: Annotated[Literal["auto", "off"], one_of("mode", ("auto", "off"), {"false": "off", "no": "off"})] = Field(
        default="auto", description="With auto, commands run in bubblewrap, and need approval where that can't run."
    )
    network: Annotated[tuple[Allowance, ...] | bool, PlainValidator(_network)] = Field(
        default=False, description="The hosts that commands may reach, as in allowHosts. With true, the host's network."
    )
    read_paths: tuple[Path, ...] = Field(default=(), description="Further folders that commands see, read-only.")
    env: dict[str, str | None] = Field(default={}, repr=False, description="Variables that commands are given.")
    allow_commands: tuple[str, ...] = Field(default=(), description="Argument prefixes that need no approval.")
    workspace_access: Annotated[WorkspaceAccess, one_of("access", ("rw", "ro", "none"))] = Field(
        default="rw", description="What commands and file tools may do in the workspace."
    )
    session_tools_visibility: Annotated[
        Literal["spawned", "own", "all"], one_of("visibility", ("spawned", "own", "all"))
    ] = Field(
        default="own", description="The sessions that its tools see. Outside the owner's audience it is always spawned."
    )


class AgentDefaults(Section):
    kept_when_empty = ("instructions",)

    model: str = Field(
        default=DEFAULT_MODELS["ANTHROPIC_API_KEY"],
        description="An alias or `provider/model`. Unset, it follows the provider key.",
    )
    fallbacks: tuple[str, ...] = Field(default=(), description="Models to try in turn when the first fails.")
    thinking: Annotated[ThinkingLevel, one_of("level", THINKING_LEVELS, {"false": "off", "none": "off"})] | None = (
        Field(default=None, description="How much the model thinks. Unset, as its provider chooses.")
    )
    instructions: str = Field(default="", description="The agent's part of the system prompt.")
    instructions_file: tuple[Path, ...] = Field(
        default=(), description="Markdown files, or folders of them, that hold the instructions."
    )
    workspace: Path | None = Field(default=None, description="A folder that all its conversations share.")
    checkout: Annotated[Literal["shared", "worktree"], one_of("checkout", ("shared", "worktree"))] = Field(
        default="shared", description="With worktree, each conversation works on its own branch of the workspace."
    )
    test_command: str | None = Field(default=None, description="Run in the sandbox on a branch's new commits.")
    tools: ToolSettings = Field(default=ToolSettings(), description="What it may call.")
    sandbox: Sandbox = Field(default=Sandbox(), description="What its tools reach.")
    compaction: CompactionSettings = Field(default=CompactionSettings(), description="How its context is kept small.")
    subagents: Subagents = Field(default=Subagents(), description="Its children.")
    skills: tuple[Path, ...] = Field(default=(), description="Folders that hold `<name>/SKILL.md`.")
    mcp: tuple[str, ...] = Field(default=(), description="Names from mcpServers.")
    limits: Limits = Field(default=Limits(), description="When a run is stopped.")

    @property
    def models(self) -> list[str]:
        """Every model that the agent may call."""
        return list(dict.fromkeys(filter(None, [self.model, *self.fallbacks, self.compaction.model])))


class AgentSettings(AgentDefaults):
    id: Name = Field(description="Its name in bindings and session keys.")
    default: bool = Field(default=False, description="It answers where no binding matches.")
    description: str = Field(default="", description="What other agents are told about it.")
    specializes_in: tuple[str, ...] = Field(default=(), description='The task types that "auto" may give it.')
    reputation: float | None = Field(default=None, ge=0, le=5, description="0 to 5. Unset, derived from ratings.")
    fee: float | None = Field(default=None, ge=0, description="Unset, its measured tokens per task.")
    runtime: Annotated[Literal["baton", "acp"], one_of("runtime", ("baton", "acp"))] = Field(
        default="baton", description="With acp, it is an outside coding agent, which other agents spawn."
    )
    command: str | None = Field(default=None, description="With `runtime: acp`, the agent's program.")
    args: tuple[str, ...] = Field(default=(), repr=False, description="Its arguments.")
    priced_as: str | None = Field(default=None, description="The model whose price applies if it reports no cost.")

    @property
    def models(self) -> list[str]:
        return [] if self.runtime == "acp" else super().models

    @property
    def runs_on(self) -> str:
        """Its model or, for a coding agent, what is shown in place of one."""
        return f"acp/{Path(self.command or '').name}" if self.runtime == "acp" else self.model


class Agents(Section):
    defaults: AgentDefaults = Field(default=AgentDefaults(), description="What each agent overrides, key by key.")
    list: tuple[AgentSettings, ...] = Field(default=(), description="The agents. Without any, there is one: main.")
