from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy.util import LRUCache

from channels.protocol import Channel
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.protocol import OnText
from gateway.backends.workspace.memory import Stamps
from gateway.config import AgentSettings, Config
from gateway.sessions.context.sizes import Sizes
from gateway.sessions.runs.resources import Resources
from gateway.store.database import Store
from gateway.util.secrets import Redactor


@dataclass
class Services:
    """What most parts of the gateway need."""

    config: Config
    store: Store
    models: Catalog
    redact: Redactor
    resources: Resources
    channels: Mapping[str, Channel] = field(default_factory=dict)
    on_text: dict[str, OnText] = field(default_factory=dict)
    """Whoever wants a run's text as it is written, by the run's id."""
    memory_seen: LRUCache[Path, Stamps] = field(default_factory=lambda: LRUCache(1000))
    """The memory folders as they were last indexed."""

    @classmethod
    def of(cls, config: Config, store: Store, redact: Redactor | None = None) -> "Services":
        return cls(config, store, Catalog(config), redact or Redactor(config.secrets), Resources(config, store))

    def usable_context(self, agent: AgentSettings, chosen_model: str | None) -> int | None:
        window = self.models.get(chosen_model or agent.model).facts.context_window
        return Sizes(agent.compaction, window).threshold if agent.compaction.enabled else window
