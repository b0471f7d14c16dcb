from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from channels.types import Button
from gateway.config import AgentSettings, Config
from gateway.routing import platform_of
from gateway.sessions.services import Services
from gateway.store.database import Db
from gateway.store.tables import InboxRow, SessionRow


def spell(config: Config, channel: str, name: str, arguments: str = "") -> str:
    """A command as it is typed on that channel. On Slack, `!` is the form that also works in threads."""
    prefix = "!" if platform_of(config, channel) == "slack" else "/"
    return f"{prefix}{name} {arguments}".strip()


@dataclass(frozen=True)
class Asked:
    db: Db
    services: Services
    session: SessionRow
    row: InboxRow
    arguments: str

    @property
    def config(self) -> Config:
        return self.services.config

    @property
    def agent(self) -> AgentSettings:
        return self.config.agent_by_id[self.session.agent_id]

    @property
    def audience_shown(self) -> str | None:
        """Whose work and spend a command shows. In the owner's DM it is everybody's."""
        return None if self.session.audience == "owner" else self.session.audience

    def spell(self, name: str, arguments: str = "") -> str:
        return spell(self.config, self.row.channel, name, arguments)


@dataclass(frozen=True)
class Answer:
    text: str
    buttons: tuple[Button, ...] = ()


@dataclass(frozen=True)
class ChatCommand:
    name: str
    description: str
    handler: Callable[[Asked], str | Answer]
    arguments: str = ""
    who: Literal["anyone", "owner", "owner in groups"] = "anyone"
    queued: bool = False

    def permits(self, row: InboxRow) -> bool:
        return row.role != "guest" or self.who == "anyone" or (self.who == "owner in groups" and not row.in_group)
