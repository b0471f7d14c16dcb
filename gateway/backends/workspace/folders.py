"""Where a session's files are. Nothing here touches the disk."""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from gateway.config import AgentSettings, Config
from gateway.config.document import USER_FILE

TREES = "trees"
"""The folder, beside an agent's private workspace, that holds its requests' working trees."""
CHAT_FILES = "chat"
"""The folder, beside an agent's private workspace, that holds the files of the dashboard's chat."""
AUDIENCES = "audiences"
"""The folder in stateDir that holds everybody's private folders."""
RULES_FILES = ("AGENTS.md", "CLAUDE.md")
"""A repository's rules for whichever agent works in it."""
PERSONA_FILES = (*RULES_FILES, "SOUL.md", "IDENTITY.md", USER_FILE, "TOOLS.md")


@dataclass(frozen=True)
class Home:
    """A workspace from which an agent's persona files and saved skills are loaded."""

    folder: Path
    record: Path
    """The folder in stateDir that records its approved changes."""
    is_owners: bool
    """It is a named workspace or the owner's private one, and not another audience's."""


@dataclass(frozen=True)
class Folders:
    workspace: Path
    memory: Path
    scratch: Path
    state_dir: Path
    hidden: tuple[Path, ...] = ()
    read_only: tuple[Path, ...] = ()
    workspace_access: Literal["rw", "ro", "none"] = "rw"
    repository: Path | None = None
    """The owner's repository, if `workspace` is a request's own tree of it."""
    instructions: tuple[Path, ...] = ()
    """Those of `read_only` that are instruction files or skills."""
    homes: tuple[Home, ...] = ()
    owners_only: tuple[Path, ...] = ()
    """Files that are hidden from this audience, and not from the owner's."""
    proposes_in: Home | None = None
    """Where the run may propose changes. A guest's may nowhere."""


def workspace_host(config: Config, agent: AgentSettings, workspace_of: str | None) -> AgentSettings:
    """The agent in whose workspace this one works. `workspace_of` is a child's parent."""
    return agent if agent.workspace else config.agent_by_id.get(workspace_of or "", agent)


def private_workspace(config: Config, audience: str, agent_id: str) -> Path:
    return _private_workspace(config.state_dir, audience, agent_id)


@lru_cache(1024)  # a turn asks many times
def _private_workspace(state_dir: Path, audience: str, agent_id: str) -> Path:
    return state_dir.joinpath(AUDIENCES, folder_name(audience), folder_name(agent_id), "workspace")


def home_of(config: Config, agent: AgentSettings, audience: str) -> Home:
    audience = "owner" if agent.workspace else audience
    private = private_workspace(config, audience, agent.id)
    return Home(agent.workspace or private, private.with_name("changes"), audience == "owner")


def tree_workspace(private: Path, request_id: str, repository: Path) -> Path:
    """A request's working tree. `private` is the agent's folder in the audience's."""
    return private / TREES / f"{request_id}-{folder_name(repository.name)}" / "work"


def folders_for(
    config: Config, agent: AgentSettings, audience: str, session_key: str, workspace_of: str | None = None
) -> Folders:
    private, host = private_workspace(config, audience, agent.id).parent, workspace_host(config, agent, workspace_of)
    agents = config.agents.list
    homes = tuple(home_of(config, each, audience) for each in agents if each.workspace or each.id == host.id)
    files = [path for each in agents for path in each.instructions_file]
    instructions = tuple(dict.fromkeys([*files, *(path for each in agents for path in each.skills)]))
    holders = [*(home.folder for home in homes if home.is_owners), *files]
    about_owner = (path if path.name == USER_FILE else path / USER_FILE for path in holders)
    return Folders(
        workspace=host.workspace or private_workspace(config, audience, host.id),
        memory=private / "memory",
        scratch=private / "scratch" / folder_name(session_key),
        state_dir=config.state_dir,
        hidden=(config.path, config.env_path, *filter(None, (each.env_file for each in config.mcp_servers.values()))),
        read_only=tuple(dict.fromkeys([*instructions, *config.obeyed_files])),
        workspace_access=agent.sandbox.workspace_access,
        instructions=instructions,
        homes=homes,
        owners_only=() if audience == "owner" else tuple(dict.fromkeys(about_owner)),
    )


def folder_name(key: str) -> str:
    """Readable, and different for different keys even where the file system ignores case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", key):
        return key
    readable = re.sub(r"[^a-z0-9]+", "-", key.lower()).strip("-")[:64] or "x"
    return f"{readable}.{hashlib.sha256(key.encode()).hexdigest()[:20]}"
