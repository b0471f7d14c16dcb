"""The facts of one run: who asked, in which session, with which agent and folders."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, get_args

from gateway.agent.policy import Verdict, decide, has_team_shell
from gateway.agent.tool import Tool
from gateway.backends.workspace.folders import (
    Folders,
    Home,
    folders_for,
    home_of,
    private_workspace,
    tree_workspace,
    workspace_host,
)
from gateway.backends.workspace.memory import MAIN_FILE
from gateway.config import AgentSettings, Config, LiveConfig, ToolSettings, WorkspaceAccess
from gateway.config.document import USER_FILE
from gateway.routing.formatting import format_command
from gateway.sessions.runs import guests
from gateway.store.tables import RunRow, SessionRow, WorkRow


def tree_owner(config: Config, session: SessionRow) -> AgentSettings | None:
    """The agent whose `checkout: worktree` holds for the session. One that names its parent's workspace shares it."""
    agent = config.agent_by_id.get(session.agent_id)
    if agent is None or (host := workspace_host(config, agent, session.workspace_of)).workspace is None:
        return None
    parent = config.agent_by_id.get(session.workspace_of or "", host)
    sharing = (each for each in (parent, host) if each.workspace == host.workspace)
    return next((each for each in sharing if each.checkout == "worktree" or agent.checkout == "worktree"), None)


def folders_of(config: Config, session: SessionRow, work: WorkRow | None = None) -> Folders:
    """The session's folders, narrowed to what the sender of `work` may reach."""
    agent = config.agent_by_id[session.agent_id]
    folders = folders_for(config, agent, session.audience, session.key, session.workspace_of)
    host = workspace_host(config, agent, session.workspace_of)
    if work and work.by_admin:
        folders = replace(folders, proposes_in=home_of(config, host, session.audience))
    owner = tree_owner(config, session)
    if work and not work.by_admin:
        gets_tree = work.role == "member" and owner is not None
        if host.workspace and not gets_tree and (instead := guests.private_instead(config, work, host)):
            folders = replace(folders, workspace=private_workspace(config, session.audience, instead))
        if work.is_guest_among_others:  # it goes into everybody's system prompt
            folders = replace(folders, read_only=(*folders.read_only, folders.memory / MAIN_FILE))
    if owner and folders.workspace == owner.workspace:
        private = private_workspace(config, session.audience, owner.id).parent
        tree = tree_workspace(private, session.request_id, folders.workspace)
        about_owner = (*folders.owners_only, tree / USER_FILE) if folders.owners_only else ()
        folders = replace(
            folders, workspace=tree, repository=owner.workspace, proposes_in=None, owners_only=about_owner
        )
    least = min(folders.workspace_access, session.workspace_access, key=get_args(WorkspaceAccess).index)
    return replace(folders, workspace_access=least)


class Chosen(NamedTuple):
    """What a chat, or a spawn, has chosen in place of its agent's settings."""

    model: str | None = None
    thinking: str | None = None


@dataclass
class RunContext:
    """One run's agent, session and folders. It is data: the rows are copies from when the run was claimed."""

    live_config: LiveConfig
    session: SessionRow
    run: RunRow
    chosen: Chosen = field(default_factory=Chosen)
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
        return list(dict.fromkeys([self.chosen.model or self.agent.runs_on, *self.agent.fallbacks]))

    @property
    def thinking(self) -> str | None:
        return self.chosen.thinking or self.agent.thinking

    @property
    def layers(self) -> tuple[ToolSettings, ...]:
        above = (agent.tools for agent in self.config.agents.list if agent.id in self.session.narrowed_by)
        return tuple(dict.fromkeys([*self.run.ceiling, *above, self.agent.tools]))

    @cached_property
    def folders(self) -> Folders:
        return folders_of(self._config_at_start, self.session, self.run)

    @property
    def home(self) -> Home:
        return home_of(self.config, self.agent, self.session.audience)

    @property
    def depth_limit(self) -> int:
        own = self.agent.subagents.max_depth
        return own if self.session.depth_limit is None else min(own, self.session.depth_limit)

    def format_command(self, command: str, arguments: str = "") -> str:
        return format_command(self.config, self.run.channel, command, arguments)

    def verdict(self, tool: Tool) -> Verdict:
        return decide(tool, self.layers, self.run.role, self.run.among_others, has_team_shell(self.config, self.agent))

    def may_use(self, tool: Tool) -> bool:
        """Whether the policy allows a tool without approval. A tool that does another's work checks this first."""
        return self.verdict(tool).action == "allow"
