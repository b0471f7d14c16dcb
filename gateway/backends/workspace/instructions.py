"""Loads an agent's instruction files for its system prompt: those that it names, and its persona files. This blocks."""

import logging
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from gateway.agent.tool import ToolError
from gateway.backends.workspace import changes, memory
from gateway.backends.workspace.folders import RULES_FILES, Folders, Home, home_of, workspace_host
from gateway.backends.workspace.path_policy import PathPolicy
from gateway.config import AgentSettings, Config, ConfigError
from gateway.config.document import MAX_BYTES, USER_FILE, instruction_files, read_text

log = logging.getLogger(__name__)

_OF_THE_PLACE = (*RULES_FILES, "TOOLS.md")
"""What holds for any agent that works in a workspace. The other persona files are about the one whose it is."""


def load(config: Config, agent: AgentSettings, audience: str, workspace_of: str | None, in_tree: bool = False) -> str:
    """Return the agent's instructions for this audience, with each file whole and once.

    A request's tree has the repository's rules as of its own start, so with `in_tree` those are left out.
    """

    def is_shown(path: Path) -> bool:
        return audience == "owner" or path.name != USER_FILE

    try:
        texts = {path: read_text(path).strip() for path in instruction_files(agent.instructions_file) if is_shown(path)}
    except ConfigError:  # the reload reports it, and the last good text stays in force
        texts = {}
    parts = list(texts.values()) or [agent.instructions]
    host, named = workspace_host(config, agent, workspace_of), {path.resolve() for path in texts}
    home = home_of(config, host, audience)
    names = [name for name in changes.persona_names(home) if host.id == agent.id or name in _OF_THE_PLACE]
    names = [name for name in names if not (in_tree and name in RULES_FILES)]
    for name, path, text in _read(config, home, names):
        if text and path not in named and is_shown(path) and is_shown(Path(name)):
            named.add(path)
            parts.append(f"# {name}\n{text}")
    return "\n\n".join(filter(None, parts))


def _read(config: Config, home: Home, names: list[str]) -> Iterator[tuple[str, Path, str]]:
    """Read files as the file tools would, so that a link leads neither out of the workspace nor to a secret."""
    for name in names:
        if not os.path.isfile(home.folder / name):
            continue
        hidden = (config.path, config.env_path)
        policy = PathPolicy(Folders(home.folder, home.folder, home.folder, config.state_dir, hidden))
        try:
            path = policy.locate(name).path
            if path.stat().st_size > MAX_BYTES:
                raise ToolError("It is over the limit of 1 MB.")
            yield name, path, memory.text_in(path, MAX_BYTES).strip()
        except (ToolError, OSError) as error:
            _log_once(home.folder / name, str(error))


@lru_cache(maxsize=100)
def _log_once(path: Path, problem: str) -> None:
    log.warning("%s is left out of the prompt. %s", path, problem)
