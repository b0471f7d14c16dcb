from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from channels.protocol import Channel
from channels.types import Health, Incoming
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.protocol import OnText
from gateway.config import LiveConfig
from gateway.store.database import Store
from gateway.util.secrets import Redactor


@dataclass(frozen=True)
class WebDeps:
    """What the web server is built from. It hands each route the parts that this uses."""

    live_config: LiveConfig
    store: Store
    catalog: Catalog
    redact: Redactor
    listeners: dict[str, OnText]
    """The runner's, which an API request joins to stream its answer."""
    web_channel: Channel
    receive: Callable[[Incoming], Awaitable[None]]
    channel_health: Callable[[], Mapping[str, Health]]
