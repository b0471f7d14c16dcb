from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast

from channels.types import Button
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.entries import UserMessage
from gateway.config import AgentSettings, Config
from gateway.routing.formatting import format_command
from gateway.sessions.runs.run_context import Chosen
from gateway.store import inbox
from gateway.store.database import Db
from gateway.store.envelope import CommandName, SessionCommand
from gateway.store.pins import group_key
from gateway.store.tables import InboxRow, SessionRow
from gateway.util.secrets import Redactor

T = TypeVar("T")


def chosen(db: Db, session: SessionRow) -> Chosen:
    """What was chosen with /model and /think. A thread follows its chat's choices until it makes its own."""
    key = group_key(session.key)
    chat = (db.get(SessionRow, key) if key != session.key else None) or session
    return Chosen(session.model or chat.model, session.thinking or chat.thinking)


def voice_mode(db: Db, session: SessionRow) -> str:
    """What was chosen with /voice, in this thread or else in its chat."""
    return session.voice or (db.get(SessionRow, group_key(session.key)) or session).voice or "auto"


class NeedsLookup(BaseException):
    """A command has files or many rows to read. Raising this rolls back, so that they are read outside the write."""

    def __init__(self, read: Callable[[Db], object]) -> None:
        self.read = read


@dataclass(frozen=True)
class CommandContext:
    db: Db
    config: Config
    catalog: Catalog
    redact: Redactor
    session: SessionRow
    row: InboxRow
    arguments: str
    found: tuple[Any, ...] | None = None
    """The result of `looked_up`, once there is one. None if the caller can't roll back for it."""

    def looked_up(self, read: Callable[["CommandContext"], T]) -> T:
        """Return what `read` does, which changes no row. A handler can call this once."""
        if self.found is None:
            return read(self)
        if self.found:
            return cast(T, self.found[0])
        session = SessionRow(**self.session.model_dump())  # a rollback takes the values of the original
        raise NeedsLookup(lambda db: read(replace(self, db=db, session=session)))

    @property
    def agent(self) -> AgentSettings:
        return self.config.agent_by_id[self.session.agent_id]

    @property
    def model(self) -> str:
        return chosen(self.db, self.session).model or self.agent.model

    @property
    def thinking(self) -> str | None:
        return chosen(self.db, self.session).thinking or self.agent.thinking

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
    reads_much: bool = False
    """Whether its handler reads files or many rows, and changes nothing."""

    def permits(self, row: InboxRow) -> bool:
        if self.who == "owner in groups":
            return not row.is_guest_among_others
        return self.who == "anyone" or row.by_admin
