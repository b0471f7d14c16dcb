from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from channels.types import Health, Incoming
from gateway.sessions.runs.services import Services


@dataclass(frozen=True)
class WebDeps:
    """What the routes need of the gateway. `services.config` follows the file, so read it for each request."""

    services: Services
    receive: Callable[[Incoming], Awaitable[None]]
    channel_health: Callable[[], Mapping[str, Health]]
