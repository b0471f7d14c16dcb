"""A message on its way in, with who sent it and where it is routed."""

from collections.abc import Sequence
from dataclasses import dataclass

from channels.types import Command, Incoming, Quote
from gateway.backends import skills
from gateway.config import Config
from gateway.engine import commands
from gateway.routing import Origin, Role, Route
from gateway.store.tables import Disposition, InboxRow
from gateway.util.secrets import Redactor

Verdict = tuple[Disposition, str]
"""What became of a message, and why."""


def source_id(message: Incoming) -> str:
    return f"{message.address.channel}:{message.id}"


def original_id(message: Incoming) -> str:
    """The source id of the message as it was first sent."""
    return f"{message.address.channel}:{message.edit.original_id if message.edit else message.id}"


@dataclass(frozen=True)
class Arrival:
    config: Config
    redact: Redactor
    message: Incoming
    origin: Origin
    platform: str
    role: Role
    route: Route
    history: Sequence[Quote] | None
    """Its thread's earlier messages. None until the platform has been asked."""
    skill: skills.Skill | None = None
    """The skill that it calls as a command."""
    calls_prompt: bool = False
    """Whether its command names a prompt of an MCP server. The run fetches that."""
    meant: str | None = None
    """The command or skill that it calls by a mistyped name."""
    amends: InboxRow | None = None
    """The request that it continues or edits."""
    found: tuple[object, ...] | None = None
    """For its command's `CommandContext`."""

    @property
    def sender(self) -> str:
        return f"{self.platform}:{self.message.author.id}"

    @property
    def command(self) -> Command | None:
        """The built-in command that a person has sent."""
        command = self.message.command
        return command if command and command.name in commands.COMMANDS and not self.message.author.is_bot else None
