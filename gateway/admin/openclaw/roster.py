"""OpenClaw's agents: who they are, where their files lie, and who answers where no binding matches."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from gateway.admin.openclaw.section import Section
from gateway.admin.openclaw.source import Source


@dataclass
class Agent:
    id: str
    """In OpenClaw."""
    own: Section
    """Its entry, over `agents.defaults`."""
    workspace: Path
    folder: Path
    """It holds the agent's keys and its database."""
    chat_rules: list[Section] = field(default_factory=list)
    """The rules of the chats in which it answers. Their `tools` and `skills` narrow its own."""

    @property
    def name(self) -> str:
        """Its id in Baton."""
        return f"{self.id.strip('_')}-agent" if self.id == "auto" or self.id.startswith("_") else self.id

    @property
    def database(self) -> Path:
        return self.folder / "openclaw-agent.sqlite"


def normal_id(written: str) -> str:
    return re.sub(r"[^a-z0-9_-]+", "-", written.lower()).strip("-")[:56] or "main"


class Roster:
    def __init__(self, source: Source) -> None:
        section = source.config.section("agents")
        self.defaults = section.section("defaults")
        keyed = section.section("entries").entries()
        entries: dict[str, Section] = {}
        for id, entry in [*keyed.items(), *((entry.text("id"), entry) for entry in section.items("list"))]:
            if entries.setdefault(normal_id(id), entry) is not entry:
                entry.leave("an earlier agent has the same id")
        entries = entries or {"main": section.section("entries", "main")}
        first = next(iter(entries))
        marked = next((id for id, entry in entries.items() if entry.flag("default")), None)
        is_explicit = section.text("ownership") == "explicit"
        if is_explicit:
            marked = normal_id(named) if (named := self.defaults.section("systemAgent").text("agentId")) else None
        if marked not in entries:
            marked = first if len(entries) == 1 or not (keyed or is_explicit) else None
        main = marked or ("main" if "main" in entries else first)
        self.agents = {id: self._agent(source, id, entry, id == main) for id, entry in entries.items()}
        self.default = self.agents[main]
        self.fallback = self.default if marked else None
        """Who answers where no binding matches. Among several agents of a newer release, nobody does."""

    def get(self, written: str) -> Agent | None:
        return self.agents.get(normal_id(written))

    def _agent(self, source: Source, id: str, entry: Section, is_main: bool) -> Agent:
        shared = source.path(self.defaults.text("workspace") or "workspace")
        profile = source.root.with_name(".openclaw") / source.root.name.replace(".openclaw", "workspace")
        usual = [shared / id, source.root / f"workspace-{id}"]
        if is_main:  # its place depends on the release, and on whether it ever was the only agent
            usual = [*(path for path in usual if (path / "AGENTS.md").is_file()), shared, profile, *usual]
            usual = [shared, *usual] if (shared / "AGENTS.md").is_file() else usual
        found = next((path for path in usual if path.is_dir()), usual[-1])
        workspace = source.path(named) if (named := entry.text("workspace")) else found
        folder = source.path(entry.text("agentDir") or f"agents/{id}/agent")
        return Agent(id, entry.over(self.defaults), workspace, folder)
