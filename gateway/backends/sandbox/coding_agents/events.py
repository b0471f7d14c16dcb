"""What a coding agent reports during a turn, in types that need no SDK."""

import asyncio
from dataclasses import dataclass, field


class AgentFailed(Exception):
    """The agent could not start, has ended, or has answered with an error. The text is for people."""


@dataclass(frozen=True)
class Action:
    """One of the agent's own tool calls, as it describes it."""

    kind: str = "other"
    title: str = ""
    input: object = None


@dataclass(frozen=True)
class Remark:
    """Text that the agent wrote before an action."""

    text: str
    before: Action


@dataclass(frozen=True)
class Acted:
    action: Action
    failed: bool


@dataclass(frozen=True)
class PermissionRequest:
    action: Action
    answer: asyncio.Future[bool | None] = field(default_factory=asyncio.Future)
    """Whether the action is permitted. None if the turn is being cancelled."""


@dataclass(frozen=True)
class Spent:
    """What the agent has used since its process started, as far as it says, or else as estimated."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    estimated: bool = False


@dataclass(frozen=True)
class TurnEnded:
    stop_reason: str


Event = Remark | Acted | PermissionRequest | Spent | TurnEnded | AgentFailed
