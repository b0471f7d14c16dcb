"""Where a session's files are. Nothing here touches the disk."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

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


def folders_for(
    config: Config, agent: AgentSettings, audience: str, session_key: str, workspace_of: str | None = None
) -> Folders:
    """`workspace_of` is the agent in whose workspace a child works."""
    ours = config.state_dir / AUDIENCES / folder_name(audience)
    private = ours / folder_name(agent.id)
    host = agent if agent.workspace else config.agent_by_id.get(workspace_of or "", agent)
    return Folders(
        workspace=host.workspace or ours / folder_name(host.id) / "workspace",
        memory=private / "memory",
        scratch=private / "scratch" / folder_name(session_key),
        state_dir=config.state_dir,
        hidden=(config.path, config.env_path),
        read_only=tuple(each.instructions_file for each in config.agent_by_id.values() if each.instructions_file),
    )


def folder_name(key: str) -> str:
    """Readable, and different for different keys even where the file system ignores case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", key):
        return key
    readable = re.sub(r"[^a-z0-9]+", "-", key.lower()).strip("-")[:64] or "x"
    return f"{readable}.{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()[:20]}"
