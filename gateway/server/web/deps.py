"""The web server's dependencies, in a module that is quick to import."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from channels.checks import Finding
from channels.protocol import Channel
from channels.types import Health, Incoming
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.protocol import OnText
from gateway.config import Config, LiveConfig
from gateway.store.database import Store
from gateway.util.secrets import Redactor

Diagnose = Callable[[Config], Awaitable[Sequence[Finding]]]
"""Runs the checks of `baton doctor` that cost nothing. They are in a higher layer, which passes this in."""


@dataclass(frozen=True)
class WebDeps:
    live_config: LiveConfig
    store: Store
    catalog: Catalog
    redact: Redactor
    listeners: dict[str, OnText]
    """The runner's text listeners, by run id. An API request adds one to stream its answer."""
    diagnose: Diagnose | None
    web_channel: Channel
    receive: Callable[[Incoming], Awaitable[None]]
    channel_health: Callable[[], Mapping[str, Health]]
