"""The `models` and `agents` sections."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from gateway.config.environment import DEFAULT_MODELS
from gateway.config.values import Name, Section, ToolPattern, Url, one_of

WorkspaceAccess = Literal["none", "ro", "rw"]


class Price(Section):
    input: float = Field(ge=0, description="USD per million input tokens.")
    output: float = Field(ge=0, description="USD per million output tokens.")


class ModelSettings(Section):
    model: str = Field(description="A litellm model name.")
    api_base: Url | None = Field(default=None, repr=False, description="The server, if not the provider's own.")
    api_key: str | None = Field(default=None, repr=False, description="Unset, the provider's variable is used.")
    context_window: int | None = Field(default=None, gt=0, description="In tokens. Unset, from litellm's table.")
    price: Price | None = Field(default=None, description="Unset, from litellm's table.")
    params: dict[str, JsonValue] = Field(default={}, repr=False, description="Passed on with every request.")


class ToolSettings(Section):
    kept_when_empty = ("allow",)

    allow: tuple[ToolPattern, ...] = Field(default=("*",), description="The tools it has. Empty allows nothing.")
    deny: tuple[ToolPattern, ...] = Field(default=(), description="The tools it never has. Wins over allow.")
    ask: tuple[ToolPattern, ...] = Field(default=(), description="Each call needs the owner's approval.")
    owner_only: tuple[ToolPattern, ...] = Field(
        default=("exec", "browser", "group:mcp"), description="Refused in runs that a guest started."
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


class Sandbox(Section):
    mode: Annotated[Literal["auto", "off"], one_of("mode", ("auto", "off"), {"false": "off", "no": "off"})] = Field(
        default="auto", description="With auto, commands run in bubblewrap, and need approval where that can't run."
    )
    network: bool = Field(default=False, description="Commands may use the host's network.")
    read_paths: tuple[Path, ...] = Field(default=(), description="Further folders that commands see, read-only.")
    env: dict[str, str | None] = Field(default={}, repr=False, description="Variables that commands are given.")
    allow_commands: tuple[str, ...] = Field(default=(), description="Argument prefixes that need no approval.")
    workspace_access: Annotated[WorkspaceAccess, one_of("access", ("rw", "ro", "none"))] = Field(
        default="rw", description="What commands and file tools may do in the workspace."
    )
    session_tools_visibility: Annotated[Literal["spawned", "all"], one_of("visibility", ("spawned", "all"))] = Field(
        default="spawned", description="The sessions that its tools see. All holds only in the owner's audience."
    )


class AgentDefaults(Section):
    kept_when_empty = ("instructions",)

    model: str = Field(
        default=DEFAULT_MODELS["ANTHROPIC_API_KEY"],
        description="An alias or a litellm model name. Unset, it follows the provider key.",
    )
    fallbacks: tuple[str, ...] = Field(default=(), description="Models to try in turn when the first fails.")
    instructions: str = Field(default="", description="The agent's part of the system prompt.")
    instructions_file: Path | None = Field(default=None, description="A Markdown file that holds the instructions.")
    workspace: Path | None = Field(default=None, description="A folder that all its conversations share.")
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


class Agents(Section):
    defaults: AgentDefaults = Field(default=AgentDefaults(), description="What each agent overrides, key by key.")
    list: tuple[AgentSettings, ...] = Field(default=(), description="The agents. Without any, there is one: main.")
