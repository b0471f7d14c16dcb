"""The `models` and `agents` sections."""

from pathlib import Path

from pydantic import Field, JsonValue

from gateway.config.environment import DEFAULT_MODELS
from gateway.config.values import Name, Section, ToolPattern, Url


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


class AgentDefaults(Section):
    kept_when_empty = ("instructions",)

    model: str = Field(default=DEFAULT_MODELS["ANTHROPIC_API_KEY"], description="An alias or a litellm model name.")
    fallbacks: tuple[str, ...] = Field(default=(), description="Models to try in turn when the first fails.")
    instructions: str = Field(default="", description="The agent's part of the system prompt.")
    instructions_file: Path | None = Field(default=None, description="A Markdown file that holds the instructions.")
    workspace: Path | None = Field(default=None, description="A folder that all its conversations share.")
    tools: ToolSettings = Field(default=ToolSettings(), description="What it may call.")
    limits: Limits = Field(default=Limits(), description="When a run is stopped.")


class AgentSettings(AgentDefaults):
    id: Name = Field(description="Its name in bindings and session keys.")
    default: bool = Field(default=False, description="It answers where no binding matches.")


class Agents(Section):
    defaults: AgentDefaults = Field(default=AgentDefaults(), description="What each agent overrides, key by key.")
    list: tuple[AgentSettings, ...] = Field(default=(), description="The agents. Without any, there is one: main.")
