from collections.abc import Callable
from dataclasses import dataclass

from gateway.agent.models.catalog import Catalog
from gateway.config import AgentSettings, Config
from gateway.store.database import Store


@dataclass
class Services:
    """What most parts of the gateway need."""

    config: Config
    store: Store
    models: Catalog
    redact: Callable[[str], str]

    def usable_context(self, agent: AgentSettings, chosen_model: str | None) -> int | None:
        return self.models.get(chosen_model or agent.model).facts.context_window
