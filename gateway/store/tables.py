"""The tables. A change here needs a migration; a test compares the two."""

import secrets
from base64 import b32hexencode
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Any, Literal, Self, TypeVar

from pydantic.alias_generators import to_snake
from sqlalchemy import ColumnElement, Index, String, column, event, literal
from sqlalchemy.orm import Mapper, declared_attr
from sqlmodel import Field, SQLModel, Text, col
from sqlmodel.sql.sqltypes import UTCDateTime

from channels.types import DIRECT_TOPIC, Address, Attachment, Button, Incoming, PreviewKind, Question
from gateway.agent.models.entries import ENTRY, Entry, Outcome, ToolCall, UserMessage
from gateway.config import API, ToolSettings, WorkspaceAccess
from gateway.routing import ADMINS, Origin, Role
from gateway.store.columns import EntryJson, Json, ListJson, RememberedJson, Sparse, Time
from gateway.store.envelope import TRIGGERS, Envelope, Lineage, Principal, Results, SessionCommand, Trigger, UserTurn
from gateway.util.clock import now


def new_id() -> str:
    """65 random bits in 13 characters. A turn stores nearly 30 ids."""
    return b32hexencode(secrets.token_bytes(10))[:13].decode().lower()


T = TypeVar("T")
CHAT_KINDS = ("main", "direct", "group")
ANONYMOUS = f"{API}:%once"
"""The sender of an API request without `user`. No user's name is escaped to this."""


def json_field(shape: Any, **options: Any) -> Any:
    return Field(sa_type=Json(shape), **options)


def typed_field(kind: Any, **options: Any) -> Any:
    return Field(sa_type=kind, **options)


def partial_index(name: str, *columns: str, where: ColumnElement[bool], unique: bool = False) -> Index:
    # The migration gives PostgreSQL the same condition. Naming it here would import that dialect at every start.
    return Index(name, *columns, unique=unique, sqlite_where=where)


_INBOX_STATE, _RUN_STATE, _OUTBOX_STATE = Sparse(("done",)), Sparse(("ended",)), Sparse(("sent",))
_ENTRY_KIND = Sparse(("user", "assistant", "result", "header"))


@cache
def _defaults(table: type[SQLModel]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values that all rows share, and the factories of the others."""
    optional = {name: field for name, field in table.model_fields.items() if not field.is_required()}
    made = {name: field.default_factory for name, field in optional.items() if field.default_factory}
    return {name: field.default for name, field in optional.items() if name not in made}, made


class Row(SQLModel):
    """The base of every table. It refuses unknown names, and sets each value once where SQLModel does so twice."""

    # Rows are not validated, and building their validators would slow every start.
    model_config = {"defer_build": True}

    @declared_attr.directive
    def __tablename__(cls) -> str:
        return to_snake(cls.__name__).removesuffix("_row")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self) and not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no column {name}")
        object.__setattr__(self, name, value)

    def __init__(self, **values: Any) -> None:
        if unknown := values.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no column {', '.join(unknown)}")
        shared, made = _defaults(type(self))
        vars(self).update(shared | {name: make() for name, make in made.items() if name not in values} | values)


@event.listens_for(Row, "instrument_class", propagate=True)
def _store_times_compactly(mapper: Mapper[Any], _table: type[Row]) -> None:
    for each in mapper.local_table.c:
        if isinstance(each.type, UTCDateTime):
            each.type = Time()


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
    origin: Origin | None = typed_field(RememberedJson(Origin), default=None)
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
        return issubclass(TRIGGERS[self.cause], (UserTurn, SessionCommand))

    @property
    def answers_chat(self) -> bool:
        """Whether its reply goes straight to a chat. Otherwise somebody waits for its one result, children included."""
        return issubclass(TRIGGERS[self.cause], (UserTurn, Results))

    @property
    def in_group(self) -> bool:
        return self.audience.startswith("group:")

    @property
    def by_admin(self) -> bool:
        """Whether the owner or an admin asked."""
        return self.role in ADMINS

    @property
    def is_guest_among_others(self) -> bool:
        """Whether a guest or member asked, in a shared audience. A direct topic is in a group, but is private."""
        return not self.by_admin and self.in_group and f":thread:{DIRECT_TOPIC}" not in self.audience

    @property
    def among_others(self) -> bool:
        """Whether other people's words are in the context: it is a group's, or somebody else's direct chat."""
        return self.in_group or (self.role == "owner" and self.audience != "owner")

    def may_change(self, work: "WorkRow") -> bool:
        """Whether this sender may stop, change or remove that work. Only an admin may if another started it."""
        return self.by_admin or self.sender == work.sender


class TurnRow(WorkRow):
    """Work that every turn stores. A person's message has an empty `chat_key` if that is its own session's."""

    @classmethod
    def of(cls, envelope: Envelope, **own: Any) -> Self:
        row = super().of(envelope, **own)
        if row.cause == UserTurn.cause and row.chat_key == row.session_key:
            vars(row)["chat_key"] = ""
        return row

    @property
    def lineage(self) -> Lineage:
        stored = self._read(Lineage)
        return replace(stored, chat_key=self.session_key) if self.chat_key == "" else stored


class SessionRow(Row, table=True):
    key: str = Field(primary_key=True)
    agent_id: str
    kind: str
    audience: str = Field(index=True)
    session_id: str = Field(default_factory=new_id, index=True, unique=True)
    epoch: int = 0
    """Raised whenever the session changes hands; a write with an older one is refused."""
    model: str | None = None
    """The model chosen with /model or by the spawn, if any."""
    thinking: str | None = None
    """The level chosen with /think, if any."""
    voice: str | None = None
    """When its answers are spoken, if that was chosen with /voice."""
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
    inherited_request: str | None = None
    """The `request_id` that a child or a side session took from its parent."""
    archive_at: datetime | None = None
    created_at: datetime = Field(default_factory=now)
    updated_at: datetime = Field(default_factory=now)

    @property
    def is_side(self) -> bool:
        return self.kind in CHAT_KINDS and self.parent_key is not None

    @property
    def is_one_off(self) -> bool:
        """Whether it serves one API request, and nobody can come back to it."""
        return self.kind == "api" and self.audience.startswith(ANONYMOUS)

    @property
    def request_id(self) -> str:
        """Names a conversation together with all of its children, who share its working tree. /new changes it."""
        return self.inherited_request or self.session_id

    def start_afresh(self) -> None:
        self.inherited_request = None
        self.session_id, self.context_tokens, self.compactions, self.view_from = new_id(), 0, 0, 0

    @property
    def is_archived(self) -> bool:
        return self.archive_at is not None and self.archive_at <= now()


InboxKind = Literal["message", "note", "command", "forget"]


class InboxRow(TurnRow, table=True):
    __table_args__ = (
        partial_index("ix_inbox_state", "state", "session_key", "id", where=_INBOX_STATE.is_indexed(column("state"))),
        Index("ix_inbox_address", "channel", "chat", "thread"),
    )

    id: int | None = Field(default=None, primary_key=True)
    source_id: str = Field(unique=True)
    kind: InboxKind = Field(default="message", sa_type=String)
    state: Literal["pending", "claimed", "taken", "done"] = typed_field(_INBOX_STATE, default="pending")
    """A claimed row belongs to a run, and a taken one is in its transcript."""
    message: UserMessage = typed_field(ListJson(UserMessage))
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
    expects_more: bool = False
    """It looks like one part of a request, so the model is not called until the next has had time to come."""
    created_at: datetime = Field(default_factory=now)

    @property
    def picks_up(self) -> str | None:
        """The id of the handoff that a /pickup asks for."""
        return self.message.content if self.cause == "pickup" else None


class RunRow(TurnRow, table=True):
    __table_args__ = (
        partial_index("ix_run_one_live", "session_key", unique=True, where=_RUN_STATE.is_indexed(column("state"))),
    )

    id: str = Field(default_factory=new_id, primary_key=True)
    session_id: str
    state: Literal["running", "parked", "ended"] = typed_field(_RUN_STATE, default="running")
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

    run_id: str = Field(primary_key=True)
    call_id: str = Field(primary_key=True)
    """The tool call that waits. Empty if the run has answered and waits for its children, or for an outage to end."""
    tool: str = ""
    kind: str
    ids: tuple[str, ...] = json_field(tuple[str, ...], default=())
    deadline: datetime | None = None


class EntryRow(Row, table=True):
    __table_args__ = (
        Index("ix_entry_conversation", "session_id", "id"),
        partial_index("ix_entry_kind", "session_id", "kind", "id", where=_ENTRY_KIND.is_indexed(column("kind"))),
    )

    id: int | None = Field(default=None, primary_key=True)
    session_key: str = Field(index=True)
    session_id: str
    audience: str
    run_id: str | None = Field(default=None, index=True)
    kind: str = typed_field(_ENTRY_KIND)
    entry: Entry = typed_field(EntryJson(ENTRY))
    created_at: datetime = Field(default_factory=now)


class FragmentRow(Row, table=True):
    """A piece of JSON that entries share. See `fragments.py`."""

    id: int | None = Field(default=None, primary_key=True)
    digest: bytes = Field(index=True)
    text: str = Field(sa_type=Text)


class OutboxRow(Addressed, table=True):
    __table_args__ = (
        partial_index(
            "ix_outbox_state", "state", "channel", "chat", "id", where=_OUTBOX_STATE.is_indexed(column("state"))
        ),
        partial_index("ix_outbox_run_id", "run_id", where=column("run_id").is_not(None)),
        Index("ix_outbox_address", "channel", "chat", "thread"),
    )

    id: int | None = Field(default=None, primary_key=True)
    delivery_id: str = Field(unique=True)
    """Names what the message is about, so that the same thing is never queued twice."""
    key: str = Field(default_factory=new_id)
    """The idempotency key for platforms. It is random, because row ids start again in a new store."""
    state: Literal["draft", "pending", "sent", "failed"] = typed_field(_OUTBOX_STATE, default="pending")
    """A draft is a reply that is still being written, and of which a preview may be showing."""
    text: str = Field(default="", sa_type=Text)
    buttons: tuple[Button, ...] = json_field(tuple[Button, ...], default=())
    file_name: str | None = Field(default=None, sa_type=Text)
    file_content: bytes | None = None
    question: Question | None = typed_field(ListJson(Question), default=None)
    """The message that it answers, kept until it is sent."""
    preview_id: str | None = None
    preview_kind: PreviewKind = Field(default="message", sa_type=String)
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
    run_id: str | None = None
    """The run that sent this text or file before its end."""
    chat_key: str | None = None
    """The receiving chat's session, if the run sent this with the `message` tool."""
    refused: bool = False
    """Whether the platform will never take its text: the chat is gone, or the bot is blocked."""
    dropped: bool = False
    """Whether /stop has dropped it, or it is a discarded draft. All that is left to do is to remove its preview."""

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


Disposition = Literal["queued", "answered", "overheard", "refused", "held", "limited", "noted"]
Lead = Literal["piece", "forward"]
"""A kind of message that another part may follow: a piece of a long paste, or a forward with no comment."""


@dataclass(frozen=True)
class Version:
    """What is known of a message's latest version, to tell an edit or a further part by."""

    words: int
    """A checksum, like `files`."""
    files: int
    mentions: bool
    """Whether it has ever mentioned the bot."""
    at: datetime
    lead: Lead | None = None
    edit_id: str | None = None
    """The `Incoming.id` of the last edit that got an inbox row of its own."""


class ArrivalRow(Addressed, table=True):
    """What became of each message from a platform, without its text. It makes a redelivery harmless."""

    __table_args__ = (Index("ix_arrival_sender", "sender", "sent_at"),)

    source_id: str = Field(primary_key=True)
    sender: str
    sent_at: datetime
    fate: Disposition = Field(sa_type=String)
    reason: str = ""
    version: Version | None = typed_field(ListJson(Version), default=None)
    """None for an edit, which changes the original's, and in rows from before format 0007."""


class GroupHistoryRow(Addressed, table=True):
    """A group message that was not for the bot, kept as context for the next request from that place."""

    __tablename__ = "chatter"
    __table_args__ = (Index("ix_chatter_address", "channel", "chat", "thread"),)

    id: int | None = Field(default=None, primary_key=True)
    sender: str | None = None
    """Who wrote it. None in rows from format 0002."""
    name: str = Field(sa_type=Text)
    text: str = Field(sa_type=Text)
    source_id: str | None = None
    """The message's, so that an edit finds its line."""
    whole: Incoming | None = json_field(Incoming, default=None)
    """The message with its files, if it may be the first part of a request."""
    chat_title: str | None = Field(default=None, sa_type=Text)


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
    channel: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    value: str


class BotRow(Row, table=True):
    """Which bot a channel's name stood for, so that its rows can follow it to a new name."""

    channel: str = Field(primary_key=True)
    fingerprint: str


class ChatMoveRow(Row, table=True):
    """A group that its platform has given a new id."""

    channel: str = Field(primary_key=True)
    new: str = Field(primary_key=True)
    old: str
