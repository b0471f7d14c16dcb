"""The web server's dependencies, in a module that is quick to import."""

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
    """The parts of the gateway that the web server's routes use."""

    live_config: LiveConfig
    store: Store
    catalog: Catalog
    redact: Redactor
    listeners: dict[str, OnText]
    """The runner's text listeners, by run id. An API request adds one to stream its answer."""
    web_channel: Channel
    receive: Callable[[Incoming], Awaitable[None]]
    channel_health: Callable[[], Mapping[str, Health]]
