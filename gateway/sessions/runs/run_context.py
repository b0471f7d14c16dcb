"""The facts of one run: who asked, in which session, with which agent and folders."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import get_args

from gateway.agent.policy import decide
from gateway.agent.tool import Tool
from gateway.backends.workspace.folders import Folders, folders_for, private_workspace, workspace_host
from gateway.backends.workspace.memory import MAIN_FILE
from gateway.config import AgentSettings, Config, LiveConfig, ToolSettings, WorkspaceAccess
from gateway.routing.formatting import format_command
from gateway.sessions.runs import guests
from gateway.store.tables import RunRow, SessionRow, WorkRow


def folders_of(config: Config, session: SessionRow, work: WorkRow | None = None) -> Folders:
    """The session's folders, narrowed to what the sender of `work` may reach."""
    agent = config.agent_by_id[session.agent_id]
    folders = folders_for(config, agent, session.audience, session.key, session.workspace_of)
    if work and work.role == "guest":
        host = workspace_host(config, agent, session.workspace_of)
        if host.workspace and (instead := guests.private_instead(config, work, host)):
            folders = replace(folders, workspace=private_workspace(config, session.audience, instead))
        if work.is_guest_among_others:  # it goes into everybody's system prompt
            folders = replace(folders, read_only=(*folders.read_only, folders.memory / MAIN_FILE))
    least = min(folders.workspace_access, session.workspace_access, key=get_args(WorkspaceAccess).index)
    return replace(folders, workspace_access=least)


@dataclass
class RunContext:
    """One run's agent, session and folders. It is data: the rows are copies from when the run was claimed."""

    live_config: LiveConfig
    session: SessionRow
    run: RunRow
    chosen_model: str | None = None
    """The model chosen with /model or by the spawn, if any."""
    _config_at_start: Config = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._config_at_start = self.live_config.current

    @property
    def config(self) -> Config:
        return self.live_config.current

    @property
    def agent(self) -> AgentSettings:
        """The agent's current settings. If it has been removed from the config, the run finishes without tools."""
        return self.config.agent_by_id.get(self.session.agent_id) or self._as_it_was

    @cached_property
    def _as_it_was(self) -> AgentSettings:
        agent = self._config_at_start.agent_by_id[self.session.agent_id]
        return agent.model_copy(update={"tools": ToolSettings(allow=())})

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys([self.chosen_model or self.agent.model, *self.agent.fallbacks]))

    @property
    def layers(self) -> tuple[ToolSettings, ...]:
        above = (agent.tools for agent in self.config.agents.list if agent.id in self.session.narrowed_by)
        return tuple(dict.fromkeys([*self.run.ceiling, *above, self.agent.tools]))

    @cached_property
    def folders(self) -> Folders:
        return folders_of(self._config_at_start, self.session, self.run)

    @property
    def depth_limit(self) -> int:
        own = self.agent.subagents.max_depth
        return own if self.session.depth_limit is None else min(own, self.session.depth_limit)

    def format_command(self, command: str, arguments: str = "") -> str:
        return format_command(self.config, self.run.channel, command, arguments)

    def may_use(self, tool: Tool) -> bool:
        """Whether the policy allows a tool without approval. A tool that does another's work checks this first."""
        return decide(tool, self.layers, self.run.role, self.run.among_others).action == "allow"
