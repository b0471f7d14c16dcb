from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from channels.types import Button
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.entries import UserMessage
from gateway.config import AgentSettings, Config
from gateway.routing.formatting import format_command
from gateway.store import inbox
from gateway.store.database import Db
from gateway.store.envelope import CommandName, SessionCommand
from gateway.store.pins import group_key
from gateway.store.tables import InboxRow, SessionRow
from gateway.util.secrets import Redactor


def chosen_model(db: Db, session: SessionRow) -> str | None:
    """The model chosen with /model. A thread follows its group's choice until it makes its own."""
    if session.model or session.kind != "group":
        return session.model
    group = db.get(SessionRow, group_key(session.key))
    return group.model if group else None


@dataclass(frozen=True)
class CommandContext:
    db: Db
    config: Config
    catalog: Catalog
    redact: Redactor
    session: SessionRow
    row: InboxRow
    arguments: str

    @property
    def agent(self) -> AgentSettings:
        return self.config.agent_by_id[self.session.agent_id]

    @property
    def model(self) -> str:
        return chosen_model(self.db, self.session) or self.agent.model

    @property
    def audience_shown(self) -> str | None:
        """The audience whose work and spending a command shows. None, in the owner's DM, means everybody's."""
        return None if self.session.audience == "owner" else self.session.audience

    def start_run(self, name: CommandName, argument: str, session_key: str | None = None) -> None:
        """Queue a run that gives the answer, for a command that needs the model or the disk."""
        row, trigger = self.row, SessionCommand(name, self.row.message_id)
        envelope = replace(row.envelope, session_key=session_key or self.session.key, trigger=trigger)
        message = UserMessage(content=self.redact(argument))
        inbox.add(self.db, inbox.new_row(envelope, row.source_id, message, attachments=row.attachments))

    def format_command(self, name: str, arguments: str = "") -> str:
        return format_command(self.config, self.row.channel, name, arguments)


@dataclass(frozen=True)
class Answer:
    text: str
    buttons: tuple[Button, ...] = ()


@dataclass(frozen=True)
class ChatCommand:
    name: str
    description: str
    handler: Callable[[CommandContext], str | Answer | None]
    arguments: str = ""
    who: Literal["anyone", "owner", "owner in groups"] = "anyone"
    queued: bool = False

    def permits(self, row: InboxRow) -> bool:
        if self.who == "owner in groups":
            return not row.is_guest_among_others
        return self.who == "anyone" or row.role != "guest"
