from dataclasses import dataclass
from functools import cached_property

from gateway.config import AgentSettings, Config, ToolSettings
from gateway.sessions.services import Services
from gateway.sessions.spelling import spell
from gateway.store.tables import RunRow, SessionRow
from gateway.tools.folders import Folders, folders_for
from gateway.tools.policy import decide
from gateway.tools.tool import Tool, ToolContext


def folders_of(config: Config, session: SessionRow) -> Folders:
    agent = config.agent_by_id[session.agent_id]
    return folders_for(config, agent, session.audience, session.key, session.workspace_of)


@dataclass(frozen=True)
class Caller:
    """A run as its tools see it. The rows are copies from when it was claimed."""

    services: Services
    session: SessionRow
    run: RunRow
    chosen_model: str | None = None
    """By /model, or by the spawn."""

    @property
    def config(self) -> Config:
        return self.services.config

    @cached_property
    def agent(self) -> AgentSettings:
        return self.config.agent_by_id[self.session.agent_id]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys([self.chosen_model or self.agent.model, *self.agent.fallbacks]))

    @property
    def window(self) -> int | None:
        """Known once the model has been prepared."""
        return self.services.models.get(self.models[0]).facts.context_window

    def tool_context(self) -> ToolContext:
        context = ToolContext(self.folders, redact=self.services.redact)
        context.caller = self
        return context

    @property
    def layers(self) -> tuple[ToolSettings, ...]:
        return (*self.run.ceiling, self.agent.tools)

    @cached_property
    def folders(self) -> Folders:
        return folders_of(self.config, self.session)

    @property
    def depth_limit(self) -> int:
        own = self.agent.subagents.max_depth
        return own if self.session.depth_limit is None else min(own, self.session.depth_limit)

    def spell(self, command: str, arguments: str = "") -> str:
        return spell(self.config, self.run.channel, command, arguments)

    def may_use(self, tool: Tool) -> bool:
        """For a tool that does another's work on the side, which must not be a way round the gate."""
        return decide(tool, self.layers, self.run.role, self.run.in_group).action == "allow"
