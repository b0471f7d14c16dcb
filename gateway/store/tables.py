"""The tables. A change here needs a migration; a test compares the two."""

import secrets
from datetime import datetime
from functools import cache
from typing import Any, Literal, Self, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Index, String, literal, text
from sqlmodel import Field, SQLModel, Text, col

from channels.types import DIRECT_TOPIC, Address, Attachment, Button, Incoming
from gateway.agent.models.entries import ENTRY, Entry, Outcome, ToolCall, UserMessage
from gateway.config import ToolSettings, WorkspaceAccess
from gateway.routing import Origin, Role
from gateway.store.columns import Json
from gateway.store.envelope import TRIGGERS, Envelope, Lineage, Principal, Results, SessionCommand, Trigger, UserTurn
from gateway.util.clock import now


def new_id() -> str:
    return secrets.token_hex(8)


T = TypeVar("T")
CHAT_KINDS = ("main", "direct", "group")


def json_field(shape: Any, **options: Any) -> Any:
    adapter = shape if isinstance(shape, TypeAdapter) else TypeAdapter(shape)
    return Field(sa_type=Json(adapter), **options)


@cache
def _defaults(table: type[SQLModel]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values that all rows share, and the factories of the others."""
    optional = {name: field for name, field in table.model_fields.items() if not field.is_required()}
    made = {name: field.default_factory for name, field in optional.items() if field.default_factory}
    return {name: field.default for name, field in optional.items() if name not in made}, made


class Row(SQLModel):
    """The base of every table. It refuses unknown names, and sets each value once where SQLModel does so twice."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(type(self), name) and not name.startswith("_"):
            raise AttributeError(f"{type(self).__name__} has no column {name}")
        object.__setattr__(self, name, value)

    def __init__(self, **values: Any) -> None:
        if unknown := values.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no column {', '.join(unknown)}")
        shared, made = _defaults(type(self))
        vars(self).update(shared | {name: make() for name, make in made.items() if name not in values} | values)


class Addressed(Row):
    channel: str
    chat: str
    thread: str | None = None
    to_person: bool = False

    @property
    def address(self) -> Address:
        return Address(self.channel, self.chat, self.thread, self.to_person)

    @property
    def chat_label(self) -> str:
        """The chat as lists show it, with an @ before a person."""
        return "@" + self.chat.removeprefix("@") if self.to_person else self.chat


class WorkRow(Addressed):
    """A row that stands for work, and stores its `Envelope` as columns."""

    session_key: str
    audience: str
    sender: str
    role: Role = Field(sa_type=String)
    trigger_id: str = Field(default_factory=new_id, index=True)
    ceiling: tuple[ToolSettings, ...] = json_field(tuple[ToolSettings, ...], default=())
    message_id: str | None = None
    streaming: bool = False
    cause: str = UserTurn.cause
    trigger_agent: str | None = None
    chat_key: str | None = None
    origin: Origin | None = json_field(Origin, default=None)
    task_id: str | None = None
    job_id: str | None = None
    timeout: float | None = None
    hops: int = 0

    @classmethod
    def of(cls, envelope: Envelope, **own: Any) -> Self:
        shared = vars(envelope.address) | vars(envelope.principal) | vars(envelope.lineage) | vars(envelope.trigger)
        shared |= {"session_key": envelope.session_key, "cause": envelope.trigger.cause}
        return cls(**shared, **own)

    @classmethod
    def triggered_by(cls, *kinds: type[Trigger]) -> ColumnElement[bool]:
        return col(cls.cause).in_([literal(cause) for cause, kind in TRIGGERS.items() if kind in kinds])

    def _read(self, kind: type[T]) -> T:
        return kind(*(getattr(self, name) for name in vars(kind)["__match_args__"]))

    @property
    def principal(self) -> Principal:
        return self._read(Principal)

    @property
    def lineage(self) -> Lineage:
        return self._read(Lineage)

    @property
    def trigger(self) -> Trigger:
        return self._read(TRIGGERS[self.cause])

    @property
    def envelope(self) -> Envelope:
        return self._read(Envelope)

    @property
    def from_person(self) -> bool:
        return isinstance(self.trigger, UserTurn | SessionCommand)

    @property
    def answers_chat(self) -> bool:
        """Whether its reply goes straight to a chat. Otherwise somebody waits for its one result, children included."""
        return isinstance(self.trigger, UserTurn | Results)

    @property
    def in_group(self) -> bool:
        return self.audience.startswith("group:")

    @property
    def is_guest_among_others(self) -> bool:
        """Whether a guest asked, in an audience that others share. A direct topic is in a group, but is private."""
        return self.role == "guest" and self.in_group and f":thread:{DIRECT_TOPIC}" not in self.audience

    @property
    def among_others(self) -> bool:
        """Whether other people's words are in the context: it is a group's, or somebody else's direct chat."""
        return self.in_group or (self.role == "owner" and self.audience != "owner")

    def may_change(self, work: "WorkRow") -> bool:
        """Whether this sender may stop, change or remove that work. A guest may only if they started it."""
        return self.role != "guest" or self.sender == work.sender


class SessionRow(Row, table=True):
    __tablename__ = "session"

    key: str = Field(primary_key=True)
    agent_id: str
    kind: str
    audience: str = Field(index=True)
    session_id: str = Field(default_factory=new_id)
    epoch: int = 0
    """Raised whenever the session changes hands; a write with an older one is refused."""
    model: str | None = None
    """The model chosen with /model or by the spawn, if any."""
    context_tokens: int = 0
    compactions: int = 0
    view_from: int = 0
    """The id of the first entry that is still in view."""
    returns_to: str | None = None
    """The session in which a side session's /handback leaves its note."""
    channel: str | None = None
    """Where its latest run came from. Only for lists: nothing is ever sent to it."""
    parent_key: str | None = Field(default=None, index=True)
    depth: int = 0
    depth_limit: int | None = None
    """The least `maxDepth` of its ancestors."""
    narrowed_by: tuple[str, ...] = json_field(tuple[str, ...], default=())
    """The ancestors' agents whose tool settings hold for it, as they are now."""
    workspace_of: str | None = None
    """The agent in whose workspace a child works."""
    workspace_access: WorkspaceAccess = Field(default="rw", sa_type=String)
    """The most that its ancestors may do there."""
    archive_at: datetime | None = None
    created_at: datetime = Field(default_factory=now)
    updated_at: datetime = Field(default_factory=now)

    @property
    def is_side(self) -> bool:
        return self.kind in CHAT_KINDS and self.parent_key is not None

    def start_afresh(self) -> None:
        self.session_id, self.context_tokens, self.compactions, self.view_from = new_id(), 0, 0, 0

    @property
    def is_archived(self) -> bool:
        return self.archive_at is not None and self.archive_at <= now()


InboxKind = Literal["message", "note", "command", "forget"]


class InboxRow(WorkRow, table=True):
    __tablename__ = "inbox"
    __table_args__ = (
        Index("ix_inbox_state", "state", "session_key", "id"),
        Index("ix_inbox_address", "channel", "chat", "thread"),
    )

    id: int | None = Field(default=None, primary_key=True)
    source_id: str = Field(unique=True)
    kind: InboxKind = Field(default="message", sa_type=String)
    state: Literal["pending", "claimed", "taken", "done"] = Field(default="pending", sa_type=String)
    """A claimed row belongs to a run, and a taken one is in its transcript."""
    message: UserMessage = json_field(UserMessage)
    run_id: str | None = None
    """Its run. While the row is pending, this is the run that it is to start or join, if that is known."""
    attachments: tuple[Attachment, ...] = json_field(tuple[Attachment, ...], default=())
    """The files that have yet to be fetched and put into the message."""
    call: ToolCall | None = json_field(ToolCall, default=None)
    """A call that was approved after its run had ended."""
    footer: str = Field(default="", sa_type=Text)
    """Text to put under the reply."""
    fallback: str = Field(default="", sa_type=Text)
    """Text to post if the run fails."""
    created_at: datetime = Field(default_factory=now)

    @property
    def picks_up(self) -> str | None:
        """The id of the handoff that a /pickup asks for."""
        return self.message.content if self.cause == "pickup" else None


class RunRow(WorkRow, table=True):
    __tablename__ = "run"
    __table_args__ = (
        Index("ix_run_state", "state", "session_key"),
        # The migration gives PostgreSQL the same condition. Naming it here would import that dialect at every start.
        Index("ix_run_one_live", "session_key", unique=True, sqlite_where=text("state != 'ended'")),
    )

    id: str = Field(default_factory=new_id, primary_key=True)
    session_id: str
    state: Literal["running", "parked", "ended"] = Field(default="running", sa_type=String)
    wake_at: datetime | None = None
    """When to look at a parked run's waits again."""
    outcome: Outcome | None = Field(default=None, sa_type=String)
    steps: int = 0
    seconds: float = 0
    """Time worked up to the last entry. Time that the gateway was off is not in it."""
    resumes: int = 0
    """How often it has been resumed after a restart since its last entry."""
    started_at: datetime = Field(default_factory=now)
    ended_at: datetime | None = None


class WaitRow(Row, table=True):
    """What a run is parked for."""

    __tablename__ = "wait"

    run_id: str = Field(primary_key=True)
    call_id: str = Field(primary_key=True)
    """The tool call that waits. Empty if the run has answered and waits for its children, or for an outage to end."""
    tool: str = ""
    kind: str
    ids: tuple[str, ...] = json_field(tuple[str, ...], default=())
    deadline: datetime | None = None


class EntryRow(Row, table=True):
    __tablename__ = "entry"
    __table_args__ = (
        Index("ix_entry_conversation", "session_id", "id"),
        Index("ix_entry_kind", "session_id", "kind", "id"),
    )

    id: int | None = Field(default=None, primary_key=True)
    session_key: str = Field(index=True)
    session_id: str
    audience: str
    run_id: str | None = Field(default=None, index=True)
    kind: str
    entry: Entry = json_field(ENTRY)
    created_at: datetime = Field(default_factory=now)


class OutboxRow(Addressed, table=True):
    __tablename__ = "outbox"
    __table_args__ = (
        Index("ix_outbox_state", "state", "channel", "chat", "id"),
        Index("ix_outbox_address", "channel", "chat", "thread"),
    )

    id: int | None = Field(default=None, primary_key=True)
    delivery_id: str = Field(unique=True)
    """Names what the message is about, so that the same thing is never queued twice."""
    key: str = Field(default_factory=new_id)
    """The idempotency key for platforms. It is random, because row ids start again in a new store."""
    state: Literal["draft", "pending", "sent", "failed"] = Field(default="pending", sa_type=String)
    """A draft is a reply that is still being written, and of which a preview may be showing."""
    text: str = Field(default="", sa_type=Text)
    buttons: tuple[Button, ...] = json_field(tuple[Button, ...], default=())
    file_name: str | None = Field(default=None, sa_type=Text)
    file_content: bytes | None = None
    preview_id: str | None = None
    receipts: tuple[str, ...] = json_field(tuple[str, ...], default=())
    """The platform's id of each part that has arrived."""
    unsure_since: datetime | None = None
    """Set before a send and cleared by its answer, so a crash in between is known."""
    attempts: int = 0
    error: str | None = Field(default=None, sa_type=Text)
    created_at: datetime = Field(default_factory=now)
    failing_since: datetime | None = None
    """When its attempts began to fail, moved up by any time without attempts, as while the machine slept."""
    tried_at: datetime | None = None
    """When the last attempt failed. The row waits from then until `due_at`, and not if the clock is set to before."""
    due_at: datetime = Field(default_factory=now)
    sent_at: datetime | None = None
    run_id: str | None = Field(default=None, index=True)
    """The run that sent this text or file before its end."""
    refused: bool = False
    """Whether the platform will never take its text: the chat is gone, or the bot is blocked."""
    dropped: bool = False
    """Whether /stop has dropped it. All that is left to do is to remove its preview."""

    @property
    def has_to_wait(self) -> bool:
        return self.tried_at is not None and self.tried_at <= now() < self.due_at


class CallRow(Row, table=True):
    """One model call and what it cost. It is written before the call, with an estimate."""

    __tablename__ = "model_call"

    id: int | None = Field(default=None, primary_key=True)
    session_key: str = Field(index=True)
    session_id: str
    run_id: str = Field(index=True)
    trigger_id: str = Field(index=True)
    agent_id: str
    audience: str
    sender: str
    role: Role = Field(sa_type=String)
    model: str
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    estimated: bool = False
    held_tokens: int = 0
    held_cost: float = 0
    """The money that is reserved for the answer while the call is under way."""
    day: str = Field(index=True)
    """The call's date in the configured time zone."""
    created_at: datetime = Field(default_factory=now)


Disposition = Literal["queued", "answered", "overheard", "refused", "held", "limited"]


class ArrivalRow(Addressed, table=True):
    """What became of each message from a platform, without its text. It makes a redelivery harmless."""

    __tablename__ = "arrival"
    __table_args__ = (Index("ix_arrival_sender", "sender", "sent_at"),)

    source_id: str = Field(primary_key=True)
    sender: str
    sent_at: datetime
    fate: Disposition = Field(sa_type=String)
    reason: str = ""


class GroupHistoryRow(Addressed, table=True):
    """A group message that was not for the bot, kept as context for the next request from that place."""

    __tablename__ = "chatter"
    __table_args__ = (Index("ix_chatter_address", "channel", "chat", "thread"),)

    id: int | None = Field(default=None, primary_key=True)
    sender: str | None = None
    """Who wrote it. None in rows from format 0002."""
    name: str = Field(sa_type=Text)
    text: str = Field(sa_type=Text)


class GrantRow(Row, table=True):
    """Access that was given by pairing or /allow, and not in agents.yaml."""

    __tablename__ = "access_grant"

    subject: str = Field(primary_key=True)
    """A user or chat id."""
    scope: str = Field(primary_key=True)
    """The platform for an owner, otherwise the channel."""
    kind: Literal["owner", "person", "group"] = Field(primary_key=True, sa_type=String)
    name: str = Field(default="", sa_type=Text)
    created_at: datetime = Field(default_factory=now)


class PairingRow(Row, table=True):
    __tablename__ = "pairing"

    channel: str = Field(primary_key=True)
    user_id: str = Field(primary_key=True)
    platform: str
    name: str = Field(sa_type=Text)
    code: str = Field(unique=True)
    held: tuple[Incoming, ...] = json_field(tuple[Incoming, ...], default=())
    accepted: bool = False
    told_at: datetime | None = None
    expires_at: datetime


class ChannelStateRow(Row, table=True):
    __tablename__ = "channel_state"

    channel: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    value: str


class BotRow(Row, table=True):
    """Which bot a channel's name stood for, so that its rows can follow it to a new name."""

    __tablename__ = "bot"

    channel: str = Field(primary_key=True)
    fingerprint: str


class ChatMoveRow(Row, table=True):
    """A group that its platform has given a new id."""

    __tablename__ = "chat_move"

    channel: str = Field(primary_key=True)
    new: str = Field(primary_key=True)
    old: str
