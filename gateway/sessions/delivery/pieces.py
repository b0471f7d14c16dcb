"""Limits how many messages an outbox row becomes. A text that needs more is sent as a file."""

from collections.abc import Sequence

from channels.platform import Platform
from channels.protocol import Channel
from channels.types import File, Part
from gateway.store import outbox
from gateway.store.database import Db
from gateway.store.tables import OutboxRow

MAX_MESSAGES = 10
MIN_MESSAGES = 2
"""One for the start of a text, and one for the file with all of it."""


class WholeText(File):
    """The file that holds a text too long for its messages."""


def text_of(platform: Platform, row: OutboxRow) -> str:
    """Return the row's text, with its buttons as commands to type if the platform has none."""
    if platform.capabilities.buttons or not row.buttons:
        return row.text
    lines = (f"- {button.label}: `{platform.command_prefix}{button.command[1:]}`" for button in row.buttons)
    return "\n".join([row.text, "", *lines])


def allowance(db: Db, row: OutboxRow) -> int:
    """Return how many messages the row's text may become. The texts of one run share the limit."""
    if row.file_name is not None:
        return MIN_MESSAGES
    before = outbox.texts_of_run(db, row.run_id or row.delivery_id.removeprefix(outbox.OF_RUN))
    used = sum(len(each.receipts) for each in before if (each.id or 0) < (row.id or 0))
    kept_for_last_words = MIN_MESSAGES if row.run_id else 0
    return max(MIN_MESSAGES, MAX_MESSAGES - used - kept_for_last_words)


def limited(parts: Sequence[Part], text: str, allowed: int, already_sent: int) -> list[Part | File]:
    """Cut the parts to `allowed`, keeping those already sent, and end with a file of the whole Markdown text."""
    if len(parts) <= allowed:
        return list(parts)
    kept = max(already_sent, allowed - 1)
    return [*parts[:kept], WholeText("full-reply.md", text.encode())]


def in_place_of_file(channel: Channel, row: OutboxRow) -> Part:
    return channel.split(
        "The rest is too long for messages, and this chat did not take it as a file. "
        f"Ask for less at a time. The owner gets all of it with `baton outbox show {row.id}`."
    )[0]
