"""Where a session's files are. Nothing here touches the disk."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gateway.config import AgentSettings, Config

AUDIENCES = "audiences"
"""The folder in stateDir that holds everybody's private folders."""


@dataclass(frozen=True)
class Folders:
    workspace: Path
    memory: Path
    scratch: Path
    state_dir: Path
    hidden: tuple[Path, ...] = ()
    read_only: tuple[Path, ...] = ()
    workspace_access: Literal["rw", "ro", "none"] = "rw"


def workspace_host(config: Config, agent: AgentSettings, workspace_of: str | None) -> AgentSettings:
    """The agent in whose workspace this one works. `workspace_of` is a child's parent."""
    return agent if agent.workspace else config.agent_by_id.get(workspace_of or "", agent)


def private_workspace(config: Config, audience: str, agent_id: str) -> Path:
    return config.state_dir / AUDIENCES / folder_name(audience) / folder_name(agent_id) / "workspace"


def folders_for(
    config: Config, agent: AgentSettings, audience: str, session_key: str, workspace_of: str | None = None
) -> Folders:
    private, host = private_workspace(config, audience, agent.id).parent, workspace_host(config, agent, workspace_of)
    return Folders(
        workspace=host.workspace or private_workspace(config, audience, host.id),
        memory=private / "memory",
        scratch=private / "scratch" / folder_name(session_key),
        state_dir=config.state_dir,
        hidden=(config.path, config.env_path),
        read_only=_obeyed(config),
        workspace_access=agent.sandbox.workspace_access,
    )


def _obeyed(config: Config) -> tuple[Path, ...]:
    of_agents = (path for agent in config.agents.list for path in (agent.instructions_file, *agent.skills) if path)
    return tuple(dict.fromkeys([*of_agents, *config.obeyed_files]))


def folder_name(key: str) -> str:
    """Readable, and different for different keys even where the file system ignores case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", key):
        return key
    readable = re.sub(r"[^a-z0-9]+", "-", key.lower()).strip("-")[:64] or "x"
    return f"{readable}.{hashlib.sha256(key.encode()).hexdigest()[:20]}"
