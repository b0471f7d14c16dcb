"""The envelope of a piece of work: where it runs and answers, who asked, what led to it, and what triggered it."""

from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

from channels.types import Address
from gateway.config import ToolSettings
from gateway.routing import Origin, Role

CommandName = Literal["compact", "handoff", "pickup", "handback"]


@dataclass(frozen=True)
class UserTurn:
    """A person's message."""

    cause: ClassVar = "person"
    message_id: str | None = None
    streaming: bool = False


@dataclass(frozen=True)
class Results:
    """A batch's results or a late approval, arriving after the run that asked has ended."""

    cause: ClassVar = "results"
    message_id: str | None
    streaming: bool


@dataclass(frozen=True)
class ChildTask:
    """A task for a spawned child. `timeout` is in seconds."""

    cause: ClassVar = "task"
    task_id: str
    timeout: float | None


@dataclass(frozen=True)
class PeerMessage:
    """A turn in a talk between two sessions. `timeout` is in seconds."""

    cause: ClassVar = "send"
    task_id: str
    timeout: float | None


@dataclass(frozen=True)
class JobFiring:
    cause: ClassVar = "job"
    job_id: str


@dataclass(frozen=True)
class HookCall:
    """A webhook's request. `job_id` is `hook:<id>`."""

    cause: ClassVar = "hook"
    job_id: str


@dataclass(frozen=True)
class Fold:
    """A world has enough updates to be folded into a snapshot."""

    cause: ClassVar = "fold"


@dataclass(frozen=True)
class SessionCommand:
    """A chat command that needs the model or the disk, and so a run. `cause` is its name."""

    cause: CommandName
    message_id: str | None = None


Trigger = UserTurn | Results | ChildTask | PeerMessage | JobFiring | HookCall | Fold | SessionCommand
"""Why there is work. `cause` is the stored name, and every other field is stored in the column of its name."""
TRIGGERS: dict[str, type[Trigger]] = {
    cause: kind
    for kind in get_args(Trigger)
    for cause in (get_args(CommandName) if kind is SessionCommand else [kind.cause])
}


@dataclass(frozen=True)
class Principal:
    """Who asked, and on what terms."""

    sender: str
    """The person, as `<platform>:<user id>`."""
    role: Role
    audience: str
    origin: Origin | None = None
    """How the sender was let in, so that it can be checked again later."""
    ceiling: tuple[ToolSettings, ...] = ()
    """Tool policies inherited from whoever started the work."""


@dataclass(frozen=True)
class Lineage:
    """The message, firing or request from which the work descends."""

    trigger_id: str
    trigger_agent: str | None = None
    """The agent that it first went to, whose `tokensPerTrigger` applies."""
    chat_key: str | None = None
    """The session of the chat at the work's address."""
    job_id: str | None = None
    """The job, or `hook:<id>`, whose firing has led to this work."""
    hops: int = 0
    """How many messages between sessions have led to this work."""


@dataclass(frozen=True)
class Envelope:
    """Everything that places a piece of work. It is fixed on arrival, and passed to the run and all it starts."""

    session_key: str
    address: Address
    principal: Principal
    lineage: Lineage
    trigger: Trigger
