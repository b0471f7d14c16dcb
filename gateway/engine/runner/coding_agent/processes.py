"""The coding agents that are running. One outlives its run's task only while the run waits for an approval."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.agent.models.protocol import Price
from gateway.backends.resource import Resource
from gateway.backends.sandbox.changes import Stamps
from gateway.backends.sandbox.coding_agents.events import PermissionRequest
from gateway.config import Config
from gateway.store.tables import CallRow

if TYPE_CHECKING:
    from gateway.backends.sandbox.coding_agents.client import Client


@dataclass
class Process:
    client: "Client"
    bill: CallRow
    price: Price | None
    """That of its `pricedAs`."""
    stamps: Stamps | None
    """The workspace's files, as last reported."""
    request: PermissionRequest | None = None
    """The one that has no answer yet."""
    refusal: str = ""
    """Why its last request was refused, if it was."""
    last_remark: str = ""
    has_acted: bool = False


class Parked(dict[str, Process], Resource):
    """A resource: the processes whose runs wait for an approval, by session."""

    def __init__(self, _config: Config) -> None:
        super().__init__()

    def session_keys(self) -> Collection[str]:
        return self.keys()

    async def release(self, session_key: str) -> None:
        if process := self.pop(session_key, None):
            await process.client.close()
