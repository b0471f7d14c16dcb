"""The interfaces between the gateway and a platform's adapter."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Protocol, runtime_checkable

from channels.types import (
    Address,
    Attachment,
    Author,
    ChatKind,
    Health,
    Incoming,
    MenuItem,
    Outgoing,
    Part,
    PreviewStyle,
    Question,
    Quote,
    Rate,
)

PERSONAL_STATE = "person:"
"""A saved key that starts with this, a user's id and a colon is deleted when that person is erased.

If its value is a JSON object with a `subject`, that is replaced when it has text which the person has had forgotten.
"""


class Host(Protocol):
    """What the gateway gives one channel."""

    @property
    def menu(self) -> Sequence[MenuItem]: ...

    async def receive(self, message: Incoming) -> None:
        """Store a message. Acknowledge it, or move a cursor past it, only after this has returned.

        A repeat is harmless. If this raises, the message is not stored and must be offered again.
        Offer one chat's messages one at a time, oldest first. It may call back `thread_history`.
        """

    async def chat_moved(self, old: str, new: str) -> None:
        """Record that a group has a new id. Its access, bindings, sessions and jobs follow. A repeat is harmless."""

    async def people(self) -> Sequence[str]:
        """The ids of those whose direct messages are expected, the owner's first."""

    async def quoted(self, address: Address, message_id: str) -> Quote | None:
        """A message of this chat, if the store has it, for platforms whose replies carry only its id.

        `message_id` is what `send` returned, or an `Incoming.id`.
        """

    async def welcomes(self, address: Address, kind: ChatKind, inviter: Author) -> bool:
        """Whether the access settings let the bot accept an invitation to this chat."""

    async def load_state(self) -> dict[str, str]:
        """Everything that this channel has saved: cursors, tracked threads, the time of its first start."""

    async def save_state(self, changes: Mapping[str, str | None]) -> None:
        """Commit the changes together. None deletes a key."""


class Channel(Protocol):
    """One bot on one platform. Its sending methods raise only `SendFailed`, and never retry."""

    name: str
    platform: str
    largest_file: int
    """The most bytes that may be sent as one file."""

    async def run(self, host: Host) -> None:
        """Connect, publish the menu, catch up and receive until cancelled.

        Raises `ChannelDown`, with its connections closed. The gateway calls it again after a pause.
        """

    def health(self) -> Health: ...

    def split(self, markdown: str) -> list[Part]:
        """Render a reply as parts. Must be thread-safe, and pure, so that a half-sent reply can be resumed."""

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        """The limits that one send or edit at this address counts against."""

    async def send(self, message: Outgoing) -> str:
        """Send a message, as plain text if its formatting is refused, and return the platform's id for it.

        With `unsure_since`, find the earlier attempt and bring its text up to date instead. Where the
        platform cannot tell, send again with `REPEAT_MARK` in front.
        """

    async def edit(self, message_id: str, message: Outgoing) -> None:
        """Replace a message's text and buttons. An edit that changes nothing succeeds."""

    async def delete(self, address: Address, message_id: str) -> None:
        """Delete a message. Succeeds if it is already gone."""

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        """Download an attachment of at most `limit` bytes.

        Raises `TryAgain`, or `Refused` with a reason that can follow "I can't read it:".
        """

    def working(self, address: Address, message_id: str | None) -> AbstractAsyncContextManager[None]:
        """Show typing, or a reaction on the message, while the block runs. Never raises, and enters at once."""
        return nullcontext()

    async def thread_history(self, message: Incoming, limit: int) -> list[Quote] | None:
        """The root of the message's thread and the last `limit` messages before it, oldest first.

        None where the platform keeps no history or cannot give it now.
        """
        return None

    async def direct_address(self, user_id: str) -> Address:
        """The address of the direct chat with a person."""
        return Address(self.name, user_id)


@runtime_checkable
class StylesPreviews(Protocol):
    """An optional part of a `Channel`. Without it, a preview is a message that counts against `rates`."""

    def preview_style(self, address: Address, question: Question | None) -> PreviewStyle | None:
        """The best way to show a reply that is being written here, or None for no preview.

        It is asked again after `send` has raised `Unsupported`, and should then name the next best.
        """


@runtime_checkable
class LimitsWorking(Protocol):
    """An optional part of a `Channel` whose status or reaction has a rate limit."""

    def working_rates(self, address: Address) -> Sequence[Rate]:
        """The limits that one `working` block counts against. It is skipped while they are short."""
