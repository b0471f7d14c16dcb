from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from channels.protocol import Channel
from gateway.agent.models.catalog import Catalog
from gateway.config import AgentSettings, Config
from gateway.sessions.resources import Resources
from gateway.store.database import Store


@dataclass
class Services:
    """What most parts of the gateway need."""

    config: Config
    store: Store
    models: Catalog
    redact: Callable[[str], str]
    resources: Resources
    channels: Mapping[str, Channel] = field(default_factory=dict)

    def usable_context(self, agent: AgentSettings, chosen_model: str | None) -> int | None:
        return self.models.get(chosen_model or agent.model).facts.context_window
